//! Input that exceeds a documented limit is rejected with that limit in the message, within 500 MB and 30 s of CPU.

use spyhop_e2e::*;
use spyhop_workflow_model::limits;

const INVALID_INPUT_EXIT_CODE: i32 = 2;

fn run_with_ulimit(host: &Host, args: &[&str]) -> Output {
    host.spawn_after("ulimit -d 500000 -t 30", args).wait_for_exit()
}

fn concat_parts(count: usize, part: impl Fn(usize) -> String) -> String {
    (0..count).map(part).collect()
}

#[test]
fn a_file_past_a_limit_is_rejected() {
    let host = Host::embedded();
    let task = "tasks: {a: {shell: x}}\n";
    let alias_bomb =
        concat_parts(12, |n| format!("x-{}: &a{} [{}]\n", n + 1, n + 1, format!("*a{n},").repeat(10)));
    let nested_aliases = concat_parts(40, |n| format!("x-{}: &a{} [*a{n}]\n", n + 1, n + 1));
    let roots = concat_parts(500, |n| format!("  r{n}: {{shell: x}}\n"));
    let root_names = concat_parts(500, |n| format!("r{n},"));
    for (source, limit) in [
        (format!("{task}#{}", "x".repeat(limits::FILE_BYTES)), "limit of 4 MiB"),
        (format!("{task}x-0: &a0 lol\n{alias_bomb}"), "limit of 32 MiB"),
        (format!("{task}x-0: &a0 lol\n{nested_aliases}"), "limit of 32"),
        (format!("{task}x-a: {}{}", "[".repeat(40), "]".repeat(40)), "limit of 32"),
        (format!("tasks:\n{}", concat_parts(limits::TASKS + 1, |n| format!(" {n}: 0\n"))), "limit of 20000"),
        (
            format!(
                "x-all: &all [{root_names}]\ntasks:\n{roots}{}",
                concat_parts(401, |n| format!("  t{n}: {{shell: x, needs: *all}}\n"))
            ),
            "limit of 200000",
        ),
        (format!("defaults: {{env: {{A: {}}}}}\ntasks:\n{roots}", "x".repeat(100_000)), "limit of 32 MiB"),
        (format!("{task}params:\n{}", concat_parts(501, |n| format!(" p{n}: 0\n"))), "limit of 500"),
        (format!("{task}params: {{p: {}}}", "x".repeat(limits::PARAM_BYTES)), "limit of 64 KiB"),
        (format!("tasks: {{a: {{shell: {}}}}}", "x".repeat(limits::JOB_BYTES)), "limit of 256 KiB"),
        (
            format!("tasks: {{a: {{shell: x, for_each: [{}]}}}}", "0,".repeat(limits::FOR_EACH_ITEMS + 1)),
            "limit of 50000",
        ),
        (
            format!("tasks:\n{}", concat_parts(17, |n| format!(" t{n}: {{shell: x, pool: p{n}}}\n"))),
            "limit of 16",
        ),
        (format!("{task}name: {}", "名".repeat(129)), "limit of 128"),
        (format!("{task}timeout: 367d"), "limit of 366 days"),
        (format!("{task}triggers: {{event: {{source: [{}]}}}}", "x".repeat(2_048)), "limit of 2048"),
    ] {
        host.write("big.yaml", &source);
        let response = run_with_ulimit(&host, &["validate", "big.yaml", "--json"])
            .assert_exit_code(INVALID_INPUT_EXIT_CODE)
            .parse_json();
        let diagnostics = response["error"]["diagnostics"].as_array().unwrap();
        let cause = expect_str(&diagnostics[0]["cause"]);
        assert!(
            diagnostics.len() == 1 && cause.ends_with(limit)
                || cause.contains(&format!("{limit} characters")),
            "{limit}: {cause:?}"
        );
    }
}

