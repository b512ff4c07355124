//! User commands on a run: pause, resume, stop, retry, mark-success and approvals.

use spyhop_state_machine::{
    RunState,
    command::{Command, apply_command},
};
use spyhop_state_machine_harness::*;

const FLAKY: &str = "tasks:
  a: {shell: ok}
  b: {shell: fails=1, needs: a}
  c: {shell: ok, needs: b, env: {X: '{{ tasks.a.outputs.x }}'}}";

#[test]
fn every_command_from_every_state_makes_the_expected_transition_and_is_idempotent() {
    let yaml = "tasks: {a: {shell: fails=1}, ask: {approval: go}}";
    let workflow = compile_version("bench", yaml).workflow;
    // No decision follows a command here, so that transitional states such as `pausing` are observable.
    let apply_to = |run: &spyhop_state_machine::Run, command: Command| {
        apply_command(&workflow, run, &command, parse_time("2027-01-03 00:00"))
    };
    let build_run = |commands: &[Command]| {
        let mut harness = run_until_idle(yaml);
        for command in commands {
            harness.apply_command(command).unwrap();
        }
        harness.run
    };
    let (running, paused) = (build_run(&[]), build_run(&[Command::Pause]));
    let commands = [
        Command::Pause,
        Command::Resume,
        stop_command(),
        retry_command(&[]),
        mark_success_command(&["a"]),
        approval_command(&["ask"], true),
        approval_command(&["ask"], false),
    ];
    // Each row has a run's state, then its state after each of `commands`. `-` is no change, and `!` is a rejected command.
    let table = [
        (
            apply_to(&paused, Command::Resume).unwrap().run,
            "waiting: pausing - stopping waiting waiting waiting waiting",
        ),
        (running.clone(), "running: pausing - stopping running running running running"),
        (
            apply_to(&running, Command::Pause).unwrap().run,
            "pausing: - waiting stopping pausing pausing pausing pausing",
        ),
        (paused, "paused: - waiting stopping paused paused paused paused"),
        (apply_to(&running, stop_command()).unwrap().run, "stopping: ! ! - ! ! stopping stopping"),
        (build_run(&[stop_command()]), "stopped: ! ! - waiting waiting ! !"),
        (build_run(&[approval_command(&[], false)]), "failed: ! ! - waiting waiting ! -"),
        (build_run(&[mark_success_command(&[]), approval_command(&[], true)]), "succeeded: ! ! - - - - !"),
    ];
    for (run, expected) in table {
        let results = commands.iter().map(|command| match apply_to(&run, command.clone()) {
            Err(_) => "!",
            Ok(once) if !once.has_changed => "-",
            Ok(once) => {
                let twice = apply_to(&once.run, command.clone()).unwrap();
                assert!(
                    !twice.has_changed && twice.affected_tasks.is_empty(),
                    "{command:?} twice from {}",
                    run.state()
                );
                once.run.state().as_str()
            }
        });
        assert_eq!(format!("{}: {}", run.state(), results.collect::<Vec<_>>().join(" ")), expected);
    }
}

// dolphinscheduler#9595, #13320
#[test]
fn outputs_survive_a_retry_and_are_fresh_when_their_task_runs_again() {
    let mut harness = run_until_idle(
        "tasks:
          a: {shell: ok, env: {X: '{{ run.attempt }}'}}
          b: {shell: fails=1, needs: a, env: {X: '{{ tasks.a.outputs.x }}'}}",
    );
    assert_eq!(harness.apply_command(&retry_command(&[])).unwrap(), ["b"]);
    harness.execute_all();
    assert_eq!(harness.get_output("b"), "1");
    assert_eq!(harness.apply_command(&retry_downstream_command("a")).unwrap(), ["a", "b"]);
    assert_eq!(harness.execute_all(), "succeeded: a=succeeded#2 b=succeeded#3");
    assert_eq!(harness.get_output("b"), "2");
}

#[test]
fn retrying_one_task_does_not_rerun_its_succeeded_downstream_tasks() {
    let mut harness = run_until_idle(FLAKY);
    assert_rejected!(
        harness.apply_command(&retry_command(&["c"])),
        Conflict,
        @"
        task `c` did not run because `b` failed
        retry `b`, or mark it a success
        "
    );
    assert_eq!(
        harness.apply_command(&retry_command(&["bb"])).unwrap_err().remedy.unwrap(),
        "did you mean `b`?"
    );
    assert_eq!(harness.apply_command(&retry_command(&["b"])).unwrap(), ["b", "c"]);
    assert_rejected!(
        harness.apply_command(&retry_command(&["a"])),
        Conflict,
        @"
        task `b`, which comes after it, is running
        let the run end, or stop it, and then retry
        "
    );
    harness.execute_all();
    assert_eq!(harness.apply_command(&retry_command(&["a"])).unwrap(), ["a"]);
    assert_eq!(harness.execute_all(), "succeeded: a=succeeded#2 b=succeeded#2 c=succeeded");
}

