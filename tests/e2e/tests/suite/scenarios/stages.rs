//! The backends that a scenario runs on: the state machine, the simulation and a real host.

use super::{Scenario, Step};
use serde_json::{Map, Value, json};
use spyhop_e2e::{Host, WAIT_TIMEOUT, expect_str};
use spyhop_primitives::{Digest, RunId};
use spyhop_simulation::{World, client};
use spyhop_state_machine::{
    Origin, ResolvedVersion, RunState, Selection, SelectionMode, Start, TaskState,
    command::{Command, VersionChange},
    report::{DetailLevel, TaskReport},
};
use spyhop_state_machine_harness::{StateMachineHarness, compile_version};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

/// A shell script that behaves like the simulation's fake command.
pub const FAKE_COMMAND_SCRIPT: &str = r#"sleep "${seconds:-0}"
case $SPYHOP_TASK in *"${item:+[$item]}") [ "$SPYHOP_ATTEMPT" -gt "${fails:-0}" ] || exit 1 ;; esac
echo "x=${X:-$SPYHOP_TASK}" >> "$SPYHOP_OUTPUT"
"#;

pub trait Backend {
    async fn apply(&mut self, name: &str, yaml: &str);
    async fn add_pool(&mut self, name: &str);
    /// Returns the run's id.
    async fn start_run(&mut self, name: &str, step: Step) -> String;
    async fn send_command(&mut self, run: &str, step: Step);
    /// Returns the run's status in the format of `spyhop status --json`.
    async fn get_status(&mut self, run: &str) -> Value;
    /// Lets the run progress between two polls. Returns false once the backend's poll limit or timeout is reached.
    async fn advance(&mut self, poll_count: u32, started_at: Instant) -> bool;
}

pub async fn run_scenario(scenario: &Scenario, mut backend: impl Backend) {
    let names = ["main", "other", "pool"].map(|role| format!("scenario-{}-{role}", scenario.name));
    let [main, other, pool] = &names;
    let expand_names =
        |yaml: &str| yaml.replace("$main", main).replace("$other", other).replace("$pool", pool);
    if scenario.main.contains("$pool") {
        backend.add_pool(pool).await;
    }
    if let Some(yaml) = scenario.other {
        backend.apply(other, &expand_names(yaml)).await;
    }
    backend.apply(main, &expand_names(scenario.main)).await;
    let (mut run, mut previous_run) = (String::new(), String::new());
    for &step in scenario.steps {
        match step {
            Step::Start | Step::StartDry | Step::StartFrom(_) | Step::StartOther => {
                let name = if matches!(step, Step::StartOther) { other } else { main };
                previous_run = std::mem::replace(&mut run, backend.start_run(name, step).await);
            }
            Step::SwitchRun => std::mem::swap(&mut run, &mut previous_run),
            Step::Expect(conditions) => {
                let started_at = Instant::now();
                for poll_count in 0.. {
                    let status = backend.get_status(&run).await;
                    let Some(condition) =
                        conditions.split(' ').find(|condition| !is_satisfied(condition, &status))
                    else {
                        break;
                    };
                    let can_progress =
                        status["ended_at"].is_null() && backend.advance(poll_count, started_at).await;
                    assert!(
                        can_progress,
                        "scenario `{}`: expected `{condition}` of `{conditions}`: {status:#}",
                        scenario.name
                    );
                }
            }
            Step::Apply(yaml) => backend.apply(main, yaml).await,
            Step::RetryLatest(yaml) => {
                backend.apply(main, yaml).await;
                backend.send_command(&run, step).await;
            }
            _ => backend.send_command(&run, step).await,
        }
    }
}

/// `condition` has one of the forms that `Step::Expect` lists.
fn is_satisfied(condition: &str, status: &Value) -> bool {
    let tasks = &status["tasks"];
    match (condition.split_once(".x="), condition.split_once('='), condition.split_once('#')) {
        (Some((task, output)), ..) => tasks[task]["outputs"]["x"] == output,
        (_, Some((task, state)), _) => tasks[task]["state"] == state,
        (.., Some((task, attempts))) => tasks[task]["attempts"] == attempts.parse::<u32>().unwrap(),
        _ => status["state"] == condition,
    }
}

