//! Table reads. Reads of the base table are strongly consistent; reads of an index are eventually consistent.

use crate::{Attributes, Condition, Handler, Item, Key, Query, Table, attr};
use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use spyhop_primitives::Time;

/// The index of items that have a deadline, by handler and deadline.
pub const WAKE_INDEX: &str = "wake";
/// The index of run summaries, by state and creation time.
pub const LIST_INDEX: &str = "list";

/// A range of sort keys within one partition.
#[derive(Clone, Debug)]
pub struct Range {
    partition: String,
    uses_list_index: bool,
    /// The inclusive lower bound.
    from: Option<String>,
    /// The exclusive upper bound.
    to: Option<String>,
    descending: bool,
    limit: usize,
}

/// Sorts after every character in the sort keys that spyhop writes.
const MAX_KEY_CHAR: char = char::MAX;

impl Range {
    pub fn in_partition(partition: impl Into<String>) -> Self {
        Self {
            partition: partition.into(),
            uses_list_index: false,
            from: None,
            to: None,
            descending: false,
            limit: usize::MAX,
        }
    }

    /// A partition of the `list` index.
    pub fn in_list_index(partition: impl Into<String>) -> Self {
        Self { uses_list_index: true, ..Self::in_partition(partition) }
    }

    /// Restricts the range to sort keys greater than or equal to `key`.
    pub fn at_least(self, key: Option<String>) -> Self {
        Self { from: key.max(self.from.clone()), ..self }
    }

    /// Restricts the range to sort keys less than `key`.
    pub fn below(self, key: Option<String>) -> Self {
        Self { to: key.into_iter().chain(self.to.clone()).min(), ..self }
    }

    pub fn prefix(self, prefix: &str) -> Self {
        self.at_least(Some(prefix.into())).below(Some(format!("{prefix}{MAX_KEY_CHAR}")))
    }

    pub fn get_sort_attribute(&self) -> &'static str {
        if self.uses_list_index { attr::LIST_SK } else { attr::SK }
    }

    pub fn descending(self) -> Self {
        Self { descending: true, ..self }
    }

    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }
}

/// One page of a listing, and the cursor of the next page.
#[derive(Clone, Debug, PartialEq)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

impl Table {
    pub async fn get(&self, key: &Key) -> Result<Option<Item>> {
        self.backend.get(key).await.with_context(|| format!("reading `{key}`"))
    }

    /// Returns the items that exist, in unspecified order. `keys` must be distinct.
    pub async fn get_many(&self, keys: &[Key]) -> Result<Vec<Item>> {
        if let [key] = keys {
            return Ok(self.get(key).await?.into_iter().collect());
        }
        let batches: Vec<_> = keys.chunks(100).map(|batch| self.backend.get_batch(batch)).collect();
        stream::iter(batches).buffered(8).try_concat().await.context("reading a batch of items")
    }

    pub async fn query(&self, range: &Range) -> Result<Vec<Item>> {
        let sk = range.get_sort_attribute();
        let pk = if range.uses_list_index { attr::LIST_PK } else { attr::PK };
        let (from, to) = (range.from.as_deref().filter(|key| !key.is_empty()), range.to.as_deref());
        if to.is_some_and(|to| to <= from.unwrap_or_default()) {
            return Ok(Vec::new());
        }
        let mut conditions = vec![Condition::Equal(pk, range.partition.as_str().into())];
        conditions.extend(match (from, to) {
            (None, None) => None,
            (Some(from), None) => Some(Condition::GreaterOrEqual(sk, from.into())),
            (None, Some(to)) => Some(Condition::Less(sk, to.into())),
            (Some(from), Some(to)) => Some(Condition::Between(sk, from.into(), to.into())),
        });
        let query = Query {
            index: range.uses_list_index.then_some(LIST_INDEX),
            key_condition: Condition::And(conditions),
            is_consistent: !range.uses_list_index,
            is_descending: range.descending,
        };
        // `Between` includes its upper bound and `Range` excludes it, so one extra item is read.
        let extra_count = usize::from(from.is_some() && to.is_some());
        let mut items = self.query_pages(&query, range.limit.saturating_add(extra_count)).await?;
        items.retain(|item| to.is_none() || item.get_string(sk) != to);
        items.truncate(range.limit);
        Ok(items)
    }

    /// The documents whose deadline is at or before `until`, earliest first.
    pub async fn list_deadlines(
        &self,
        handler: Handler,
        until: Time,
        limit: usize,
    ) -> Result<Vec<(Key, Time)>> {
        let key_condition = Condition::And(vec![
            Condition::Equal(attr::WAKE_FOR, handler.as_str().into()),
            Condition::LessOrEqual(attr::WAKE_AT, until.into()),
        ]);
        let query =
            Query { index: Some(WAKE_INDEX), key_condition, is_consistent: false, is_descending: false };
        let items = self.query_pages(&query, limit).await?;
        Ok(items.iter().filter_map(|item| Key::from_item(item).zip(item.get_time(attr::WAKE_AT))).collect())
    }

    async fn query_pages(&self, query: &Query, limit: usize) -> Result<Vec<Item>> {
        let (mut items, mut start_key) = (Vec::new(), None);
        while items.len() < limit {
            let page =
                self.backend.query(query, start_key, limit - items.len()).await.context("listing items")?;
            items.extend(page.items);
            let Some(next_key) = page.next_key else { break };
            start_key = Some(next_key);
        }
        Ok(items)
    }
}
