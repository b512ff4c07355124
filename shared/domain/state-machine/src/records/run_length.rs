//! Run-length encoding, which stores a list as `[count, value]` pairs. `#[serde(with = "run_length")]` applies it to a `Vec`.

use super::TaskRecord;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use spyhop_workflow_model::limits::BACKFILL_RUNS;
use std::ops::Range;

/// A list that stays encoded in memory. The cost of an operation depends on the number of pairs, not on its length.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RunLengthList<T> {
    /// Each segment's exclusive end index and value. Adjacent values differ.
    segments: Vec<(usize, T)>,
}

impl<T: Copy + PartialEq> RunLengthList<T> {
    pub fn from_pairs(pairs: impl IntoIterator<Item = (usize, T)>) -> Self {
        let mut segments: Vec<(usize, T)> = Vec::new();
        for (count, value) in pairs.into_iter().filter(|(count, _)| *count > 0) {
            let end = segments.last().map_or(0, |(end, _)| *end).saturating_add(count);
            segments.pop_if(|(_, last)| *last == value);
            segments.push((end, value));
        }
        Self { segments }
    }

    fn find_segment(&self, index: usize) -> usize {
        self.segments.partition_point(|(end, _)| *end <= index)
    }

    pub fn get(&self, index: usize) -> Option<T> {
        self.segments.get(self.find_segment(index)).map(|(_, value)| *value)
    }

    /// The segments from `start` on, the first one cut at `start`.
    pub fn iter_segments(&self, start: usize) -> impl Iterator<Item = (Range<usize>, T)> {
        let segments = self.segments[self.find_segment(start)..].iter();
        segments.scan(start, |start, &(end, value)| Some((std::mem::replace(start, end)..end, value)))
    }

    /// The indices from `start` on whose value satisfies `predicate`.
    pub fn find_indices(&self, start: usize, predicate: fn(T) -> bool) -> impl Iterator<Item = usize> {
        self.iter_segments(start).filter(move |(_, value)| predicate(*value)).flat_map(|(range, _)| range)
    }

    pub fn count(&self, predicate: fn(T) -> bool) -> usize {
        self.iter_segments(0).filter(|(_, value)| predicate(*value)).map(|(range, _)| range.len()).sum()
    }

    pub fn set(&mut self, index: usize, value: T) {
        if self.get(index) != Some(value) {
            let split = |(range, old): (Range<usize>, T)| match range.contains(&index) {
                true => [(index - range.start, old), (1, value), (range.end - index - 1, old)],
                false => [(range.len(), old), (0, old), (0, old)],
            };
            *self = Self::from_pairs(self.iter_segments(0).flat_map(split));
        }
    }

    pub fn replace_all(&mut self, old: T, new: T) {
        let pairs = self.iter_segments(0).map(|(range, value)| (range.len(), value));
        *self = Self::from_pairs(pairs.map(|(count, value)| (count, if value == old { new } else { value })));
    }
}

impl<T: Copy + PartialEq + Serialize> Serialize for RunLengthList<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter_segments(0).map(|(range, value)| (range.len(), value)))
    }
}

/// Rejects a list longer than `BACKFILL_RUNS`, the largest limit, so that a corrupt count cannot exhaust memory or time.
impl<'de, T: Copy + PartialEq + Deserialize<'de>> Deserialize<'de> for RunLengthList<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let list = Self::from_pairs(Vec::deserialize(deserializer)?);
        let error = || Error::custom(format!("the list's length exceeds the limit of {BACKFILL_RUNS}"));
        if list.count(|_| true) <= BACKFILL_RUNS { Ok(list) } else { Err(error()) }
    }
}

pub(super) fn serialize<S: Serializer>(items: &[TaskRecord], serializer: S) -> Result<S::Ok, S::Error> {
    let pairs = items.chunk_by(TaskRecord::eq).map(|chunk| (chunk.len(), chunk[0]));
    RunLengthList::from_pairs(pairs).serialize(serializer)
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<TaskRecord>, D::Error> {
    let mut items = Vec::new();
    for (end, value) in RunLengthList::deserialize(deserializer)?.segments {
        items.resize(end, value);
    }
    Ok(items)
}
