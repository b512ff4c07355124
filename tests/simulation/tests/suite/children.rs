//! `workflow` tasks and `after` triggers.

use crate::harness::*;
use serde_json::json;
use spyhop_state_machine::{SelectionMode, command::Command};
use spyhop_workflow_model::limits;

const ECHO: &str = "params: {x: null}
outputs: {x: '{{ tasks.a.outputs.x }}'}
tasks: {a: {shell: seconds=3, env: {X: '{{ params.x }}'}}}";

// dolphinscheduler#16879
#[test]
fn parallel_children_have_their_own_parameters_and_outputs() {
    run_simulation(NOON, async |sim| {
        sim.apply("child", ECHO).await;
        let build_branch = |n| {
            let params = format!("{{x: '{{{{ tasks.e{n}.outputs.x }}}}'}}");
            format!(
                "  e{n}: {{shell: ok}}\n  c{n}: {{needs: e{n}, workflow: {{name: child, params: {params}}}}}\n"
            )
        };
        let copies = "  all: {for_each: range(12), workflow: {name: child, params: {x: '{{ item }}'}}}";
        sim.apply("parent", &format!("tasks:\n{}{copies}", (0..12).map(build_branch).collect::<String>()))
            .await;
        let run = sim.start_run("parent").await;
        assert_contains(sim.wait_for_final_summary(&run).await, "succeeded:");
        for n in 0..12 {
            assert_eq!(sim.get_output(&run, &format!("c{n}")).await, format!("e{n}"));
        }
        assert_eq!(
            sim.get_output(&run, "all").await,
            json!((0..12).map(|n| n.to_string()).collect::<Vec<_>>())
        );
    });
}

async fn start_nested_workflows(sim: &Harness) -> spyhop_primitives::RunId {
    sim.apply("grandchild", "tasks: {a: {shell: seconds=40}, b: {shell: ok, needs: a}}").await;
    sim.apply("child", "tasks: {sub: {workflow: grandchild}}").await;
    sim.apply("parent", "tasks: {sub: {workflow: child}}").await;
    let run = sim.start_run("parent").await;
    advance_time(10).await;
    run
}

#[test]
fn pause_and_resume_reach_a_grandchild() {
    run_simulation(NOON, async |sim| {
        let run = start_nested_workflows(&sim).await;
        assert_contains(sim.explain_run(&run).await, "of `child`, which is running");
        sim.send_command(&run, Command::Pause).await;
        assert_eq!(sim.summary_after_delay(&run).await, "pausing: sub=running");
        advance_time(30).await;
        assert_eq!(
            (sim.summarize(&run).await.as_str(), sim.format_executions().as_str()),
            ("paused: sub=running", "grandchild/a@06")
        );
        sim.send_command(&run, Command::Resume).await;
        assert_eq!(sim.summary_after_delay(&run).await, "succeeded: sub=succeeded");
    });
}

#[test]
fn a_stop_reaches_a_grandchild_even_through_a_pause_and_a_retry_resumes_it() {
    for is_paused in [false, true] {
        run_simulation(NOON, async |sim| {
            let run = start_nested_workflows(&sim).await;
            if is_paused {
                sim.send_command(&run, Command::Pause).await;
                advance_time(50).await;
            }
            sim.stop_run(&run).await;
            assert_eq!(sim.summary_after_delay(&run).await, "stopped: sub=stopped");
            assert_eq!(sim.format_history("grandchild", "").await, "=stopped");
            sim.send_command(&run, retry_command(&[])).await;
            assert_eq!(sim.wait_for_final_summary(&run).await, "succeeded: sub=succeeded#2");
            assert_eq!(sim.format_history("grandchild", "").await, "=succeeded");
        });
    }
}