fn build_status(state: RunState, tasks: Vec<TaskReport>) -> Value {
    let task = |task: TaskReport| {
        (
            task.instance.to_string(),
            json!({"state": task.state, "attempts": task.attempt_count, "outputs": task.outputs}),
        )
    };
    let tasks: Map<String, Value> = tasks.into_iter().map(task).collect();
    json!({"state": state, "ended_at": state.is_terminal().then_some(true), "tasks": tasks})
}

fn configure_start(start: &mut Start, step: Step) {
    start.is_dry = matches!(step, Step::StartDry);
    if let Step::StartFrom(task) = step {
        start.selection = Some(Selection { tasks: vec![task.into()], mode: SelectionMode::Downstream });
    }
}

fn build_command(step: Step, latest: ResolvedVersion) -> Command {
    let retry =
        |tasks, downstream, move_to| Command::Retry { tasks, downstream, move_to, moves_children: true };
    let build_approval = |approved| Command::DecideApproval {
        tasks: Vec::new(),
        approved,
        by: "tester".into(),
        comment: String::new(),
    };
    match step {
        Step::Pause => Command::Pause,
        Step::Resume => Command::Resume,
        Step::Stop | Step::ForceStop => {
            Command::Stop { reason: "the tester stopped it".into(), force: matches!(step, Step::ForceStop) }
        }
        Step::Retry => retry(Vec::new(), false, None),
        Step::RetryDownstream(task) => retry(vec![task.into()], true, None),
        Step::RetryLatest(_) => retry(
            Vec::new(),
            false,
            Some(VersionChange { resolved_version: latest, parameter_overrides: Map::new() }),
        ),
        Step::MarkSuccess(task) => Command::MarkSuccess { tasks: vec![task.into()] },
        Step::Approve => build_approval(true),
        Step::Reject => build_approval(false),
        _ => unreachable!("{step:?} is no command"),
    }
}

#[derive(Default)]
pub struct StateMachineBackend {
    yaml: String,
    harness: Option<StateMachineHarness>,
}

impl StateMachineBackend {
    fn harness_mut(&mut self) -> &mut StateMachineHarness {
        self.harness.as_mut().expect("a run has started")
    }
}

impl Backend for StateMachineBackend {
    async fn apply(&mut self, _: &str, yaml: &str) {
        self.yaml = yaml.into();
    }

    async fn add_pool(&mut self, _: &str) {
        panic!("`StateMachineHarness` has no pools");
    }

    async fn start_run(&mut self, _: &str, step: Step) -> String {
        assert!(self.harness.is_none(), "`StateMachineHarness` holds one run");
        self.harness =
            Some(StateMachineHarness::start_with(&self.yaml, |start| configure_start(start, step)));
        String::new()
    }

    async fn send_command(&mut self, _: &str, step: Step) {
        let version = Arc::new(compile_version("bench", &self.yaml));
        let latest =
            ResolvedVersion { id: Digest::of(self.yaml.as_bytes()), version_number: Some(2), version };
        self.harness_mut().apply_command(&build_command(step, latest)).unwrap();
    }

    async fn get_status(&mut self, _: &str) -> Value {
        let mut tasks = self.harness_mut().list_tasks();
        // No worker claims attempts here, so a dispatched task counts as running.
        for task in tasks.iter_mut().filter(|task| task.state == TaskState::Queued) {
            task.state = TaskState::Running;
        }
        build_status(self.harness_mut().run.state(), tasks)
    }

