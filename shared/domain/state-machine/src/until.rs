//! Evaluates a task's `until` expression over the outputs of one poll.

use serde_json::Value;
use spyhop_worker_protocol::Outputs;
use spyhop_workflow_model::template::{Scope, inspect_expression};

/// Evaluates `expression` with each of `outputs` as a variable. If it fails and reads an empty output, it is false. An
/// empty output represents SQL's NULL, for which `n > 0` is not true either. It is also false if it fails
/// while the `status` output is 404, because that response lacks the expected `body`.
pub(crate) fn evaluate_until(scope: &Scope, expression: &str, outputs: &Outputs) -> Result<bool, String> {
    let reads_empty_output = || {
        let paths = inspect_expression(expression).unwrap_or_default();
        paths.iter().any(|path| outputs.get(&path[0]).is_some_and(String::is_empty))
    };
    let is_not_found = outputs.get("status").is_some_and(|status| status == "404");
    match bind_outputs(scope, outputs).evaluate_condition(expression) {
        Err(_) if is_not_found || reads_empty_output() => Ok(false),
        result => result,
    }
}

/// Returns `scope` with each of `outputs` as a variable.
pub(crate) fn bind_outputs(scope: &Scope, outputs: &Outputs) -> Scope {
    scope
        .with_variables(&outputs.iter().map(|(name, text)| (name.clone(), to_variable(name, text))).collect())
}

/// Converts a JSON number or boolean to its type. The `body` of an HTTP response is always a string.
fn to_variable(name: &str, text: &str) -> Value {
    match text {
        _ if name == "body" => text.into(),
        "true" => true.into(),
        "false" => false.into(),
        _ => text.parse().map_or_else(|_| text.into(), Value::Number),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evaluate_over_row(expression: &str) -> Result<bool, String> {
        let row = [("n", "3"), ("latest", ""), ("done", "false"), ("state", "open"), ("body", "7")];
        let outputs = row.map(|(name, value)| (name.into(), value.into())).into();
        evaluate_until(&Scope::new(Default::default(), Default::default()), expression, &outputs)
    }

    #[test]
    fn outputs_are_typed_variables() {
        assert_eq!(evaluate_over_row("n > 2 and not done and state == 'open' and body == '7'"), Ok(true));
        assert_eq!(evaluate_over_row("done"), Ok(false));
    }

    #[test]
    fn a_comparison_with_null_is_false() {
        for expression in ["latest > 0", "latest == 0", "latest + 1 < 5", "latest", "latest != ''"] {
            assert_eq!(evaluate_over_row(expression), Ok(false), "{expression}");
        }
    }

    #[test]
    fn an_evaluation_error_is_false_only_for_status_404() {
        let evaluate_with_status = |status: &str| {
            let outputs = [("status".into(), status.into()), ("body".into(), "<html>".into())].into();
            let scope = Scope::new(Default::default(), Default::default());
            evaluate_until(&scope, "(body | fromjson).state == 'done'", &outputs)
        };
        assert_eq!(evaluate_with_status("404"), Ok(false));
        assert!(evaluate_with_status("200").is_err());
    }

    #[test]
    fn a_null_that_is_not_read_hides_no_error() {
        let cause = "cannot compare the text `open` with the number 0; add `| int` or `| float`";
        assert_eq!(evaluate_over_row("state > 0"), Err(cause.into()));
    }
}
