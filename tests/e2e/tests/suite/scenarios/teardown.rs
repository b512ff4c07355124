//! Teardown tasks, and what a retry evaluates again.

use super::{Scenario, Step::*, single_workflow, two_workflows};

const BLOCKED: &str = "tasks:
  create: {shell: ./act}
  work: {shell: seconds=600 ./act, needs: create}
  publish: {shell: ./act, needs: work}
  report: {shell: ./act, needs: publish, run_on: done}
  notify: {shell: ./act, needs: publish, run_on: always}
  delete: {shell: ./act, teardown_for: create, env: {X: '{{ tasks.create.outputs.x }}'}}";
const FLAKY: &str = "tasks:
  create: {shell: ./act}
  load: {shell: ./act, needs: create}
  query: {shell: fails=1 ./act, needs: load}
  alarm: {shell: ./act, needs: query, run_on: failure}
  report: {shell: ./act, needs: query, run_on: done}
  delete: {shell: ./act, teardown_for: create}
  other: {shell: ./act}";
const GATED: &str = "overlap: replace
tasks: {ask: {approval: go}, clean: {shell: ./act, needs: ask, run_on: always}}";

pub(super) const STATE_MACHINE_SCENARIOS: &[Scenario] = &[
    single_workflow(
        "teardown-after-stop",
        BLOCKED,
        &[
            Start,
            Expect("work=running"),
            Stop,
            Expect("stopped work=stopped report=stopped notify=succeeded delete.x=create"),
        ],
    ),
    single_workflow(
        "forced-stop",
        BLOCKED,
        &[
            Start,
            Expect("work=running"),
            ForceStop,
            Expect("stopped notify=stopped delete=stopped"),
            Retry,
            Expect("work=running"),
            Stop,
            Expect("stopped create#1 delete=succeeded"),
        ],
    ),
    single_workflow(
        "teardown-after-timeout",
        "timeout: 2s\ntasks: {work: {shell: seconds=600 ./act}, clean: {shell: ./act, needs: work, run_on: always}}",
        &[Start, Expect("failed work=stopped clean=succeeded")],
    ),
    single_workflow(
        "teardown-without-setup",
        "tasks: {check: {shell: fails=1 ./act}, create: {shell: ./act, needs: check}, delete: {shell: ./act, teardown_for: create}}",
        &[
            Start,
            Expect("failed create=upstream_failed delete=skipped"),
            Retry,
            Expect("succeeded create#1 delete#1"),
        ],
    ),
    single_workflow(
        "retry-repeats-setup",
        FLAKY,
        &[
            Start,
            Expect("failed alarm=succeeded report#1 delete#1"),
            Retry,
            Expect("succeeded create#2 load#1 query#2 alarm=skipped report#2 delete#2 other#1"),
        ],
    ),
    single_workflow(
        "failed-teardown",
        "tasks: {create: {shell: ./act}, delete: {shell: fails=1 ./act, teardown_for: create}}",
        &[Start, Expect("failed delete=failed"), Retry, Expect("succeeded create#1 delete#2")],
    ),
    single_workflow(
        "partial-teardown",
        FLAKY,
        &[StartFrom("report"), Expect("succeeded create#1 load=skipped report#1 delete#1 other=skipped")],
    ),
];

pub(super) const STORE_SCENARIOS: &[Scenario] = &[
    single_workflow(
        "teardown-after-replace",
        GATED,
        &[Start, Expect("ask=waiting"), Start, Expect("running"), SwitchRun, Expect("stopped clean=succeeded")],
    ),
    two_workflows(
        "teardown-after-parent-stop",
        "tasks: {sub: {workflow: $other}, w: {wait_for: {workflow: $other, task: clean, window: {from: 2020-01-01, to: 2199-01-01}}, run_on: always},
  ready: {wait_for: {workflow: $other, task: create, window: {from: 2020-01-01, to: 2199-01-01}}}}",
        "tasks: {create: {shell: ./act}, ask: {approval: go, needs: create}, clean: {shell: ./act, teardown_for: create}}",
        &[Start, Expect("ready=succeeded sub=running"), Stop, Expect("stopped sub=stopped w=succeeded")],
    ),
];