#[test]
fn a_retry_gives_a_task_all_its_retries_again() {
    let mut harness = run_until_idle("tasks: {a: {shell: fails=3, retry: 1}}");
    assert_eq!(harness.summarize(), "failed: a=failed#2");
    harness.apply_command(&retry_command(&[])).unwrap();
    assert_eq!(harness.execute_all(), "succeeded: a=succeeded#4");
}

#[test]
fn a_retried_task_waits_for_a_retried_ancestor_even_past_one_that_succeeded() {
    let mut harness = run_until_idle(
        "tasks:
          a: {shell: fails=1}
          tidy: {shell: ok, needs: a, run_on: done}
          kept: {shell: ok, needs: tidy}
          c: {shell: ok, needs: kept, env: {X: '{{ tasks.a.outputs.x }}'}}",
    );
    assert_eq!(harness.summarize(), "failed: a=failed tidy=succeeded kept=succeeded c=failed");
    harness.apply_command(&retry_command(&[])).unwrap();
    assert_eq!(harness.execute_all(), "succeeded: a=succeeded#2 tidy=succeeded#2 kept=succeeded c=succeeded");
}

#[test]
fn a_changed_for_each_list_replaces_the_copies() {
    let mut harness = run_until_idle(
        "tasks:
          list: {shell: ok, env: {X: '{{ 4 - run.attempt }}'}}
          a: {shell: fails=1 item=1, needs: list, for_each: range(tasks.list.outputs.x | int)}",
    );
    harness.apply_command(&retry_downstream_command("list")).unwrap();
    assert_eq!(
        harness.execute_all(),
        "succeeded: list=succeeded#2 a=succeeded a[0]=succeeded#2 a[1]=succeeded#2"
    );
}

#[test]
fn marking_a_success_unblocks_downstream_tasks() {
    let mut harness = run_until_idle(FLAKY);
    assert_eq!(harness.apply_command(&mark_success_command(&[])).unwrap(), ["b", "c"]);
    assert_eq!(harness.execute_all(), "succeeded: a=succeeded b=succeeded c=succeeded");
    assert_eq!(harness.explain(Some("b")), "Task `b` was marked successful by a user.");

    let mut harness =
        run_until_idle("tasks: {a: {shell: fails=1 item=1, for_each: [x, y]}, up: {wait_for: other}}");
    harness.apply_command(&mark_success_command(&["a[1]", "up"])).unwrap();
    assert_eq!(harness.summarize(), "succeeded: a=succeeded a[0]=succeeded a[1]=succeeded up=succeeded");

    let mut harness = StateMachineHarness::start(FLAKY);
    assert_rejected!(
        harness.apply_command(&mark_success_command(&["a"])),
        Conflict,
        @"
        task `a` is running
        let it end, or stop the run first
        "
    );
    assert_rejected!(
        harness.apply_command(&mark_success_command(&["b"])),
        Conflict,
        @"task `b` still waits for its upstream tasks"
    );
}

#[test]
fn an_approval_outputs_its_approver_and_comment_and_fails_on_rejection_or_timeout() {
    let yaml = "tasks:
      ask: {approval: go, timeout: 1h}
      a: {shell: ok, needs: ask, env: {X: '{{ tasks.ask.outputs.by }}: {{ tasks.ask.outputs.comment }}'}}";
    let mut harness = StateMachineHarness::start(yaml);
    harness.advance_to_deadline();
    assert_eq!(harness.explain(None), "The run failed. Task `ask` had no answer within 1h.");
    assert_rejected!(
        harness.apply_command(&approval_command(&[], true)),
        Conflict,
        @"no task of run wjzpf5ccsk1e9k6n waits for approval"
    );
    harness.apply_command(&retry_command(&[])).unwrap();
    harness.apply_command(&approval_command(&[], false)).unwrap();
    assert_contains(harness.explain(None), "Task `ask` was rejected by tester: seen");
    harness.apply_command(&retry_command(&[])).unwrap();
    harness.apply_command(&approval_command(&[], true)).unwrap();
    harness.execute_all();
    assert_eq!((harness.run.state(), harness.get_output("a")), (RunState::Succeeded, "tester: seen".into()));

    let mut harness = StateMachineHarness::start("tasks: {one: {approval: go}, other: {approval: go}}");
    assert_rejected!(
        harness.apply_command(&approval_command(&[], true)),
        Invalid,
        @"
        2 tasks wait for approval
        name one of `one`, `other`
        "
    );
}

