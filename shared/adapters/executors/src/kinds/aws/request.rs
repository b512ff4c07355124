//! Builds a start request from a kind's fields and the task's `request`.

use serde_json::{Value, json};
use std::collections::BTreeMap;

/// Removes each field that is null, or an empty list or mapping.
pub fn remove_empty_fields(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(remove_empty_fields),
        Value::Object(fields) => fields.retain(|_, field| {
            remove_empty_fields(field);
            !(field.is_null() || *field == json!([]) || *field == json!({}))
        }),
        _ => {}
    }
}

/// Merges mappings recursively, also where each is the only item of a list. Any other value of `overrides` replaces
/// that of `input`. `path` names `overrides` in an error.
pub fn merge_request(input: &mut Value, overrides: &Value, path: &str) -> Result<(), String> {
    match (input, overrides) {
        (Value::Object(fields), Value::Object(overrides)) => {
            overrides.iter().try_for_each(|(name, value)| {
                merge_request(fields.entry(name).or_insert(Value::Null), value, &format!("{path}.{name}"))
            })
        }
        // Replacing the mapping could remove the field that identifies the job.
        (Value::Object(_), _) => Err(format!("`{path}` is not a mapping")),
        (Value::Array(items), Value::Array(overrides)) if items.len() == 1 && overrides.len() == 1 => {
            merge_request(&mut items[0], &overrides[0], &format!("{path}.0"))
        }
        (input, _) => {
            *input = overrides.clone();
            Ok(())
        }
    }
}

/// Returns `variables` in the form that ECS and Batch take.
pub fn build_environment(variables: &BTreeMap<String, String>) -> Value {
    variables.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overrides_keep_the_fields_that_they_do_not_name() {
        let mut input = json!({"Steps": [{"Name": "marker", "Args": ["a", "b"], "Unset": {"Class": null}}]});
        remove_empty_fields(&mut input);
        merge_request(&mut input, &json!({"Steps": [{"Args": ["c"]}], "Role": "r"}), "request").unwrap();
        assert_eq!(input, json!({"Steps": [{"Name": "marker", "Args": ["c"]}], "Role": "r"}));
        assert_eq!(
            merge_request(&mut input, &json!({"Steps": [null]}), "request").unwrap_err(),
            "`request.Steps.0` is not a mapping"
        );
    }
}
