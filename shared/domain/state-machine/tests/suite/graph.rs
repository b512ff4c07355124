//! Branches, failure handling, `for_each` copies, and partial and dry runs.

use serde_json::json;
use spyhop_state_machine::{RunState, SelectionMode};
use spyhop_state_machine_harness::{
    flow::{Features, Flow, format_node_name},
    *,
};

/// Completes the pending messages in every possible order, and calls `check` on each final state.
fn for_each_completion_order(harness: &StateMachineHarness, check: &mut impl FnMut(&StateMachineHarness)) {
    if harness.pending_messages.is_empty() {
        let mut later = harness.clone();
        return if later.advance_to_deadline() {
            for_each_completion_order(&later, check)
        } else {
            check(harness)
        };
    }
    for index in 0..harness.pending_messages.len() {
        let mut next = harness.clone();
        next.execute(index);
        for_each_completion_order(&next, check);
    }
}

fn assert_matches_reference(flow: &Flow, harness: &StateMachineHarness) {
    let tasks = harness.list_tasks();
    let state =
        |node| tasks.iter().find(|task| task.instance.task == format_node_name(node)).unwrap().state.as_str();
    let states: Vec<&str> = (0..flow.nodes.len()).map(state).collect();
    let expected_states: Vec<&str> =
        reference::evaluate(flow).into_iter().map(|expected| expected.as_str()).collect();
    let expected = if reference::run_succeeds(flow) { RunState::Succeeded } else { RunState::Failed };
    assert_eq!((harness.run.state(), states), (expected, expected_states), "{}", flow.to_yaml());
}

#[test]
fn every_order_of_completion_matches_the_reference() {
    let mut order_count = 0;
    for seed in 0..400 {
        let flow = Flow::random(&mut fastrand::Rng::with_seed(seed), 6, Features::default());
        // The number of orders is factorial in the attempt count. The next test uses random orders for larger flows.
        let mut harness = StateMachineHarness::start(&flow.to_yaml());
        let start = harness.clone();
        while !harness.run.state().is_terminal() {
            harness.execute_all();
            harness.advance_to_deadline();
        }
        if harness
            .list_tasks()
            .iter()
            .filter(|task| task.copies.is_none())
            .map(|task| task.attempt_count)
            .sum::<u32>()
            <= 6
        {
            for_each_completion_order(&start, &mut |finished_harness| {
                order_count += 1;
                assert_matches_reference(&flow, finished_harness);
            });
        }
    }
    assert!(order_count > 1000, "only {order_count} orders were tried");
}

#[test]
fn larger_graphs_match_the_reference_under_random_commands() {
    use spyhop_state_machine::command::Command::{Pause, Resume};
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let flow = Flow::random(&mut rng, 14, Features { delays: true, ..Features::default() });
        let mut harness = StateMachineHarness::start(&flow.to_yaml());
        while !harness.run.state().is_terminal() {
            match rng.u32(..12) {
                0 => [Pause, Resume].iter().for_each(|command| drop(harness.apply_command(command))),
                1 => {
                    harness
                        .apply_command(&if rng.bool() { stop_command() } else { force_stop_command() })
                        .unwrap();
                    while !harness.run.state().is_terminal() {
                        harness.execute_all();
                        harness.advance_to_deadline();
                    }
                    harness.apply_command(&retry_command(&[])).unwrap();
                }
                _ if harness.pending_messages.is_empty() => {
                    assert!(
                        harness.advance_to_deadline(),
                        "stuck: {}\n{}",
                        harness.summarize(),
                        flow.to_yaml()
                    )
                }
                _ => harness.execute(rng.usize(..harness.pending_messages.len())),
            }
        }
        assert_matches_reference(&flow, &harness);
    }
}

