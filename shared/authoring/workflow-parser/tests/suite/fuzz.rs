//! Mutated files never cause a panic, and every accepted workflow satisfies the model's invariants.

use spyhop_fuzz_support::fuzz;
use spyhop_workflow_model::{Action, Workflow};
use spyhop_workflow_parser::{Diagnostics, Overrides, compile_source};

fn assert_invariants(workflow: &Workflow) {
    for (index, task) in workflow.tasks.iter().enumerate() {
        assert!(task.needs.is_sorted_by(|a, b| a < b) && task.needs.iter().all(|need| *need < index));
        if let Action::Switch(cases) = &task.action {
            assert!(
                cases
                    .iter()
                    .flat_map(|case| &case.then)
                    .all(|target| workflow.tasks[*target].needs.contains(&index))
            );
        }
    }
    assert_eq!(&serde_json::from_value::<Workflow>(serde_json::json!(workflow)).unwrap(), workflow);
}

fn assert_valid_diagnostics(diagnostics: &Diagnostics) {
    assert!(!diagnostics.0.is_empty() && diagnostics.0.iter().all(|diagnostic| diagnostic.line > 0));
    assert!(!diagnostics.render(false).contains('\u{1b}'));
}

#[test]
fn mutated_files_compile_or_give_diagnostics() {
    let corpus: Vec<String> =
        crate::published::list_documented_workflows().into_iter().map(|(_, block)| block).collect();
    let accepted_ratio = fuzz(&corpus, 3_000, |source| {
        compile_source(source, "w.yaml", &Overrides::new())
            .inspect(assert_invariants)
            .inspect_err(assert_valid_diagnostics)
            .is_ok()
    });
    assert!(accepted_ratio < 0.5, "{accepted_ratio} of them were accepted");
}

#[test]
fn mutated_parameter_files_apply_or_give_diagnostics() {
    let corpus = [
        "region: us\nlimit: 50\ntags: [a, 0123]\nfull: no\n",
        r#"{"region": "us", "limit": 5, "full": true}"#,
    ];
    let directory = tempfile::tempdir().unwrap();
    let (workflow, params_file) = ([directory.path().join("w.yaml")], directory.path().join("p.yaml"));
    std::fs::write(
        &workflow[0],
        "params: {region: eu, limit: 1, tags: [], full: false}\ntasks: {a: {shell: x}}",
    )
    .unwrap();
    fuzz(&corpus, 2_000, |source| {
        std::fs::write(&params_file, source).unwrap();
        spyhop_workflow_parser::load_all(&workflow, Some(&params_file))
            .inspect(|loaded| assert_invariants(&loaded[0].version.workflow))
            .inspect_err(assert_valid_diagnostics)
            .is_ok()
    });
}
