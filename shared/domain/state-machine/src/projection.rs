//! Projections: the subset of an attempt's outputs that a template or a view reads.

use spyhop_worker_protocol::Outputs;
use spyhop_workflow_model::template::OutputNames;

/// If a selected output is missing, this many other names are kept, so that the error can suggest them.
const MAX_SUGGESTED_NAMES: usize = 21;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Projection {
    Names(OutputNames),
    /// Every output, truncated to [`Projection::PREVIEW_CHARS`].
    Preview,
}

impl Projection {
    pub const PREVIEW_CHARS: usize = 200;

    /// Returns the selected part of `outputs`. Applying it again to the result changes nothing.
    pub fn apply(&self, outputs: &Outputs) -> Outputs {
        match self {
            Self::Names(OutputNames::All) => outputs.clone(),
            Self::Names(OutputNames::Only(names)) => {
                let is_incomplete = names.iter().any(|name| !outputs.contains_key(name));
                let others = outputs.keys().filter(|name| is_incomplete && !names.contains(*name));
                let suggestions = others.take(MAX_SUGGESTED_NAMES).map(|name| (name.clone(), String::new()));
                let select = |name: &String| Some((name.clone(), outputs.get(name)?.clone()));
                names.iter().filter_map(select).chain(suggestions).collect()
            }
            Self::Preview => outputs
                .iter()
                .map(|(name, value)| (name.clone(), crate::truncate_chars(value, Self::PREVIEW_CHARS)))
                .collect(),
        }
    }
}
