//! Assertions, and the views of task reports that tests compare.

use spyhop_state_machine::{RunState, report::TaskReport};

/// Formats states as `failed: a=succeeded b=failed#2`. `#N` is the attempt count, if it is above 1.
pub fn format_summary(state: RunState, tasks: &[TaskReport]) -> String {
    let format_task = |task: &TaskReport| match task.attempt_count {
        attempts @ 2.. if task.copies.is_none() => format!(" {}={}#{attempts}", task.instance, task.state),
        _ => format!(" {}={}", task.instance, task.state),
    };
    format!("{state}:{}", tasks.iter().map(format_task).collect::<String>())
}

#[track_caller]
pub fn assert_contains(text: impl AsRef<str>, expected: &str) {
    assert!(text.as_ref().contains(expected), "expected `{expected}` in: {}", text.as_ref());
}

/// Asserts that `$result` is a `RequestError` of kind `$kind`, and that its cause and remedy match the inline snapshot.
/// It may be called in a loop.
#[macro_export]
macro_rules! assert_rejected {
    ($result:expr, $kind:ident, @$snapshot:literal) => {{
        let error = $result.unwrap_err();
        assert_eq!(error.kind, $crate::macro_support::RequestErrorKind::$kind, "{error}");
        let message = format!("{}\n{}", error.cause, error.remedy.unwrap_or_default());
        $crate::macro_support::insta::allow_duplicates! {
            $crate::macro_support::insta::assert_snapshot!(message.trim_end(), @$snapshot);
        }
    }};
}

/// Returns the output `x` of the task or copy `task_name`, or null if it has none.
pub fn find_output(tasks: &[TaskReport], task_name: &str) -> serde_json::Value {
    let task = tasks.iter().find(|task| task.instance.to_string() == task_name).unwrap();
    task.outputs.get("x").cloned().unwrap_or_default()
}
