//! Large runs, on a store that enforces DynamoDB's limits on items and transactions.

use crate::harness::*;
use spyhop_control_store::keys;
use spyhop_state_machine::{RunState, TaskState, report::DetailLevel};
use spyhop_table::attr;

fn build_mapped_workflow(copy_count: usize) -> String {
    format!(
        "tasks:
          load: {{shell: ok, for_each: range({copy_count}), env: {{X: '{{{{ item }}}}'}}}}
          sum: {{shell: ok, needs: load, env: {{X: \"{{{{ tasks.load.outputs.x | map('int') | sum }}}}\"}}}}"
    )
}

/// Layers of a hundred tasks, each of which needs two of the layer before.
fn build_layered_workflow(task_count: usize) -> String {
    let needs = |task: usize| match task.checked_sub(100) {
        Some(upstream_index) => {
            format!("t{upstream_index}, t{}", upstream_index / 100 * 100 + (upstream_index + 37) % 100)
        }
        None => String::new(),
    };
    let task = |task| format!("  t{task}: {{shell: ok, needs: [{}]}}\n", needs(task));
    format!("tasks:\n{}", (0..task_count).map(task).collect::<String>())
}

/// Asserts that every task runs once, and that the run's item never exceeds `max_item_bytes`.
fn assert_run_succeeds(yaml: &str, command_count: usize, max_item_bytes: usize) {
    run_simulation(NOON, async |sim| {
        sim.apply("job", yaml).await;
        let (id, mut peak_item_bytes) = (sim.start_run("job").await, 0);
        while !sim.get_run(&id).await.state().is_terminal() {
            let item = sim.store.table.get(&keys::build_run_key(&id)).await.unwrap().unwrap();
            peak_item_bytes =
                peak_item_bytes.max(spyhop_table::Attributes::get_bytes(&item, attr::BODY).unwrap().len());
            assert!(sim.now() < parse_time("2027-01-06 13:00"), "{}", sim.explain_run(&id).await);
            advance_time(1).await;
        }
        let run = sim.get_run(&id).await;
        assert_eq!((run.state(), sim.lock_state().executions.len()), (RunState::Succeeded, command_count));
        assert!(
            sim.list_tasks(&run, DetailLevel::States)
                .await
                .iter()
                .all(|task| task.state == TaskState::Succeeded)
        );
        let last = sim.lock_state().executions.last().unwrap().message.clone();
        if last.instance.task == "sum" {
            assert_eq!(last.job.env["X"], (0..command_count - 1).sum::<usize>().to_string());
        }
        println!(
            "the run's item took at most {peak_item_bytes} bytes; requests: {:?}",
            sim.get_request_counts()
        );
        assert!(
            (1..=max_item_bytes).contains(&peak_item_bytes),
            "the run's item took {peak_item_bytes} bytes"
        );
    });
}

#[test]
fn two_hundred_copies_finish() {
    assert_run_succeeds(&build_mapped_workflow(200), 201, 2048);
}

#[test]
fn a_graph_of_two_hundred_tasks_finishes() {
    assert_run_succeeds(&build_layered_workflow(200), 200, 2048);
}

#[test]
#[ignore = "slow: cargo test --release -p spyhop-simulation ten_thousand -- --ignored"]
fn ten_thousand_copies_finish() {
    assert_run_succeeds(&build_mapped_workflow(10_000), 10_001, 2048);
}

#[test]
#[ignore = "slow: cargo test --release -p spyhop-simulation ten_thousand -- --ignored"]
fn a_graph_of_ten_thousand_tasks_finishes() {
    assert_run_succeeds(&build_layered_workflow(10_000), 10_000, 4096);
}