#[test]
fn an_unsuccessful_child_fails_the_task_and_why_reports_the_cause() {
    for (child, task, cause) in [
        (
            "tasks: {a: {shell: fails=2}}",
            "workflow: child, retry: 1",
            "ended as failed: task `a` exited with status 1",
        ),
        ("tasks: {a: {shell: seconds=9999}}", "workflow: child, timeout: 1m", "passed its timeout of 1m"),
        (SINGLE_TASK_WORKFLOW, "workflow: absent", "no such workflow has been applied"),
        (ECHO, "workflow: child", "parameter `x` is required"),
    ] {
        run_simulation(NOON, async |sim| {
            sim.apply("child", child).await;
            sim.apply("parent", &format!("tasks: {{sub: {{{task}}}}}")).await;
            let run = sim.start_run("parent").await;
            assert_contains(sim.wait_for_final_summary(&run).await, "failed: sub=failed");
            assert_contains(sim.explain_run(&run).await, cause);
            assert!(sim.list_runs("child").await.iter().all(|child| child.state.is_terminal()));
        });
    }
}

#[test]
fn a_child_that_a_person_stops_fails_its_parent() {
    run_simulation(NOON, async |sim| {
        let run = start_nested_workflows(&sim).await;
        sim.stop_run(&sim.list_runs("child").await[0].id).await;
        assert_eq!(sim.wait_for_final_summary(&run).await, "failed: sub=failed");
        assert_contains(sim.explain_run(&run).await, "ended as stopped: the tester stopped it");
    });
}

#[test]
fn a_child_that_was_retried_by_itself_gives_its_outputs_to_the_marked_task() {
    run_simulation(NOON, async |sim| {
        sim.apply("child", &ECHO.replace("seconds=3", "fails=1")).await;
        sim.apply("parent", "tasks: {sub: {workflow: {name: child, params: {x: given}}}}").await;
        let run = sim.start_run("parent").await;
        sim.wait_for_final_summary(&run).await;
        let child = sim.list_runs("child").await[0].id.clone();
        sim.send_command(&child, retry_command(&[])).await;
        sim.wait_for_final_summary(&child).await;
        sim.send_command(&run, mark_success_command(&[])).await;
        assert_eq!(sim.wait_for_final_summary(&run).await, "succeeded: sub=succeeded");
        assert_eq!(sim.get_output(&run, "sub").await, "given");
    });
}

/// `apply` rejects these cycles, but two concurrent applies could still create one.
#[test]
fn a_cycle_that_reaches_the_store_is_bounded() {
    for yaml in ["tasks: {sub: {workflow: OTHER}}", "triggers: [{after: OTHER}]\ntasks: {a: {shell: ok}}"] {
        run_simulation(NOON, async |sim| {
            sim.apply("ping", &yaml.replace("OTHER", "pong")).await;
            sim.apply("pong", &yaml.replace("OTHER", "ping")).await;
            sim.start_run("ping").await;
            advance_time(600).await;
            let runs = [sim.list_runs("ping").await, sim.list_runs("pong").await].concat();
            assert!(
                runs.len() <= limits::CHAIN_DEPTH as usize + 2
                    && runs.iter().all(|run| run.state.is_terminal())
            );
            let mut reasons = runs.iter().filter_map(|run| run.reason.as_ref());
            assert!(reasons.any(|reason| reason.contains("have started one another in a row")));
        });
    }
}

#[test]
fn after_fires_once_on_a_whole_success_with_its_time_and_outputs() {
    run_simulation(NOON, async |sim| {
        let up = "outputs: {x: '{{ tasks.a.outputs.x }}'}\ntasks: {a: {shell: fails=1}, b: {shell: ok}}";
        sim.apply("up", up).await;
        sim.apply(
            "next",
            &format!("triggers: [{{after: up, params: {{x: '{{{{ event.outputs.x }}}}'}}}}]\n{ECHO}"),
        )
        .await;
        sim.start_run_with("up", |start| start.is_dry = true).await;
        sim.start_run_with("up", |start| start.selection = select_tasks(&["b"], SelectionMode::Only)).await;
        let run = sim.start_run_at("up", "2027-01-03 04:00").await;
        advance_time(20).await;
        assert_eq!(sim.format_history("up", "").await, "=failed =succeeded =succeeded");
        assert_eq!(sim.format_history("next", "").await, "");
        for command in [retry_command(&[]), retry_command(&["b"])] {
            sim.send_command(&run, command).await;
            advance_time(20).await;
            assert_eq!(sim.format_history("next", "%d %R").await, "03 04:00=succeeded");
        }
        assert_eq!(sim.get_output(&sim.list_runs("next").await[0].id, "a").await, "a");
    });
}