// dolphinscheduler#17048
#[test]
fn a_join_that_is_also_a_switch_target_runs_after_the_chosen_branch() {
    let yaml = "tasks:
      s: {switch: [{when: 'true', then: a}, {then: b}]}
      a: {shell: ok}
      b: {shell: ok, needs: a}
      c: {shell: ok, needs: b}";
    assert_eq!(
        run_until_idle(yaml).summarize(),
        "succeeded: s=succeeded a=succeeded b=succeeded c=succeeded"
    );
}

// dolphinscheduler#16108, airflow#7885
#[test]
fn a_join_after_a_branch_runs_once_whichever_was_chosen() {
    for (condition, branches) in [(true, "a=succeeded b=skipped"), (false, "a=skipped b=succeeded")] {
        let yaml = format!(
            "tasks:
              s: {{switch: [{{when: '{condition}', then: a}}, {{then: b}}]}}
              a: {{shell: ok}}
              b: {{shell: ok}}
              j: {{shell: ok, needs: [a, b]}}"
        );
        assert_eq!(
            run_until_idle(&yaml).summarize(),
            format!("succeeded: s=succeeded {branches} j=succeeded")
        );
    }
}

// dolphinscheduler#15756
#[test]
fn a_switch_that_matches_nothing_fails_the_run_with_a_reason() {
    let harness = run_until_idle(
        "params: {n: 1}\ntasks: {s: {switch: [{when: params.n > 5, then: a}]}, a: {shell: ok}}",
    );
    assert_eq!(harness.summarize(), "failed: s=failed a=upstream_failed");
    assert_eq!(
        harness.explain(None),
        "The run failed. Task `s` matched none of its cases and has no default; params.n = 1."
    );
}

#[test]
fn on_failure_decides_whether_other_branches_finish_and_handlers_run_either_way() {
    let tasks = "tasks:
      bad: {shell: fails=1}
      other: {shell: ok}
      later: {shell: ok, needs: other}
      alarm: {shell: ok, needs: bad, run_on: failure}
      tidy: {shell: ok, needs: other, run_on: always}";
    for (mode, others) in
        [("continue", "other=succeeded later=succeeded"), ("stop", "other=stopped later=stopped")]
    {
        let mut harness = StateMachineHarness::start(&format!("on_failure: {mode}\n{tasks}"));
        harness.execute_task("bad");
        assert_eq!(
            harness.execute_all(),
            format!("failed: bad=failed {others} alarm=succeeded tidy=succeeded")
        );
        harness.apply_command(&retry_command(&[])).unwrap();
        assert_contains(harness.execute_all(), "succeeded: bad=succeeded#2 other=succeeded later=succeeded");
    }
}

#[test]
fn on_failure_stop_waits_for_the_last_retry_and_ignores_an_allowed_failure() {
    let yaml = "on_failure: stop
tasks: {a: {shell: fails=1, retry: 1}, b: {shell: fails=1, allow_failure: true}, c: {shell: ok}}";
    assert_eq!(run_until_idle(yaml).summarize(), "succeeded: a=succeeded#2 b=failed c=succeeded");
}