#[test]
fn a_retry_on_the_latest_version_follows_added_removed_and_changed_tasks() {
    let task_c_prefix = "c: {shell: ok, env: {X: '{{ tasks.a.outputs.x }}'}";
    for (tasks, expected_states) in [
        (
            format!("a: {{shell: fails=9}}, b: {{shell: ok, needs: a}}, {task_c_prefix}, needs: b}}"),
            "a=succeeded b=succeeded#2 c=succeeded",
        ),
        (format!("a: {{shell: ok}}, {task_c_prefix}, needs: a}}"), "a=succeeded c=succeeded"),
        (
            format!(
                "a: {{shell: ok}}, b: {{shell: ok, needs: a, disabled: true}}, {task_c_prefix}, needs: b}}"
            ),
            "a=succeeded b=skipped c=succeeded",
        ),
        (
            format!(
                "a: {{shell: ok}}, b: {{shell: fails=9, needs: a, allow_failure: true}}, {task_c_prefix}, needs: b}}"
            ),
            "a=succeeded b=failed c=succeeded",
        ),
        (
            format!(
                "new: {{shell: ok}}, a: {{shell: ok, worker: other}}, {task_c_prefix}, needs: [a, new]}}"
            ),
            "new=succeeded a=succeeded c=succeeded",
        ),
        (
            format!("a: {{shell: ok}}, b: {{shell: ok, for_each: [1]}}, {task_c_prefix}, needs: [a, b]}}"),
            "a=succeeded b=succeeded b[0]=succeeded c=succeeded",
        ),
    ] {
        let mut harness = run_until_idle(FLAKY);
        harness.apply_command(&retry_latest_command(&format!("tasks: {{{tasks}}}"))).unwrap();
        assert_eq!(harness.execute_all(), format!("succeeded: {expected_states}"));
        assert_eq!((harness.get_output("c"), harness.run.summary.version_number), ("a".into(), Some(2)));
    }
}

#[test]
fn a_run_whose_unfinished_tasks_are_gone_from_the_latest_version_succeeds() {
    let mut stopped = StateMachineHarness::start(FLAKY);
    stopped.execute_task("a");
    assert_rejected!(
        stopped.apply_command(&retry_latest_command(SINGLE_TASK_WORKFLOW)),
        Conflict,
        @"
        run wjzpf5ccsk1e9k6n is running, and only an ended run can move to another version
        stop it first, or retry with `--same-version`
        "
    );
    stopped.apply_command(&stop_command()).unwrap();
    let bad_output =
        run_until_idle(&format!("outputs: {{y: '{{{{ tasks.a.outputs.y }}}}'}}\n{SINGLE_TASK_WORKFLOW}"));
    assert_contains(bad_output.explain(None), "The run failed: its output `y` could not be evaluated");
    for mut harness in [stopped, bad_output, run_until_idle(FLAKY)] {
        assert_rejected!(
            harness.apply_command(&retry_latest_command(&format!(
                "params: {{key: null}}\n{SINGLE_TASK_WORKFLOW}"
            ))),
            Conflict,
            @"the run's parameters are invalid for the latest version: parameter `key` is required, and was given no value"
        );
        harness.apply_command(&retry_latest_command(SINGLE_TASK_WORKFLOW)).unwrap();
        assert_eq!(harness.summarize(), "succeeded: a=succeeded");
    }
}

#[test]
fn a_corrected_switch_chooses_again_but_a_run_that_succeeded_is_unchanged() {
    let build_yaml = |condition| {
        format!(
            "tasks: {{s: {{switch: [{{when: '{condition}', then: a}}, {{then: b}}]}}, a: {{shell: ok}}, b: {{shell: fails=9}}}}"
        )
    };
    let mut harness = run_until_idle(&build_yaml("1 > 2"));
    harness.apply_command(&retry_latest_command(&build_yaml("2 > 1"))).unwrap();
    assert_eq!(harness.execute_all(), "succeeded: s=succeeded#2 a=succeeded b=skipped");
    assert_eq!(harness.apply_command(&retry_latest_command(&build_yaml("1 > 3"))).unwrap(), [""; 0]);
}

#[test]
fn a_task_whose_dispatches_keep_being_cancelled_fails() {
    let (mut harness, mut pause_count) = (StateMachineHarness::start(SINGLE_TASK_WORKFLOW), 0);
    while !harness.run.state().is_terminal() {
        assert!(pause_count <= 1_000);
        pause_count += 1;
        harness.apply_command(&Command::Pause).unwrap();
        let _ = harness.apply_command(&Command::Resume);
    }
    assert_eq!((pause_count, harness.summarize().as_str()), (1_001, "failed: a=failed"));
}
