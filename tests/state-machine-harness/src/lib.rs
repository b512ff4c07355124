//! Test support that the state machine's tests, the simulation and the end-to-end scenarios share. It must not depend
//! on a store or an AWS SDK.

mod assertions;
mod builders;
pub mod deferred_flow;
pub mod fake_command;
pub mod flow;
mod harness;
pub mod reference;

pub use assertions::*;
pub use builders::*;
pub use harness::{StateMachineHarness, run_until_idle};

/// The items that [`assert_rejected!`] expands to, so that its callers need no dependency on them.
#[doc(hidden)]
pub mod macro_support {
    pub use insta;
    pub use spyhop_state_machine::RequestErrorKind;
}
