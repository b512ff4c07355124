//! The storage operations that a host implements, and their typed requests. All store logic is above this interface.

use crate::{Item, Key, Value, Write};
use anyhow::Result;
use async_trait::async_trait;

#[async_trait]
pub trait TableBackend: Send + Sync {
    /// A strongly consistent read.
    async fn get(&self, key: &Key) -> Result<Option<Item>>;
    /// A strongly consistent read of at most 100 distinct keys. Returns the items that exist, in unspecified order.
    async fn get_batch(&self, keys: &[Key]) -> Result<Vec<Item>>;
    /// Returns at most `limit` items that follow `start_key`.
    async fn query(&self, query: &Query, start_key: Option<Item>, limit: usize) -> Result<ItemPage>;
    /// Returns every item that satisfies `filter`, in unspecified order. It reads the whole table.
    async fn scan(&self, filter: &Condition) -> Result<Vec<Item>>;
    async fn put(&self, item: &Item, condition: Option<&Condition>) -> Result<PutOutcome>;
    /// Returns the attributes that `update.return_values` selects, or `None` if its condition failed.
    async fn update(&self, update: &Update) -> Result<Option<Item>>;
    async fn delete(&self, key: &Key) -> Result<()>;
    /// Applies all of `writes`, or none and returns false if a precondition fails. `nonce` is unique to the call.
    async fn transact(&self, writes: &[Write], nonce: &str) -> Result<bool>;
}

/// A predicate on an item's attributes. A comparison with an absent attribute is false.
#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    Exists(&'static str),
    NotExists(&'static str),
    Equal(&'static str, Value),
    Less(&'static str, Value),
    LessOrEqual(&'static str, Value),
    GreaterOrEqual(&'static str, Value),
    /// Includes both bounds.
    Between(&'static str, Value, Value),
    And(Vec<Self>),
    Or(Vec<Self>),
}

/// A conditional change to some attributes of one item. It creates the item if `condition` holds without one.
#[derive(Clone, Debug)]
pub struct Update {
    pub key: Key,
    pub condition: Condition,
    pub assignments: Vec<(&'static str, Value)>,
    /// Numeric attributes to increase by 1. An absent one counts as 0.
    pub increments: Vec<&'static str>,
    pub removals: Vec<&'static str>,
    pub return_values: ReturnValues,
}

/// Which attributes an update returns. `All` is every attribute, and `Updated` only those that the update names.
/// `New` and `Old` select their state after and before the update.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum ReturnValues {
    None,
    AllNew,
    UpdatedNew,
    UpdatedOld,
}

impl Update {
    pub fn new(key: &Key, condition: Condition) -> Self {
        let (assignments, increments, removals) = Default::default();
        let return_values = ReturnValues::None;
        Self { key: key.clone(), condition, assignments, increments, removals, return_values }
    }

    pub fn set(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.assignments.push((name, value.into()));
        self
    }

    pub fn increment(mut self, name: &'static str) -> Self {
        self.increments.push(name);
        self
    }

    pub fn remove(mut self, name: &'static str) -> Self {
        self.removals.push(name);
        self
    }

    pub fn returning(self, return_values: ReturnValues) -> Self {
        Self { return_values, ..self }
    }
}

/// A read of one partition, in the order of its sort keys.
#[derive(Clone, Debug)]
pub struct Query {
    /// `None` for the base table.
    pub index: Option<&'static str>,
    /// An equality on the partition key, with at most one comparison on the sort key.
    pub key_condition: Condition,
    pub is_consistent: bool,
    pub is_descending: bool,
}

pub struct ItemPage {
    pub items: Vec<Item>,
    /// The `start_key` of the next page. `None` after the last page.
    pub next_key: Option<Item>,
}

#[derive(Debug, PartialEq)]
pub enum PutOutcome {
    Written,
    /// Holds the stored item, if there is one.
    ConditionFailed(Option<Item>),
}