#[test]
fn the_child_of_a_dry_run_is_dry() {
    run_simulation(NOON, async |sim| {
        sim.apply("child", SINGLE_TASK_WORKFLOW).await;
        sim.apply("parent", "tasks: {sub: {workflow: child}}").await;
        assert_eq!(
            sim.wait_for_final_summary(&sim.start_run_with("parent", |start| start.is_dry = true).await)
                .await,
            "succeeded: sub=succeeded"
        );
        assert_eq!((sim.list_runs("child").await[0].is_dry, sim.format_executions().as_str()), (true, ""));
    });
}

const CHARGE_AND_SHIP: &str =
    "params: {x: ''}\ntasks: {charge: {shell: ok}, ship: {shell: fails=1, needs: charge}}";

#[test]
fn a_parents_retry_takes_the_result_of_a_child_that_a_person_has_retried() {
    run_simulation(NOON, async |sim| {
        sim.apply("child", CHARGE_AND_SHIP).await;
        sim.apply("parent", "tasks: {sub: {workflow: child}}").await;
        let parent = sim.start_run("parent").await;
        sim.wait_for_final_summary(&parent).await;
        let child = sim.list_runs("child").await.remove(0).id;
        sim.send_command(&child, retry_command(&[])).await;
        sim.wait_for_final_summary(&child).await;
        sim.send_command(&parent, retry_command(&[])).await;
        assert_eq!(sim.wait_for_final_summary(&parent).await, "succeeded: sub=succeeded#2");
        assert_eq!(sim.format_executions(), "child/charge@06 child/ship@06 child/ship@06");
    });
}

#[test]
fn only_a_persons_retry_moves_the_child_to_its_current_version() {
    run_simulation(NOON, async |sim| {
        sim.apply("child", &CHARGE_AND_SHIP.replace("fails=1", "fails=9")).await;
        sim.apply("parent", "tasks: {sub: {workflow: child, retry: {times: 1, delay: 1m}}}").await;
        let parent = sim.start_run("parent").await;
        advance_time(20).await;
        sim.apply("child", CHARGE_AND_SHIP).await;
        assert_eq!(sim.wait_for_final_summary(&parent).await, "failed: sub=failed#2");
        let same_version =
            Command::Retry { tasks: Vec::new(), downstream: false, move_to: None, moves_children: false };
        sim.send_command(&parent, same_version).await;
        assert_eq!(sim.wait_for_final_summary(&parent).await, "failed: sub=failed#4");
        sim.send_command(&parent, retry_command(&[])).await;
        assert_eq!(sim.wait_for_final_summary(&parent).await, "succeeded: sub=succeeded#5");
        assert_eq!(sim.format_executions().matches("charge").count(), 1);
    });
}

#[test]
fn a_child_is_not_resumed_with_other_parameters() {
    run_simulation(NOON, async |sim| {
        sim.apply("child", CHARGE_AND_SHIP).await;
        sim.apply(
            "parent",
            "tasks: {sub: {workflow: {name: child, params: {x: 'v{{ run.attempt }}'}}, retry: 1}}",
        )
        .await;
        sim.wait_for_final_summary(&sim.start_run("parent").await).await;
        assert_eq!(sim.format_history("child", "").await, "=failed =failed");
    });
}