    async fn advance(&mut self, poll_count: u32, _: Instant) -> bool {
        let harness = self.harness_mut();
        // A script with `seconds=` stands for a task that runs until it is stopped, so it is never completed.
        match harness
            .pending_messages
            .iter()
            .position(|message| !message.job.literal["script"].to_string().contains("seconds="))
        {
            Some(index) => harness.execute(index),
            None => drop(harness.advance_to_deadline()),
        }
        poll_count < 100
    }
}

pub struct SimulationBackend(pub World);

impl Backend for SimulationBackend {
    async fn apply(&mut self, name: &str, yaml: &str) {
        self.0.apply(name, yaml).await;
    }

    async fn add_pool(&mut self, name: &str) {
        self.0.set_pool(name, 1).await;
    }

    async fn start_run(&mut self, name: &str, step: Step) -> String {
        let (store, by) = (&self.0.store, "tester".into());
        let mut start =
            Start::new(RunId::derive(&[&store.clock.generate_nonce()]), Origin::Manual { by }, self.0.now());
        configure_start(&mut start, step);
        store.start_run(name, start, &client::build_audit_event()).await.unwrap().run.summary.id.0
    }

    async fn send_command(&mut self, run: &str, step: Step) {
        let (run, store) = (self.0.get_run(&RunId(run.into())).await, &self.0.store);
        let record = store.get_workflow(&run.summary.workflow).await.unwrap().unwrap();
        self.0
            .try_command(run.id(), build_command(step, store.get_current_version(&record).await.unwrap()))
            .await
            .unwrap();
    }

    async fn get_status(&mut self, run: &str) -> Value {
        let run = self.0.get_run(&RunId(run.into())).await;
        build_status(run.state(), self.0.list_tasks(&run, DetailLevel::Full).await)
    }

    async fn advance(&mut self, poll_count: u32, _: Instant) -> bool {
        tokio::time::sleep(Duration::from_secs(1 + u64::from(poll_count))).await;
        poll_count < 20
    }
}

pub struct HostBackend<'a>(pub &'a Host);

impl Backend for HostBackend<'_> {
    async fn apply(&mut self, name: &str, yaml: &str) {
        let file = format!("{name}.yaml");
        self.0.write(&file, &yaml.replace("./act", "sh @DIR@/act"));
        self.0.run_json(&["apply", &file, "--online"]);
    }

    async fn add_pool(&mut self, name: &str) {
        self.0.run_json(&["pool", "set", name, "1"]);
    }

    async fn start_run(&mut self, name: &str, step: Step) -> String {
        let flags: &[&str] = match step {
            Step::StartDry => &["--dry-run"],
            Step::StartFrom(task) => &["--task", task, "--downstream"],
            _ => &[],
        };
        expect_str(&self.0.run_json(&[&["start", name], flags].concat())["id"]).into()
    }

    async fn send_command(&mut self, run: &str, step: Step) {
        let args: &[&str] = match step {
            Step::Pause => &["pause", run],
            Step::Resume => &["resume", run],
            Step::Stop => &["stop", run],
            Step::ForceStop => &["stop", run, "--force"],
            Step::Retry => &["retry", run],
            Step::RetryDownstream(task) => &["retry", run, "--task", task, "--downstream"],
            Step::RetryLatest(_) => &["retry", run, "--latest"],
            Step::MarkSuccess(task) => &["mark-success", run, task],
            Step::Approve => &["approve", run],
            Step::Reject => &["reject", run],
            _ => unreachable!("{step:?} is no command"),
        };
        self.0.run_json(args);
    }

    async fn get_status(&mut self, run: &str) -> Value {
        self.0.get_status(run)
    }

    async fn advance(&mut self, poll_count: u32, started_at: Instant) -> bool {
        std::thread::sleep(Duration::from_millis(100 << poll_count.min(3)));
        // Sweep now, because a deadline would otherwise wait for the next minute's sweep.
        if let Some(stack) = self.0.stack().filter(|_| poll_count % 10 == 9) {
            stack.sweep();
        }
        started_at.elapsed() < WAIT_TIMEOUT
    }
}
