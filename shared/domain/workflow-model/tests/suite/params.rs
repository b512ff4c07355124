//! Tests the parsing of parameter overrides.

use serde_json::{Value, json};
use spyhop_workflow_model::params::resolve;

fn resolve_overrides(values: Value) -> Result<Value, String> {
    let declared = json!({"region": "eu", "limit": 10, "rate": 0.5, "full": false, "ids": [1], "day": null});
    resolve(&serde_json::from_value(declared).unwrap(), values.as_object().unwrap()).map(Value::Object)
}

#[test]
fn a_string_override_is_parsed_as_the_defaults_type() {
    assert_eq!(
        resolve_overrides(
            json!({"limit": " 5", "rate": "2.5", "full": "Yes", "ids": "[2, 3]", "day": 20270102, "region": "007"})
        ),
        Ok(json!({"limit": 5, "rate": 2.5, "full": true, "ids": [2, 3], "day": "20270102", "region": "007"}))
    );
    assert_eq!(
        resolve_overrides(json!({"day": ""})),
        Ok(json!({"region": "eu", "limit": 10, "rate": 0.5, "full": false, "ids": [1], "day": ""}))
    );
}

#[test]
fn errors_name_the_parameter() {
    let cases = [
        (json!({}), "`day` is required"),
        (json!({"regoin": "us"}), "did you mean `region`"),
        (json!({"limit": "1.5"}), "`limit` must be a whole number, not `1.5`"),
        (json!({"limit": "99999999999999999999999"}), "whole number"),
        (json!({"rate": "NaN"}), "must be a number"),
        (json!({"full": "maybe"}), "true or false"),
        (json!({"ids": "1,2"}), "a list in JSON"),
        (json!({"day": [1]}), "must be text"),
        (json!({"day": "a\0b"}), "NUL"),
        (json!({"day": "x".repeat(70_000)}), "the limit is 65536"),
    ];
    for (values, expected) in cases {
        let error = resolve_overrides(values).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
