//! The cost of a deferred task: an external job, a sensor or a callback. It holds no worker while it waits.

use crate::{RUN_RECHECK_USAGE, TASK_USAGE, prices::Usage};
use spyhop_task_kinds::{Job, WaitMode};
use spyhop_workflow_model::{Action, Task};
use std::time::Duration;

/// How often the attempt of a task that waits for a callback is read.
const CALLBACK_RECHECK_INTERVAL: Duration = Duration::from_hours(1);

/// A step after the first costs as much as a task, and the scheduler also reads the deferred attempt.
const STEP_USAGE: Usage = Usage { reads: TASK_USAGE.reads + 1.0, ..TASK_USAGE };
/// Registering for a job's event, and the decision that the event causes.
const JOB_EVENT_USAGE: Usage = Usage { writes: 2.0, reads: 3.0, invocations: 1.0, ..Usage::NONE };
/// The scheduler reads the attempt and sends a message, and a worker checks the job without a write.
const PROBE_USAGE: Usage = Usage { reads: 1.0, sqs: 3.0, invocations: 1.0, ..Usage::NONE };
/// The API's write, and the decision that it causes.
const CALLBACK_USAGE: Usage = Usage { writes: 2.0, reads: 3.0, invocations: 2.0, ..Usage::NONE };
/// A sweep that finds a due run, with its marker. Runs that are due in the same minute would share it.
const SWEEP_USAGE: Usage = Usage { writes: 2.0, reads: 2.5, invocations: 1.0, ..Usage::NONE };
/// Moving a run's deadline in the `wake` index.
const DEADLINE_USAGE: Usage = Usage { writes: 2.0, ..Usage::NONE };

/// What one wait adds to [`TASK_USAGE`].
pub struct WaitCost {
    pub dollars: f64,
    /// The dollars for the run's deadlines, which tasks that wait concurrently share.
    pub shared_dollars: f64,
    /// Step Functions waits for an AWS job or a callback in one transition, and needs another for each further poll.
    pub extra_transitions: f64,
}

/// Returns `None` if `task` is never deferred.
pub fn estimate_wait_cost(task: &Task, duration: Duration) -> Option<WaitCost> {
    let deadline_dollars = DEADLINE_USAGE.to_dollars();
    let estimate_polls = |poll_count: f64, is_aws_job: bool| WaitCost {
        dollars: poll_count * STEP_USAGE.to_dollars(),
        shared_dollars: poll_count * deadline_dollars,
        extra_transitions: if is_aws_job { 0.0 } else { poll_count },
    };
    let estimate_rechecks = |dollars: f64, recheck_count: f64| WaitCost {
        dollars,
        shared_dollars: 2.0 * deadline_dollars
            + recheck_count * (RUN_RECHECK_USAGE.to_dollars() + SWEEP_USAGE.to_dollars()),
        extra_transitions: 0.0,
    };
    Some(match (&task.action, task.get_wait_mode()?) {
        (_, WaitMode::Callback) => {
            let recheck_count = duration.div_duration_f64(CALLBACK_RECHECK_INTERVAL).floor();
            estimate_rechecks(CALLBACK_USAGE.to_dollars(), recheck_count)
        }
        (Action::Work { job, .. }, _) if job.is_aws_job() && job.poll.is_none() => {
            let probe_count = duration.div_duration_f64(Job::PROBE_INTERVAL).ceil().max(1.0);
            let probe_dollars = probe_count * PROBE_USAGE.to_dollars();
            estimate_rechecks(
                STEP_USAGE.to_dollars() + JOB_EVENT_USAGE.to_dollars() + probe_dollars,
                probe_count - 1.0,
            )
        }
        (Action::Work { job, .. }, _) => estimate_polls(count_polls(job, duration), job.is_aws_job()),
        (Action::WaitFor(condition), _) => {
            estimate_polls(duration.div_duration_f64(condition.find_s3_wait()?.poll).ceil(), false)
        }
        _ => return None,
    })
}

/// Returns the number of steps after the first, up to the first one at or after `duration`.
fn count_polls(job: &Job, duration: Duration) -> f64 {
    let final_interval = job.compute_poll_interval(Duration::MAX);
    let (mut elapsed, mut poll_count) = (Duration::ZERO, 0.0);
    while elapsed < duration && job.compute_poll_interval(elapsed) < final_interval {
        elapsed += job.compute_poll_interval(elapsed);
        poll_count += 1.0;
    }
    poll_count + duration.saturating_sub(elapsed).div_duration_f64(final_interval).ceil()
}
