//! A property test of workflows that are near several limits at once. Each is refused, or its run fails, succeeds
//! or is stopped, while the host stays within 512 MB and serves another workflow.

use fastrand::Rng;
use serde_json::{Value, json};
use spyhop_e2e::*;
use spyhop_state_machine_harness::generate_text;
use spyhop_workflow_model::limits;
use std::{ops::Range, time::Duration};

const MEMORY_CAP: &str = "ulimit -d 500000";
const INVALID_INPUT_EXIT_CODE: i32 = 2;
/// Renders just under the limit of one template.
const LARGE_TEMPLATE: &str = "{{ params.text * 17 }}";

/// Returns a size from `limit / 2` to `limit`, or, one time in nine, `limit + 1`.
fn choose_size(rng: &mut Rng, limit: usize) -> usize {
    [limit / 2, limit * 9 / 10, limit - 1, limit, limit + 1][rng.usize(..9) / 2]
}

fn build_template_map(count: usize, template: &str) -> Value {
    (0..count).map(|index| (format!("v{index}"), template)).collect()
}

/// Adds one feature at its limit to `workflow`, and returns the feature's name.
fn add_large_feature(rng: &mut Rng, workflow: &mut Value) -> &'static str {
    // Each `LARGE_TEMPLATE` renders about 1 MiB.
    let template_count = choose_size(rng, limits::TASK_TEMPLATE_BYTES >> 20);
    let (name, task) = match rng.u32(..9) {
        0 => {
            workflow["outputs"] = build_template_map(5000, LARGE_TEMPLATE);
            return "outputs";
        }
        1 => {
            let tasks = (0..choose_size(rng, limits::TASKS - 10))
                .map(|index| (format!("t{index}"), json!({"shell": "true"})));
            workflow["tasks"].as_object_mut().unwrap().extend(tasks);
            return "tasks";
        }
        2 => {
            for index in 0..12 {
                let items = vec![format!("{index}{LARGE_TEMPLATE}"); template_count - 2];
                workflow["tasks"][format!("list{index}")] = json!({"approval": "go?", "for_each": items});
            }
            return "lists";
        }
        3 => {
            let messages = Vec::from_iter((0..choose_size(rng, 2000)).map(|_| generate_text(rng, 500)));
            ("approvals", json!({"approval": "{{ item }}", "for_each": messages}))
        }
        4 => (
            "copies",
            json!({"shell": "true", "for_each": format!("range({})", choose_size(rng, limits::FOR_EACH_ITEMS))}),
        ),
        5 => {
            let env = build_template_map(8, "{{ params.text * 2 }}");
            (
                "messages",
                json!({"shell": "sleep 600", "env": env, "for_each": "range(1000)", "max_parallel": 1000}),
            )
        }
        6 => ("env", json!({"shell": "true", "env": build_template_map(template_count, LARGE_TEMPLATE)})),
        7 => {
            let child = json!({"name": "child", "params": {"text": "{{ params.text[item:] }}"}});
            ("children", json!({"workflow": child, "for_each": "range(1000)"}))
        }
        _ => {
            workflow["tasks"]["reader"] = json!({"shell": "true", "needs": "results", "env": {"N": "{{ tasks.results.outputs.big | length }}"}});
            let script = "printf 'big=%065000d\\n' 0 >> $SPYHOP_OUTPUT";
            ("results", json!({"shell": script, "for_each": format!("range({})", choose_size(rng, 515))}))
        }
    };
    workflow["tasks"][name] = task;
    name
}

fn check_seeds(seeds: Range<u64>) {
    for seed in seeds {
        let (host, mut rng) = (Host::embedded(), Rng::with_seed(seed));
        let mut workflow = json!({"params": {"text": generate_text(&mut rng, 60_000)}, "tasks": {"first": {"shell": "true"}}});
        let features = Vec::from_iter((0..3).map(|_| add_large_feature(&mut rng, &mut workflow)));
        let run_capped = |args: &[&str]| host.spawn_after(MEMORY_CAP, args).wait_for_exit();
        host.write("workflows/large.yaml", &workflow.to_string());
        host.write("workflows/child.yaml", "params: {text: ''}\ntasks: {ask: {approval: 'go?'}}");
        host.write("watched/neighbour.yaml", "tasks: {only: {shell: 'true'}}");
        print!("seed {seed}, {features:?}: ");
        let applied = run_capped(&["apply", "workflows", "--online"]);
        if applied.code != Some(0) {
            applied.assert_exit_code(INVALID_INPUT_EXIT_CODE).assert_stderr_contains("limit");
            println!("refused");
            continue;
        }
        let mut dev = host.spawn_after(MEMORY_CAP, &["dev", "watched", "--online", "--port", "0"]);
        dev.wait_for_line("http://127.0.0.1:");
        let run = host.start_run("large", &[]);
        wait_until("the first decision", || host.list_runs("large")[0]["state"] != "waiting");
        run_capped(&["start", "neighbour", "--wait"]).assert_exit_code(0);
        wait_within(Duration::from_secs(rng.u64(1..8)), || {
            host.list_runs("large")[0]["ended_at"].as_str().map(drop)
        });
        run_capped(&["stop", &run]).assert_exit_code(0);
        let summary = wait_for("the run to end", || {
            assert_eq!(dev.read_output().code, None, "{}", dev.read_output());
            host.list_runs("large").pop().filter(|run| !run["ended_at"].is_null())
        });
        println!("{}", summary["state"]);
        let status = run_capped(&["status", &run]).assert_exit_code(0);
        assert!(summary["state"] != "failed" || status.stdout.contains("limit"), "{status}");
        run_capped(&["doctor", "--read-only"]).assert_exit_code(0);
    }
}

#[test]
fn a_workflow_near_several_limits_does_not_affect_another() {
    check_seeds(0..3);
}

#[test]
#[ignore = "slow: see docs/development.md"]
fn many_workflows_near_several_limits_harm_no_other() {
    check_seeds(3..24);
}
