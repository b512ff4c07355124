//! Tests the `complete_callback` operation.

use crate::fixture::*;
use serde_json::{Value, json};
use spyhop_api_types::{ErrorKind::*, *};

/// Starts a run whose task `sign` waits for a callback. Returns the run's id and the token.
async fn start_waiting_run(stack: &Stack, extra_keys: &str) -> (String, String) {
    let path = stack.directory.path().join("token");
    let script = format!("echo $SPYHOP_CALLBACK > {}; echo form=7 >> $SPYHOP_OUTPUT", path.display());
    stack
        .apply_online(
            "sign",
            &format!("tasks: {{sign: {{shell: '{script}', callback: true, {extra_keys}}}}}"),
        )
        .await;
    let id = stack.start_run("sign").await;
    stack.wait_for_deferral(&id, "sign").await;
    (id, std::fs::read_to_string(path).unwrap())
}

async fn send_callback(stack: &Stack, token: &str, mut fields: Value) -> Result<CallbackResponse> {
    fields["token"] = token.into();
    stack.complete_callback(build_request(fields)).await
}

#[tokio::test]
async fn a_callback_ends_its_attempt_once_and_is_audited_without_its_token() {
    let stack = Stack::with_host().await;
    let (id, token) = start_waiting_run(&stack, "timeout: 2d").await;
    let detail = stack.get_task(build_request(json!({"run": id, "task": "sign"}))).await.unwrap();
    let wait = detail.attempts[0].wait.as_ref().unwrap();
    assert_eq!((detail.status.state, detail.attempts[0].state), (TaskState::Waiting, AttemptState::Waiting));
    assert_eq!((wait.kind, wait.next_poll_at), (WaitKind::Callback, None));
    assert_eq!((wait.timeout_at.unwrap() - detail.attempts[0].started_at.unwrap()).num_hours(), 48);

    let response = send_callback(&stack, &token, json!({"outputs": {"by": "alice"}})).await.unwrap();
    assert_eq!((&response.run, &*response.task), (&id, "sign"));
    assert_rejected!(
        send_callback(&stack, &token, json!({"fail": "too late"})).await,
        Conflict,
        @r"
    the callback token of task `sign` has already been used, or its attempt has ended
    `spyhop status [run]` shows the task's state.
    "
    );
    let run = stack.wait_for_final_state(&id, RunState::Succeeded).await;
    assert_eq!(json!(run.tasks["sign"].outputs), json!({"by": "alice", "form": "7"}));
    assert_eq!(send_callback(&stack, &token, json!({})).await.unwrap_err().kind, Conflict);

    let mut audit = stack.list_audit_entries(ListAudit::default()).await.unwrap().items;
    audit.retain(|entry| entry.action == "callback");
    let entries = Vec::from_iter(audit.iter().map(|entry| (&*entry.by, &*entry.target, &*entry.detail)));
    assert_eq!(entries, [(ALICE, &*id, "sign, task sign, success")]);
}

#[tokio::test]
async fn an_invalid_request_leaves_the_token_usable() {
    let stack = Stack::with_host().await;
    let (id, token) = start_waiting_run(&stack, "timeout: 1h").await;
    assert_rejected!(
        send_callback(&stack, " \n", json!({})).await,
        Invalid,
        @r"
    the callback token is empty
    Pass the value of $SPYHOP_CALLBACK, which only a task with `callback: true` has.
    "
    );
    let wrong_hmac = format!("{id}.{}", "0".repeat(32));
    assert_rejected!(
        send_callback(&stack, &wrong_hmac, json!({})).await,
        NotFound,
        @r"
    the callback token is not valid
    Pass the whole value of $SPYHOP_CALLBACK, to the stack or home that runs its task.
    "
    );
    for malformed_token in ["nonsense", ".", "unknown.00", &format!("{}.0", "a".repeat(5_000))] {
        let error = send_callback(&stack, malformed_token, json!({})).await.unwrap_err();
        assert_eq!((error.kind, &*error.cause), (NotFound, "the callback token is not valid"));
    }
    assert_rejected!(
        send_callback(&stack, &token, json!({"outputs": {"a b": "1"}})).await,
        Invalid,
        @r"
    the output name `a b` is not valid
    A name has only letters, digits, `_`, `-` and `.`.
    "
    );
    assert_rejected!(
        send_callback(&stack, &token, json!({"outputs": {"a": "x".repeat(64 << 10)}})).await,
        Invalid,
        @r"
    the callback has more than 64 KiB of outputs
    Store large data elsewhere, and output its location.
    "
    );

    send_callback(&stack, &token, json!({"fail": format!("declined {token}")})).await.unwrap();
    let run = stack.wait_for_final_state(&id, RunState::Failed).await;
    assert_eq!(run.tasks["sign"].reason.as_deref(), Some("was failed by its callback: declined ***"));
}

#[tokio::test]
async fn the_token_of_an_earlier_attempt_does_not_end_its_retry() {
    let stack = Stack::with_host().await;
    let (id, token) = start_waiting_run(&stack, "retry: 1").await;
    send_callback(&stack, &token, json!({"fail": ""})).await.unwrap();
    stack.wait_for_run(&id, |run| run.tasks["sign"].attempts == 2 && run.tasks["sign"].wait.is_some()).await;
    assert_eq!(send_callback(&stack, &token, json!({})).await.unwrap_err().kind, Conflict);
    let detail = stack.get_task(build_request(json!({"run": id, "task": "sign"}))).await.unwrap();
    let states = Vec::from_iter(detail.attempts.iter().map(|attempt| attempt.state));
    assert_eq!(states, [AttemptState::Failed, AttemptState::Waiting]);
}
