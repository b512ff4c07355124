//! The external systems that a fake script hands its callback token to.

use crate::{World, checks::require};
use spyhop_control_store::StoreError;
use spyhop_state_machine_harness::fake_command::{compute_outcome, get_script_option};
use spyhop_worker_protocol::{Message, Outputs};
use std::time::Duration;
use tokio::time::sleep;

/// The output that tells which caller's callback ended an attempt.
pub(crate) const CALLER_OUTPUT: &str = "caller";

impl World {
    /// Starts the callers that the `callback` option of `message` asks for.
    pub(crate) fn spawn_callers(&self, message: &Message) {
        let delays = match get_script_option(message, "callback") {
            Some("early") => vec![Duration::ZERO],
            Some("late") => vec![Duration::from_secs(20)],
            Some("twice") => vec![self.chaos.random_duration(2.0), self.chaos.random_duration(2.0)],
            _ => Vec::new(),
        };
        for (caller, delay) in (1..).zip(delays) {
            tokio::spawn(self.clone().send_callback(message.clone(), caller, delay));
        }
    }

    /// After `delay`, repeats the callback until it is accepted or rejected, and checks that no other caller's was
    /// accepted.
    async fn send_callback(self, message: Message, caller: u32, mut delay: Duration) {
        let token = message.job.env[Message::CALLBACK_VARIABLE].as_str().expect("a token is a string");
        let failure = compute_outcome(&message, self.now()).reason;
        let outputs = Outputs::from([(CALLER_OUTPUT.into(), caller.to_string())]);
        loop {
            sleep(delay).await;
            match self
                .pick_faulty_store()
                .complete_callback(token, outputs.clone(), failure.clone(), None)
                .await
            {
                Ok(_) => break,
                Err(StoreError::Rejected(_)) => return,
                Err(_) => delay = Duration::from_secs(1),
            }
        }
        let other_caller = self.lock_state().accepted_callbacks.insert(message.key.clone(), caller);
        require!(self, other_caller.is_none(), "the token of {} was accepted twice", message.instance);
    }
}
