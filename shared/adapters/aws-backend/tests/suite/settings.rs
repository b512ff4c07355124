//! Tests the validation of a stack's settings.

use spyhop_aws_backend::Settings;
use std::time::Duration;

#[test]
fn a_retention_is_a_positive_number_of_days() {
    let retention = |text| Settings::from_outputs("prod", [("RetentionDays", text)]).retention().ok();
    let days = |count: u64| Some(Duration::from_secs(count * 24 * 3600));
    assert_eq!(["7", "", "0", "-1", "a week"].map(retention), [days(7), days(90), None, None, None]);
}

#[test]
fn a_missing_output_is_named() {
    let error = Settings::from_outputs("prod", []).queue_url("default").unwrap_err().to_string();
    assert!(error.starts_with("the stack `prod` has no output `QueuePrefix`"), "{error}");
}