#[test]
fn huge_files_are_rejected_without_being_read() {
    let host = Host::embedded();
    std::fs::File::create(host.path("huge.yaml")).unwrap().set_len(1 << 34).unwrap();
    host.write("job.yaml", "tasks: {a: {shell: x}}");
    run_with_ulimit(&host, &["validate", "huge.yaml"])
        .assert_exit_code(INVALID_INPUT_EXIT_CODE)
        .assert_stderr_contains("limit of 4 MiB");
    run_with_ulimit(&host, &["apply", "job.yaml", "--params", "huge.yaml"])
        .assert_exit_code(INVALID_INPUT_EXIT_CODE)
        .assert_stderr_contains("limit of 4 MiB");
    (0..=limits::BUNDLE_ENTRIES).for_each(|n| drop(host.write(&format!("many/{n}"), "")));
    for files in ["huge.yaml", "many"] {
        host.write("job.yaml", &format!("files: [{files}]\ntasks: {{a: {{shell: x}}}}"));
        run_with_ulimit(&host, &["validate", "job.yaml"])
            .assert_exit_code(INVALID_INPUT_EXIT_CODE)
            .assert_stderr_contains("limit of 64 MiB or 10000 entries");
    }
}

#[test]
fn a_range_of_too_many_slots_is_rejected() {
    let host = Host::embedded();
    let name = host.apply("minutely", "schedule: '* * * * *'\ntasks: {a: {shell: x}}");
    host.run_json(&["schedule", "offline", &name]);
    run_with_ulimit(&host, &["backfill", "start", &name, "--from", "1980-01-01", "--to", "2020-01-01"])
        .assert_exit_code(INVALID_INPUT_EXIT_CODE)
        .assert_stderr_contains("at most 1000000 runs");
    host.write("job.yaml", &format!("tasks: {{w: {{wait_for: {{workflow: {name}, window: {{from: '1980-01-01', to: '2020-01-01'}}}}}}}}"));
    run_with_ulimit(&host, &["run", "job.yaml"])
        .assert_exit_code(1)
        .assert_stdout_contains("more than 50000 slots");
}

#[test]
fn a_template_past_its_step_or_memory_limit_fails_only_its_task() {
    let host = Host::embedded();
    let task = |template: &str| {
        format!("{{shell: x, needs: a, env: {{X: '{{% set n = tasks.a.outputs.n | int %}}{template}'}}}}")
    };
    let (memory, time) =
        (task("{{ ([range(n)] * n) | upper }}"), task("{{ [[1] * n] * n == [[1] * n] * n }}"));
    host.write("job.yaml", &format!("tasks: {{a: {{shell: echo n=99999 >> $SPYHOP_OUTPUT}}, memory: {memory}, time: {time}, b: {{shell: touch @DIR@/b, needs: a}}}}"));
    run_with_ulimit(&host, &["run", "job.yaml"])
        .assert_exit_code(1)
        .assert_stdout_contains("too much work or memory");
    assert!(host.path("b").exists());
}

#[test]
fn templates_that_are_each_within_their_limit_fail_by_their_sum() {
    let host = Host::embedded();
    let (params, template) = (format!("params: {{p: {}}}\n", "x".repeat(60_000)), "'{{ params.p * 17 }}'");
    let slow_template = "'{{ range(90000) | sum }}'";
    for (body, limit) in [
        (
            format!(
                "tasks: {{t: {{shell: 'true'}}}}\noutputs:\n{}",
                concat_parts(5000, |n| format!("  o{n}: {template}\n"))
            ),
            "the limit is 65536",
        ),
        (
            format!(
                "tasks: {{t: {{shell: 'true', for_each: [{}]}}}}",
                concat_parts(5000, |_| format!("{template},"))
            ),
            "limit of 32 MiB",
        ),
        (
            format!(
                "tasks: {{t: {{shell: 'true', env: {{{}}}}}}}",
                concat_parts(3000, |n| format!("V{n}: {template},"))
            ),
            "limit of 32 MiB",
        ),
        (
            format!(
                "tasks: {{t: {{shell: 'true', for_each: [{}]}}}}",
                concat_parts(5000, |_| format!("{slow_template},"))
            ),
            "limit of 10000000 steps",
        ),
    ] {
        host.write("big.yaml", &format!("{params}{body}"));
        run_with_ulimit(&host, &["run", "big.yaml"]).assert_exit_code(1).assert_stdout_contains(limit);
    }
}
