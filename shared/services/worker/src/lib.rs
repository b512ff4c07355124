//! Claims one attempt, renews its lease, and records its log and outcome. An [`Execute`] runs the job: the real
//! executor, or a fake in a simulation.

mod context;
mod job;
mod log;
mod step;
mod worker;

pub use context::{AttemptContext, CancelReason, Cancellation, Execute, ExecutionResult, ExecutionStatus};
pub use context::{CANCEL_TIMEOUT, GRACE_PERIOD};
pub use job::{JobError, JobPhase, JobService, JobStatus, advance_job};
pub use log::{LiveLog, Mask, Pattern};
pub use step::NOT_READY_EXIT_CODE;
pub use worker::{ExecutionLimits, Worker, parse_message};
