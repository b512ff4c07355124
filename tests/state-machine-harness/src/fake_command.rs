//! A fake executor for users' commands. A script is a list of options such as `seconds=3 fails=2`:
//!
//! | Option | The command |
//! |---|---|
//! | `seconds=N` | runs for N seconds |
//! | `fails=N` | fails on attempts 1 to N; with `item=I`, only in that copy |
//! | `expects=V` | records a violation unless `$FROM` is V |
//! | `version=N` | identifies the workflow version that it came from |
//! | `ignores_stop=1` | ignores stop requests |
//! | `polls=N` | is not ready in its attempt's first N steps |
//! | `logs=1` | writes its step's number to the log |
//! | `callback=early`, `late` or `twice` | has its callback sent at once, after 20 s, or by two callers. `fails` applies to the callback |
//! | `idempotent=1` | starts a job whose service accepts an idempotency token |
//! | `event=1` | starts a job whose service sends an event when it ends |
//!
//! The options of a `job` task are its `start`, and describe the job. Those of an `http` task are its `body`.
//! On success a command's output `x` is `$X`, or else its task's name.

use spyhop_primitives::Time;
use spyhop_worker_protocol::{AttemptStatus, Message, Outcome, Outputs};

pub fn get_script_option<'a>(message: &'a Message, name: &str) -> Option<&'a str> {
    let find_field = |field| message.job.literal.get(field).or_else(|| message.job.settings.get(field));
    let script = ["script", "start", "body"].into_iter().find_map(find_field)?.as_str()?;
    script.split_whitespace().find_map(|option| option.strip_prefix(name)?.strip_prefix('='))
}

pub fn get_numeric_option(message: &Message, name: &str) -> Option<u32> {
    get_script_option(message, name)?.parse().ok()
}

pub fn compute_outcome(message: &Message, now: Time) -> Outcome {
    let is_selected_item =
        get_numeric_option(message, "item").is_none_or(|item| message.instance.item == Some(item));
    if is_selected_item && message.attempt <= get_numeric_option(message, "fails").unwrap_or(0) {
        let reason = Some("exited with status 1".into());
        return Outcome { exit_code: Some(1), ..Outcome::new(AttemptStatus::Failed, now, reason) };
    }
    let output = message.job.env.get("X").and_then(|value| value.as_str()).unwrap_or(&message.instance.task);
    Outcome {
        outputs: Outputs::from([("x".into(), output.into())]),
        ..Outcome::new(AttemptStatus::Succeeded, now, None)
    }
}
