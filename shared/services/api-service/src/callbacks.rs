//! The `complete_callback` operation.

use crate::ApiService;
use anyhow::{Result, bail};
use spyhop_api_types::{Callback, CallbackResponse, Error};

impl ApiService {
    pub(crate) async fn complete_callback(&self, request: Callback) -> Result<CallbackResponse> {
        let Callback { token, outputs, fail } = request;
        let token = token.trim();
        if token.is_empty() {
            let remedy = "pass the value of $SPYHOP_CALLBACK, which only a task with `callback: true` has";
            bail!(Error::invalid("the callback token is empty").remedy(remedy));
        }
        let result = if fail.is_some() { "failure" } else { "success" };
        let audit_event = self.build_audit_event("callback", result);
        let (run, task) = self.store.complete_callback(token, outputs, fail, Some(&audit_event)).await?;
        let summary = format!("Reported the {result} of task `{task}` of run {run}.");
        Ok(CallbackResponse { run: run.0, task: task.to_string(), summary })
    }
}
