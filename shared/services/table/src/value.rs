//! An item's attributes and their values.

use spyhop_primitives::Time;
use std::collections::HashMap;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    String(String),
    Integer(i64),
    Bytes(Vec<u8>),
    Bool(bool),
    /// A type that spyhop never writes, such as a list or a fraction. A task can write one to its attempt's item.
    Unsupported,
}

impl Value {
    /// Converts DynamoDB's decimal text.
    pub fn from_number(text: &str) -> Self {
        text.parse().map_or(Self::Unsupported, Self::Integer)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

/// Milliseconds since the Unix epoch.
impl From<Time> for Value {
    fn from(time: Time) -> Self {
        Self::Integer(time.timestamp_millis())
    }
}

pub type Item = HashMap<String, Value>;

/// Typed reads of an item. Each returns `None` if the attribute is absent or has another type.
pub trait Attributes {
    fn get_string(&self, name: &str) -> Option<&str>;
    fn get_integer(&self, name: &str) -> Option<i64>;
    fn get_bytes(&self, name: &str) -> Option<&[u8]>;

    fn get_time(&self, name: &str) -> Option<Time> {
        Time::from_timestamp_millis(self.get_integer(name)?)
    }
}

impl Attributes for Item {
    fn get_string(&self, name: &str) -> Option<&str> {
        if let Value::String(text) = self.get(name)? { Some(text) } else { None }
    }

    fn get_integer(&self, name: &str) -> Option<i64> {
        if let Value::Integer(number) = self.get(name)? { Some(*number) } else { None }
    }

    fn get_bytes(&self, name: &str) -> Option<&[u8]> {
        if let Value::Bytes(bytes) = self.get(name)? { Some(bytes) } else { None }
    }
}