fn build_map_reduce_workflow(list: &str) -> String {
    format!(
        "outputs: {{all: '{{{{ tasks.load.outputs.x }}}}'}}
tasks:
  load: {{shell: ok, for_each: {list}, env: {{X: '{{{{ item }}}}'}}}}
  sum: {{shell: ok, needs: load, env: {{X: \"{{{{ tasks.load.outputs.x | map('int') | sum }}}} of {{{{ tasks.load.outputs.x }}}}\"}}}}"
    )
}

#[test]
fn outputs_are_gathered_in_item_order_whatever_the_order_of_completion() {
    for_each_completion_order(
        &StateMachineHarness::start(&build_map_reduce_workflow("[3, 1, 2]")),
        &mut |harness| {
            assert_eq!(harness.get_output("load"), json!(["3", "1", "2"]));
            assert_eq!(harness.get_output("sum"), r#"6 of ["3","1","2"]"#);
        },
    );
}

#[test]
fn each_output_of_an_empty_list_is_an_empty_list() {
    let harness = run_until_idle(&build_map_reduce_workflow("range(0)"));
    assert_eq!(harness.summarize(), "succeeded: load=succeeded sum=succeeded");
    assert_eq!(harness.get_output("sum"), "0 of []");
    let all_outputs_yaml = "tasks:
      load: {shell: ok, for_each: range(0)}
      show: {shell: ok, needs: load, env: {X: '{{ tasks.load.outputs | tojson }}'}}";
    assert_eq!(run_until_idle(all_outputs_yaml).get_output("show"), "{}");
}

#[test]
fn a_failed_copy_fails_its_task_once_the_others_have_run_and_is_the_only_copy_retried() {
    let mut harness = StateMachineHarness::start(
        "tasks: {a: {shell: fails=1 item=0, for_each: [x, y], max_parallel: 1}, b: {shell: ok, needs: a}}",
    );
    assert_eq!(harness.pending_messages.len(), 1);
    assert_eq!(harness.execute_all(), "failed: a=failed a[0]=failed a[1]=succeeded b=upstream_failed");
    harness.apply_command(&retry_command(&[])).unwrap();
    assert_eq!(harness.execute_all(), "succeeded: a=succeeded a[0]=succeeded#2 a[1]=succeeded b=succeeded");
}

const CHAIN: &str = "tasks:
  a: {shell: ok}
  b: {shell: ok, needs: a}
  c: {shell: ok, needs: b}
  alarm: {shell: ok, needs: b, run_on: failure}";

#[test]
fn a_partial_run_has_the_chosen_tasks_and_ignores_edges_from_outside() {
    for (task, mode, tasks) in [
        ("b", SelectionMode::Only, "a=skipped b=succeeded c=skipped alarm=skipped"),
        ("b", SelectionMode::Downstream, "a=skipped b=succeeded c=succeeded alarm=skipped"),
        ("b", SelectionMode::Upstream, "a=succeeded b=succeeded c=skipped alarm=skipped"),
        ("alarm", SelectionMode::Only, "a=skipped b=skipped c=skipped alarm=succeeded"),
    ] {
        let mut harness =
            StateMachineHarness::start_with(CHAIN, |start| start.selection = select_tasks(&[task], mode));
        assert_eq!(harness.execute_all(), format!("succeeded: {tasks}"));
        assert!(harness.run.summary.is_trial());
    }
}

#[test]
fn chosen_tasks_keep_their_order_across_one_that_is_left_out() {
    let yaml = CHAIN.replace("a: {shell: ok}", "a: {shell: fails=1}");
    let mut harness = StateMachineHarness::start_with(&yaml, |start| {
        start.selection = select_tasks(&["a", "c"], SelectionMode::Only)
    });
    assert_eq!(harness.execute_all(), "failed: a=failed b=skipped c=upstream_failed alarm=skipped");
    harness.apply_command(&retry_command(&[])).unwrap();
    assert_eq!(harness.execute_all(), "succeeded: a=succeeded#2 b=skipped c=succeeded alarm=skipped");
}

#[test]
fn a_dry_run_sends_nothing_and_waits_for_nothing() {
    let yaml = "outputs: {x: '{{ tasks.a.outputs.x }}'}
tasks:
  a: {shell: fails=1, delay: 1h, pool: db}
  ask: {approval: go, needs: a}
  up: {wait_for: other}
  s: {switch: [{when: 1 > 2, then: big}, {then: small}], needs: ask}
  big: {shell: ok}
  small: {shell: ok, when: tasks.a.outputs.x == 'a'}";
    let harness = StateMachineHarness::start_with(yaml, |start| start.is_dry = true);
    assert_eq!(
        harness.summarize(),
        "succeeded: a=succeeded ask=succeeded up=succeeded s=succeeded big=skipped small=unevaluated"
    );
    assert!(harness.pending_messages.is_empty());
}
