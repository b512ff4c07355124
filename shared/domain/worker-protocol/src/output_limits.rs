//! The limits on the names and the total size of an attempt's outputs.

use crate::Outcome;

pub const OUTPUT_NAME_RULE: &str = "a name has only letters, digits, `_`, `-` and `.`";

pub fn is_valid_output_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
}

#[derive(Default)]
pub struct OutputSize {
    text_bytes: usize,
    /// The outputs' size as JSON. It has its own limit, because a control character takes six bytes there, so the
    /// outputs could otherwise exceed the size limit of the attempt's item.
    json_bytes: usize,
}

impl OutputSize {
    /// Counts one output. Returns whether the total is still within the limits.
    pub fn add(&mut self, name: &str, value: &str) -> bool {
        self.text_bytes += name.len() + value.len();
        self.json_bytes += serde_json::to_string(&(name, value)).expect("strings serialize").len() - 1;
        self.text_bytes <= Outcome::MAX_OUTPUT_BYTES && self.json_bytes < 3 * Outcome::MAX_OUTPUT_BYTES
    }
}
