//! Input exactly at a documented limit. The end-to-end suite's `limits.rs` tests input that exceeds one.

use crate::{compile_invalid, compile_valid};
use spyhop_workflow_model::limits;

#[test]
fn the_longest_chain_compiles_with_reads_of_distant_ancestors() {
    let format_task =
        |n: usize| format!("  t{}: {{shell: x, needs: t{n}, when: tasks.t{}.state}}\n", n + 1, n / 2);
    let reversed: String = (0..limits::TASKS - 1).rev().map(format_task).collect();
    let workflow = compile_valid(&format!("tasks:\n{reversed}  t0: {{shell: x}}"));
    assert_eq!((workflow.tasks.len(), workflow.find_task_index("t12345")), (limits::TASKS, Some(12_345)));
}

#[test]
fn diagnostics_are_truncated_after_100() {
    let diagnostics = compile_invalid(&format!(
        "tasks:\n{}",
        (0..300).map(|n| format!(" t{n}: {{shel: x}}\n")).collect::<String>()
    ));
    assert_eq!(
        (diagnostics.len(), diagnostics[100].cause.as_str()),
        (101, "there are more errors than these 100")
    );
}
