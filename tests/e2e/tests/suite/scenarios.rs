//! One table of scenarios, which runs on the state machine, in the simulation, on the embedded host and on an
//! emulator.
//!
//! A task's script uses the fake executor's options (`fails=1 ./act`), which the script `act` implements on real hosts.
//! `$main` and `$other` expand to the scenario's workflow names, and `$pool` to a pool of size 1.

mod stages;
mod teardown;

use Step::*;
use spyhop_e2e::Host;
use stages::{HostBackend, SimulationBackend, StateMachineBackend, run_scenario};
use std::sync::Mutex;

pub struct Scenario {
    name: &'static str,
    /// The YAML of the workflow that every start step but `StartOther` starts.
    main: &'static str,
    /// The YAML of the workflow that `StartOther` starts.
    other: Option<&'static str>,
    steps: &'static [Step],
}

/// A step applies to the current run. Starting a run makes it current, and `SwitchRun` swaps it with the previous one.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Start,
    StartDry,
    /// Starts a partial run of this task and its downstream tasks.
    StartFrom(&'static str),
    StartOther,
    SwitchRun,
    /// Waits until all of these hold: `STATE` of the run, `TASK=STATE`, `TASK#ATTEMPTS` and `TASK.x=OUTPUT`.
    Expect(&'static str),
    Pause,
    Resume,
    Stop,
    ForceStop,
    /// Applies this YAML as the main workflow.
    Apply(&'static str),
    Retry,
    RetryDownstream(&'static str),
    /// Applies this YAML as the main workflow, and retries with `--latest`.
    RetryLatest(&'static str),
    MarkSuccess(&'static str),
    Approve,
    Reject,
}

const fn single_workflow(name: &'static str, main: &'static str, steps: &'static [Step]) -> Scenario {
    Scenario { name, main, other: None, steps }
}

const fn two_workflows(
    name: &'static str,
    main: &'static str,
    other: &'static str,
    steps: &'static [Step],
) -> Scenario {
    Scenario { name, main, other: Some(other), steps }
}

const FLAKY: &str = "tasks:
  a: {shell: ./act, env: {X: '{{ run.attempt }}'}}
  b: {shell: fails=1 ./act, needs: a}
  c: {shell: ./act, needs: b, env: {X: '{{ tasks.a.outputs.x }}'}}";
const GATED: &str = "tasks: {ask: {approval: go}, a: {shell: ./act, needs: ask}}";
const EXPECT_FLAKY_FAILED: Step = Expect("failed a=succeeded b=failed c=upstream_failed");

/// Scenarios with one run, which is all that `StateMachineHarness` supports.
const STATE_MACHINE_SCENARIOS: &[Scenario] = &[
    single_workflow(
        "diamond",
        "tasks:
          a: {shell: ./act}
          b: {shell: ./act, needs: a, env: {X: '{{ tasks.a.outputs.x }}b'}}
          c: {shell: ./act, needs: a}
          d: {shell: ./act, needs: [b, c], env: {X: '{{ tasks.b.outputs.x }}{{ tasks.c.outputs.x }}'}}",
        &[Start, Expect("succeeded a#1 b#1 c#1 d#1 d.x=abc")],
    ),
    single_workflow(
        "branches",
        "tasks:
          n: {shell: ./act, env: {X: '7'}}
          s: {needs: n, switch: [{when: tasks.n.outputs.x | int > 5, then: big}, {then: small}]}
          big: {shell: ./act}
          small: {shell: ./act}
          never: {shell: ./act, needs: n, when: tasks.n.outputs.x == '8'}
          off: {shell: ./act, needs: big, disabled: true}
          join: {shell: ./act, needs: [off, small, never]}",
        &[Start, Expect("succeeded big=succeeded small=skipped never=skipped off=skipped join=succeeded")],
    ),
    single_workflow(
        "failures",
        "tasks:
          bad: {shell: fails=9 ./act, retry: 1}
          flaky: {shell: fails=1 ./act, retry: {times: 1, delay: 1s}}
          allowed: {shell: fails=9 ./act, allow_failure: true}
          free: {shell: ./act, needs: allowed}
          blocked: {shell: ./act, needs: bad}
          alarm: {shell: ./act, needs: blocked, run_on: failure}",
        &[Start, Expect("failed bad#2 flaky=succeeded flaky#2 free=succeeded blocked=upstream_failed alarm=succeeded")],
    ),
    single_workflow(
        "stop-on-failure",
        "on_failure: stop
tasks: {bad: {shell: fails=9 ./act}, slow: {shell: seconds=600 ./act}, tidy: {shell: ./act, needs: slow, run_on: always}}",
        &[Start, Expect("failed bad=failed slow=stopped tidy=succeeded")],
    ),
    single_workflow(
        "copies",
        "tasks:
          each: {shell: fails=1 item=1 ./act, for_each: [3, 1, 2], max_parallel: 2, env: {X: '{{ item }}'}}
          none: {shell: ./act, for_each: range(0)}
          all: {shell: ./act, needs: [each, none], env: {X: '{{ (tasks.each.outputs.x + tasks.none.outputs.x) | join }}'}}",
        &[Start, Expect("failed each[1]=failed each[2]=succeeded"), Retry, Expect("succeeded each[0]#1 each[1]#2 all.x=312")],
    ),
    single_workflow("timeout", "timeout: 2s\ntasks: {a: {shell: seconds=600 ./act}}", &[Start, Expect("failed a=stopped")]),
    single_workflow(
        "retry",
        FLAKY,
        &[Start, EXPECT_FLAKY_FAILED, Retry, Expect("succeeded a#1 b#2 c.x=1"), RetryDownstream("a"), Expect("succeeded a#2 b#3 c.x=2")],
    ),
    single_workflow(
        "retry-latest",
        FLAKY,
        &[
            Start,
            EXPECT_FLAKY_FAILED,
            RetryLatest("tasks: {a: {shell: fails=9 ./act}, d: {shell: ./act, needs: a, env: {X: '{{ tasks.a.outputs.x }}'}}}"),
            Expect("succeeded a#1 d.x=1"),
        ],
    ),
    single_workflow("mark", FLAKY, &[Start, EXPECT_FLAKY_FAILED, MarkSuccess("b"), Expect("succeeded b#1 c.x=1")]),
    single_workflow("dry", FLAKY, &[StartDry, Expect("succeeded a#0 b#0 c#0 b=succeeded c=unevaluated")]),
    single_workflow("partial", GATED, &[StartFrom("a"), Expect("succeeded ask=skipped a=succeeded")]),
    single_workflow(
        "approval",
        GATED,
        &[
            Start,
            Expect("running ask=waiting"),
            Reject,
            Expect("failed a=upstream_failed"),
            Retry,
            Expect("running ask=waiting"),
            Pause,
            Approve,
            Expect("paused ask=succeeded a=pending"),
            Resume,
            Expect("succeeded a#1"),
        ],
    ),
    single_workflow(
        "stop",
        "tasks: {a: {shell: seconds=600 ./act}, b: {shell: ./act, needs: a}}",
        &[Start, Expect("a=running"), Stop, Expect("stopped a=stopped b=stopped"), MarkSuccess("a"), Expect("succeeded b#1")],
    ),
];

/// Scenarios that need a store or a worker.
const STORE_SCENARIOS: &[Scenario] = &[
    single_workflow(
        "task-timeout",
        "tasks: {a: {shell: seconds=600 ./act, timeout: 1s, retry: 1}}",
        &[Start, Expect("failed a#2")],
    ),
    two_workflows(
        "child",
        "tasks: {sub: {workflow: {name: $other, params: {x: given}}}}",
        "params: {x: null}
outputs: {x: '{{ tasks.a.outputs.x }}'}
tasks: {a: {shell: ./act, env: {X: '{{ params.x }}-back'}}}",
        &[Start, Expect("succeeded sub.x=given-back")],
    ),
    two_workflows(
        "paused-child",
        "tasks: {sub: {workflow: $other}}",
        GATED,
        &[Start, Expect("sub=running"), Pause, Expect("paused"), Stop, Expect("stopped sub=stopped")],
    ),
    two_workflows(
        "wait",
        "tasks: {w: {wait_for: {workflow: $other, window: {from: 2020-01-01, to: 2199-01-01}}}}",
        "tasks: {a: {shell: fails=1 ./act}}",
        &[
            StartOther,
            Expect("failed"),
            Start,
            Expect("running w=waiting"),
            SwitchRun,
            Retry,
            SwitchRun,
            Expect("succeeded"),
        ],
    ),
    two_workflows(
        "after",
        "tasks: {a: {shell: ./act}, w: {wait_for: {workflow: $other, window: {from: 2020-01-01, to: 2199-01-01}}}}",
        "triggers: [{after: $main}]\ntasks: {a: {shell: ./act}}",
        &[
            Start,
            Expect("a=succeeded w=waiting"),
            MarkSuccess("w"),
            Expect("succeeded"),
            Start,
            Expect("succeeded w#1"),
        ],
    ),
    single_workflow(
        "queue",
        "overlap: queue\ntasks: {ask: {approval: go}}",
        &[
            Start,
            Expect("running"),
            Start,
            Expect("waiting"),
            SwitchRun,
            Approve,
            SwitchRun,
            Expect("running ask=waiting"),
            Stop,
        ],
    ),
    single_workflow(
        "skip",
        "overlap: skip\ntasks: {ask: {approval: go}}",
        &[Start, Expect("running"), Start, Expect("skipped")],
    ),
    single_workflow(
        "replace",
        "overlap: replace\ntasks: {ask: {approval: go}}",
        &[Start, Expect("running"), Start, Expect("running"), SwitchRun, Expect("stopped")],
    ),
    single_workflow(
        "new-overlap",
        "tasks: {ask: {approval: go}}",
        &[
            Start,
            Expect("running ask=waiting"),
            Apply("overlap: skip\ntasks: {ask: {approval: go}}"),
            Start,
            Expect("skipped"),
            SwitchRun,
            Apply("overlap: queue\ntasks: {ask: {approval: go}}"),
            Start,
            Expect("waiting"),
            SwitchRun,
            Approve,
            SwitchRun,
            Expect("running ask=waiting"),
        ],
    ),
    two_workflows(
        "resumed-child",
        "tasks: {sub: {workflow: $other, retry: 1}}",
        "outputs: {x: '{{ tasks.charge.outputs.x }}{{ tasks.ship.outputs.x }}'}
defaults: {env: {X: '{{ run.attempt }}'}}
tasks: {charge: {shell: ./act}, ship: {shell: fails=2 ./act, needs: charge}}",
        &[
            Start,
            Expect("failed sub#2"),
            Retry,
            Expect("succeeded sub#3 sub.x=13"),
            RetryDownstream("sub"),
            Expect("failed sub#5"),
        ],
    ),
    two_workflows(
        "skipped-upstream",
        "tasks:
          w: {wait_for: {workflow: $other, task: export, window: {from: 2020-01-01, to: 2199-01-01}}}
          a: {shell: ./act, needs: w}",
        "tasks: {ask: {approval: go}, export: {shell: ./act, needs: ask, when: 1 > 2}}",
        &[
            StartOther,
            Expect("ask=waiting"),
            Start,
            Expect("w=waiting"),
            SwitchRun,
            Approve,
            SwitchRun,
            Expect("succeeded w=skipped a=skipped"),
        ],
    ),
    single_workflow(
        "previous",
        "overlap: queue\ntasks: {w: {wait_for: $main}, a: {shell: fails=1 ./act, needs: w}}",
        &[
            Start,
            Expect("failed"),
            Start,
            Expect("running w=waiting"),
            SwitchRun,
            Retry,
            Expect("succeeded"),
            SwitchRun,
            Expect("failed w=succeeded"),
        ],
    ),
    two_workflows(
        "pool",
        "tasks: {a: {shell: ./act, pool: $pool}}",
        "tasks: {hold: {shell: seconds=600 ./act, pool: $pool}}",
        &[
            StartOther,
            Expect("hold=running"),
            Start,
            Expect("a=waiting"),
            SwitchRun,
            Stop,
            SwitchRun,
            Expect("succeeded"),
        ],
    ),
];

fn list_scenarios() -> impl Iterator<Item = &'static Scenario> {
    [STATE_MACHINE_SCENARIOS, teardown::STATE_MACHINE_SCENARIOS, STORE_SCENARIOS, teardown::STORE_SCENARIOS]
        .into_iter()
        .flatten()
}

#[test]
fn on_the_state_machine() {
    for scenario in STATE_MACHINE_SCENARIOS.iter().chain(teardown::STATE_MACHINE_SCENARIOS) {
        futures::executor::block_on(run_scenario(scenario, StateMachineBackend::default()));
    }
}

#[test]
fn in_the_simulation() {
    for scenario in list_scenarios() {
        spyhop_simulation::simulate(1, "2027-01-06T12:00:00Z", &[], async |world| {
            run_scenario(scenario, SimulationBackend(world.clone())).await;
            assert_eq!(world.list_violations(), [""; 0], "scenario `{}`", scenario.name);
        });
    }
}

/// Scenarios mostly wait, so six run concurrently.
fn on_a_real_host(host: &Host) {
    host.write("act", stages::FAKE_COMMAND_SCRIPT);
    let remaining = Mutex::new(list_scenarios().collect::<Vec<_>>());
    let take_next_scenario = || remaining.lock().unwrap().pop();
    std::thread::scope(|threads| {
        for _ in 0..6 {
            threads.spawn(|| {
                while let Some(scenario) = take_next_scenario() {
                    futures::executor::block_on(run_scenario(scenario, HostBackend(host)));
                }
            });
        }
    });
}

spyhop_e2e::on_both_hosts!(on_a_real_host);
