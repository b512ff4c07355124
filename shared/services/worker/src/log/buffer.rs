//! The log buffer: truncates a long log, and decides which bytes go on the attempt's item and which in a chunk.

use bytes::Bytes;
use spyhop_table::Table;
use spyhop_worker_protocol::Log;
use std::collections::VecDeque;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;
/// A longer log keeps this many bytes of its start, and `MAX_SUFFIX_BYTES` of its end.
const MAX_HEAD_BYTES: usize = 32 * MIB;
const MAX_SUFFIX_BYTES: usize = MIB;
/// The maximum size of a chunk: a part of the log that is stored as one blob.
const CHUNK_BYTES: usize = MIB;
/// With this many bytes waiting for upload, writes block.
const MAX_BACKLOG_BYTES: usize = 2 * CHUNK_BYTES;
/// The limit on the uncompressed tail in an attempt's item, however well it compresses.
const MAX_TAIL_BYTES: usize = 64 * KIB;
/// The cost of storing one chunk, in table write units. The table bills one unit per KiB written.
const CHUNK_WRITE_UNITS: usize = 8;

#[derive(Default)]
pub struct LogBuffer {
    chunk_count: u32,
    /// The bytes after the last stored chunk.
    tail: Vec<u8>,
    /// Bytes accepted so far, up to `MAX_HEAD_BYTES`.
    head_bytes: usize,
    /// The latest bytes. `None` until the log is truncated.
    suffix: Option<VecDeque<u8>>,
    /// Bytes discarded between the head and `suffix`.
    dropped_bytes: u64,
    /// Write units spent on rewriting `tail` since the last chunk.
    write_units_spent: usize,
    /// Whether the execution has ended, so that the log is complete.
    pub is_closed: bool,
    /// The chunk count and the tail's length that the attempt's item last received.
    published_position: (u32, usize),
}

/// The write units that a tail adds to each write of its item.
fn count_write_units(tail: &[u8]) -> usize {
    match tail.len() {
        ..KIB => 0,
        KIB..=MAX_TAIL_BYTES => Table::compute_stored_tail_bytes(tail) / KIB,
        _ => CHUNK_WRITE_UNITS,
    }
}

impl LogBuffer {
    pub fn resume(log: Log) -> Self {
        let mut buffer = Self::default();
        buffer.mark_published(&log);
        Self { chunk_count: log.chunk_count, tail: log.tail, ..buffer }
    }

    pub fn push(&mut self, mut bytes: &[u8]) {
        if self.suffix.is_none() {
            let (head, rest) = bytes.split_at(bytes.len().min(MAX_HEAD_BYTES - self.head_bytes));
            self.tail.extend_from_slice(head);
            self.head_bytes += head.len();
            bytes = rest;
            if !rest.is_empty() {
                self.truncate("has reached 32 MiB");
            }
        }
        if let Some(suffix) = &mut self.suffix {
            suffix.extend(bytes);
            let excess = suffix.len().saturating_sub(MAX_SUFFIX_BYTES);
            suffix.drain(..excess);
            self.dropped_bytes += excess as u64;
        }
    }

    fn truncate(&mut self, reason: &str) {
        let note = format!("\n[spyhop] The log {reason}. Its last 1 MiB follows when the task ends.\n");
        self.tail.extend(note.bytes());
        self.suffix = Some(VecDeque::with_capacity(MAX_SUFFIX_BYTES + MAX_TAIL_BYTES));
    }

    pub fn is_full(&self) -> bool {
        self.suffix.is_none() && self.tail.len() >= MAX_BACKLOG_BYTES
    }

    pub fn truncate_if_full(&mut self) {
        if self.is_full() {
            self.truncate("cannot be stored as fast as it is written");
        }
    }

    pub fn last_byte(&self) -> Option<&u8> {
        self.suffix.as_ref().and_then(VecDeque::back).or(self.tail.last())
    }

    pub fn close(&mut self) {
        if let dropped_bytes @ 1.. = std::mem::take(&mut self.dropped_bytes) {
            self.tail.extend(format!("[spyhop] {dropped_bytes} bytes are left out here.\n").bytes());
        }
        self.tail.extend(self.suffix.take().unwrap_or_default());
        self.is_closed = true;
        self.write_units_spent = count_write_units(&self.tail);
    }

    /// Adds one heartbeat's cost to `write_units_spent`. At `CHUNK_WRITE_UNITS`, the tail moves to a chunk.
    pub fn charge_heartbeat(&mut self) {
        self.write_units_spent += count_write_units(&self.tail);
    }

    pub fn should_store_chunk(&self) -> bool {
        self.tail.len() >= CHUNK_BYTES || self.write_units_spent >= CHUNK_WRITE_UNITS
    }

    /// Returns the index and content of the next chunk, if one should be stored now.
    pub fn get_next_chunk(&self) -> Option<(u32, Bytes)> {
        let content = &self.tail[..self.tail.len().min(CHUNK_BYTES)];
        self.should_store_chunk().then(|| (self.chunk_count, Bytes::copy_from_slice(content)))
    }

    pub fn mark_chunk_stored(&mut self, length: usize) {
        self.tail.drain(..length);
        self.chunk_count += 1;
        self.write_units_spent = if self.is_closed { count_write_units(&self.tail) } else { 0 };
    }

    /// Returns `None` if the item is up to date. A tail that costs `CHUNK_WRITE_UNITS` or more is truncated, since it
    /// will be stored as a chunk.
    pub fn get_unpublished_log(&self) -> Option<Log> {
        let (published_chunks, published_bytes) = self.published_position;
        let length = match count_write_units(&self.tail) {
            ..CHUNK_WRITE_UNITS => self.tail.len(),
            _ if published_chunks == self.chunk_count => published_bytes.max(CHUNK_WRITE_UNITS * KIB),
            _ => CHUNK_WRITE_UNITS * KIB,
        };
        let log = Log { chunk_count: self.chunk_count, tail: self.tail[..length].to_vec() };
        ((log.chunk_count, length) != self.published_position).then_some(log)
    }

    pub fn mark_published(&mut self, log: &Log) {
        self.published_position = (log.chunk_count, log.tail.len());
    }

    /// Returns the log to write with the outcome. If chunks could not be stored, it keeps `MAX_TAIL_BYTES` from each
    /// end of `tail`.
    pub fn take_final_log(&mut self) -> Log {
        let mut tail = std::mem::take(&mut self.tail);
        if tail.len() > 2 * MAX_TAIL_BYTES {
            let note = format!("\n[spyhop] {} bytes could not be stored.\n", tail.len() - 2 * MAX_TAIL_BYTES);
            tail.splice(MAX_TAIL_BYTES..tail.len() - MAX_TAIL_BYTES, note.bytes());
        }
        Log { chunk_count: self.chunk_count, tail }
    }
}
