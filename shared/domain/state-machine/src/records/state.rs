//! The states of runs and tasks.

use serde::{Deserialize, Serialize};
use spyhop_workflow_model::{Action, Task, is_default};

pub use spyhop_primitives::{RunState, TaskState};

/// The internal state of a task or copy. Several phases map to one [`TaskState`], which users see.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TaskPhase {
    /// Some upstream task has not ended.
    #[default]
    Pending,
    /// Its dependencies and `when` let it run. Its `delay` has not begun.
    Ready,
    /// Its delay has passed. It waits only for the run's parallelism limit or a pool permit.
    #[serde(rename = "due")]
    Runnable,
    /// It has an entry in [`crate::Run::active_tasks`].
    #[serde(rename = "open")]
    Active,
    /// A `for_each` task whose copies have not all ended.
    #[serde(rename = "fanned")]
    Expanded,
    Succeeded,
    /// Set by `mark-success`.
    #[serde(rename = "marked")]
    MarkedSuccessful,
    /// A dry run evaluated its templates and did not execute it.
    #[serde(rename = "rehearsed")]
    DryRunSkipped,
    /// A dry run would start it, but could not evaluate its templates.
    Unevaluated,
    /// A dry run could not evaluate whether it would start.
    Undecided,
    Failed,
    UpstreamFailed,
    Skipped,
    /// A partial run did not select it.
    Excluded,
    Disabled,
    Stopped,
}

impl TaskPhase {
    pub(crate) fn to_state(self) -> TaskState {
        match self {
            Self::Pending => TaskState::Pending,
            Self::Ready | Self::Runnable | Self::Active => TaskState::Waiting,
            Self::Expanded => TaskState::Running,
            Self::Succeeded | Self::MarkedSuccessful | Self::DryRunSkipped => TaskState::Succeeded,
            Self::Unevaluated | Self::Undecided => TaskState::Unevaluated,
            Self::Failed => TaskState::Failed,
            Self::UpstreamFailed => TaskState::UpstreamFailed,
            Self::Skipped | Self::Excluded | Self::Disabled => TaskState::Skipped,
            Self::Stopped => TaskState::Stopped,
        }
    }

    pub(crate) fn is_terminal(self) -> bool {
        self.to_state().is_terminal()
    }

    /// Whether a task in this phase takes its result from its latest attempt or child run, if it had one.
    pub(crate) fn may_have_result(self) -> bool {
        matches!(self, Self::Succeeded | Self::MarkedSuccessful | Self::Failed | Self::Stopped)
    }

    pub(crate) fn is_unevaluated(self) -> bool {
        self.to_state() == TaskState::Unevaluated
    }

    pub(crate) fn has_succeeded(self) -> bool {
        self.to_state() == TaskState::Succeeded
    }
}

/// The stored state of one task or copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub(crate) struct TaskRecord {
    pub phase: TaskPhase,
    /// Messages sent or children started, including cancelled ones. It is never reset, so no attempt key or child id
    /// repeats.
    pub dispatch_count: u32,
    /// Attempts that have ended.
    pub attempt_count: u32,
    /// The retries counted against `retry.times`. `lost_count` holds those counted against `retry.lost`.
    pub retry_count: u32,
    pub lost_count: u32,
    /// For a switch, the index of the case that matched.
    pub case_index: u32,
    #[serde(default)]
    pub history: RetryHistory,
}

/// What a retry needs to know about a task's earlier attempts. It is not stored if it equals the default, as for most
/// tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RetryHistory {
    /// For a teardown whose last result was a success: its setup task's attempt count then, or 1 if it has no setup.
    #[serde(skip_serializing_if = "is_default")]
    pub teardown_succeeded_after: u32,
    /// For a `workflow` task: the next attempt must not resume the previous child run.
    #[serde(skip_serializing_if = "is_default")]
    pub needs_new_child: bool,
}

impl TaskRecord {
    /// Sets `phase` and clears `retry_count`, `lost_count` and `case_index`. The other counts and `history` are kept.
    pub(crate) fn reset(&mut self, phase: TaskPhase) {
        *self = Self { phase, retry_count: 0, lost_count: 0, case_index: 0, ..*self };
    }

    /// Makes the next attempt of a `workflow` task start a new child run instead of resuming the previous one.
    pub(crate) fn discard_child(&mut self, task: &Task) {
        self.history.needs_new_child =
            self.dispatch_count > 0 && matches!(task.action, Action::Workflow { .. });
    }
}

/// It is stored as an array of its fields, which the derived `Deserialize` accepts.
impl Serialize for TaskRecord {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeSeq;

        let mut array = serializer.serialize_seq(None)?;
        array.serialize_element(&self.phase)?;
        let counts = [self.dispatch_count, self.attempt_count, self.retry_count, self.lost_count];
        counts.iter().chain([&self.case_index]).try_for_each(|number| array.serialize_element(number))?;
        if !is_default(&self.history) {
            array.serialize_element(&self.history)?;
        }
        array.end()
    }
}
