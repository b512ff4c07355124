//! The named values that a script receives through `env`, or that SQL receives through `bind` or `identifiers`.

use super::to_variable_name;
use crate::yaml::{Map, Node};
use crate::{Result, catalog::find_free_name, text::Text};
use indexmap::IndexMap;

#[derive(Default)]
pub struct Bindings(IndexMap<String, Node>);

impl Bindings {
    /// Binds `value` and returns its name: `preferred` as a valid variable name, with a numeric suffix if that name is
    /// bound to a different value.
    pub fn add(&mut self, preferred: &str, value: &Text) -> Result<String> {
        let (preferred, node) = (to_variable_name(preferred), value.to_node()?);
        let name = find_free_name(&preferred, |name| self.0.get(name).is_none_or(|bound| *bound == node));
        self.0.insert(name.clone(), node);
        Ok(name)
    }

    pub fn into_map(self) -> Map {
        self.0.into_iter().collect()
    }

    /// Returns a mapping with the task's `env` key, if it needs one. Bindings that only repeat a parameter are omitted,
    /// because every script already receives the parameters.
    pub fn into_env_key(mut self) -> Map {
        self.0.retain(|name, node| *node != Node::Text(format!("{{{{ params.{name} }}}}")));
        if self.0.is_empty() { Map::default() } else { Map::from_entry("env", self.into_map()) }
    }
}
