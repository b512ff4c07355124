//! Ends an attempt that waits for a callback.

use crate::{AuditEvent, Result, Store};
use futures::{future::OptionFuture, join};
use spyhop_primitives::{RunId, TaskInstance};
use spyhop_state_machine::{callback, command::CommandResult};
use spyhop_worker_protocol::Outputs;

impl Store {
    /// Ends the attempt that `token` was issued for: as failed if `failure` is set, and otherwise as succeeded. Returns
    /// its run and task. A second use of `token` is a conflict. The workflow and the task are prepended to the `detail`
    /// of `audit`.
    pub async fn complete_callback(
        &self,
        token: &str,
        outputs: Outputs,
        failure: Option<String>,
        audit: Option<&AuditEvent>,
    ) -> Result<(RunId, TaskInstance)> {
        let id = callback::parse_run_id(token).ok_or_else(callback::build_invalid_token_error)?;
        let outcome = callback::build_outcome(token, outputs, failure.as_deref(), self.now())?;
        let run = self.get_run(&id).await?.ok_or_else(callback::build_invalid_token_error)?.value;
        let version = self.get_version(&run.version).await?;
        let build_rejection = || callback::build_rejection(&version.workflow, &run, token);
        let (instance, key) =
            callback::find_attempt(&version.workflow, &run, token).ok_or_else(build_rejection)?;
        let is_recorded = self.table.record_callback(&key, &outcome).await?;

        // An embedded host sees another process's write only through the run's deadline. The check is requested for a
        // second use too, because the first may have failed between its two writes.
        let check_request = self.update_run(&id, None, |workflow, old, now| {
            let mut result = CommandResult::unchanged(old);
            callback::request_check(workflow, &mut result.run, token, now);
            Ok(CommandResult { has_changed: result.run != *old, ..result })
        });
        let event = audit.filter(|_| is_recorded).map(|event| {
            let detail = format!("{}, task {instance}, {}", run.summary.workflow, event.detail);
            AuditEvent::new(&event.actor, &event.action, detail)
        });
        let audit_write =
            OptionFuture::from(event.as_ref().map(|event| self.record_audit_event(event, id.as_str())));
        let (check_result, audit_result) = join!(check_request, audit_write);
        check_result?;
        audit_result.transpose()?;
        if is_recorded { Ok((id, instance)) } else { Err(build_rejection().into()) }
    }
}
