//! Runs imported scripts, and checks that each prints its parameter values verbatim where the placeholders were.

use crate::{FRIDAY, Import, build_export, build_param, build_scope, build_shell_task, build_task, get_job};
use serde_json::{Value, json};
use spyhop_workflow_model::params::as_text;
use std::{fs, process::Command};

/// A value that would run a command or end a quoted string if it were substituted into the script's source.
const INJECTION_VALUE: &str = "a'b\"c $(touch mark) `touch mark` \\n ${v} $<v> {0} *";

/// Imports and runs `task` with the parameter `v` set to `value`. Returns its stdout and stderr, its exit code and the
/// content of its output file.
fn run_script(task: &Value, value: &str) -> (String, Option<i32>, String) {
    let import =
        Import::from_export(&build_export(&[("v", "x"), ("n", "2")], std::slice::from_ref(task), ""));
    let (workflow, directory) = (import.compile_workflow(), import.output_directory.path());
    let job = get_job(&workflow, "t");
    fs::write(directory.join("script"), as_text(&job.literal["script"])).unwrap();
    let mut command = Command::new(if job.kind.as_str() == "shell" { "bash" } else { "python3" });
    command.args(if job.kind.as_str() == "shell" {
        &["-e", "-o", "pipefail", "script"][..]
    } else {
        &["-u", "script"]
    });
    command
        .current_dir(directory)
        .env("SPYHOP_OUTPUT", directory.join("output"))
        .env("v", value)
        .env("n", "2");
    let env = build_scope(&workflow, FRIDAY, &json!({"v": value})).render_map(&job.env).unwrap();
    let output = command.envs(env.iter().map(|(name, value)| (name, as_text(value)))).output().unwrap();
    assert!(!directory.join("mark").exists(), "{}", import.read_file("w.yaml"));
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (printed, output.status.code(), fs::read_to_string(directory.join("output")).unwrap_or_default())
}

/// Each of `cases` is a script and its expected output, in which `@` stands for `INJECTION_VALUE`.
fn assert_script_outputs(kind: &str, cases: &[(&str, &str)]) {
    for (script, expected) in cases {
        let (printed, status, _) =
            run_script(&build_task("t", kind, json!({"rawScript": script})), INJECTION_VALUE);
        assert_eq!(
            (printed.trim_end(), status),
            (expected.replace('@', INJECTION_VALUE).as_str(), Some(0)),
            "{script}"
        );
    }
}

#[test]
fn values_stay_text_in_shell() {
    assert_script_outputs(
        "SHELL",
        &[
            (r#"echo "<${v}>""#, "<@>"),
            ("echo '${v}'", "@"),
            ("echo '<${v}|$HOME|${v}${v}>' ''", "<@|$HOME|@@>"),
            (r"echo $'\x41${v}\x42'", "A@B"),
            (r#"echo "it's '${v}'""#, "it's '@'"),
            (r#"echo "$(echo '${v}')" "`echo '${n}'`""#, "@ 2"),
            ("# it's ${v}\necho '${v}' a#'${n}' ${#}", "@ a#2 0"),
            ("cat <<END\n'${v}' $((1<<${n})) \\$x\nEND\necho '${n}'", "'@' 4 $x\n2"),
            ("cat <<'END' | cat\n${v} $HOME `no` \\\\ \\\nz\nEND\necho '${n}'", "@ $HOME `no` \\\\ \\\nz\n2"),
            ("cat <<-\"E D\"; cat <<\\B\n\t${v}\n\tE D\n$n ${n}\nB", "@\n$n 2"),
            ("cat <<'END'\nit's $HOME\nEND\ncat <<< '${v}'", "it's $HOME\n@"),
            ("((x = 1<<${n}))\ncase $x in 4) echo '${v}';; esac", "@"),
            (r#"v=own; echo "$v ${v}""#, "own @"),
            (r#"for v in 1; do echo "${v}"; done"#, "@"),
            (r#"u=1; echo "${u} ${unset:-${v}}" \${n}"#, "1 @ 2"),
            ("echo $[yyyy-MM-dd HH] '${system.biz.date}'\r\necho done\r\n", "2022-08-26 10 20220825\ndone"),
            ("false\nfalse | true && echo on", "on"),
        ],
    );
    assert_eq!(run_script(&build_shell_task("t", "true\n(exit 3)"), "").1, Some(3));
}

#[test]
fn values_stay_text_in_python() {
    assert_script_outputs(
        "PYTHON",
        &[
            ("print('${v}')", "@"),
            ("print(\"<${v}>\", r'\\d${n}', b'${n}!')", "<@> \\d2 b'2!'"),
            ("a = 1\nprint(f'{a} ${v} {{}}')", "1 @ {}"),
            ("print('''it's\n${v}''')  # it's ${v}", "it's\n@"),
            ("print('a' # one\n  '${v}'\n  'b')", "a@b"),
            ("'doc'\nprint('\\'${n}', ${n} + 1, $[yyyy] + 1)", "'2 3 2023"),
            ("from __future__ import annotations\nprint(1 if'${n}'else 0)", "1"),
        ],
    );
}

#[test]
fn printed_values_become_outputs() {
    let build_output_param = |name: &str| json!({"prop": name, "direct": "OUT"});
    let cases = [
        (
            "SHELL",
            "echo '${setValue(a=0)}' '${setValue(other=1)}'\ncd /\necho \"x #{setValue(a=${v}=)} y\" >&2\necho \"${setValue(b=1\n2)}\"\nexit 4",
        ),
        (
            "PYTHON",
            "import os\nprint('#{setValue(a=%s=)}' % '${v}')\nos.system('echo \"#{setValue(b=1\\n2)}\"')\nexit(4)",
        ),
    ];
    for (kind, script) in cases {
        let params = json!({"rawScript": script, "localParams": [build_output_param("a"), build_output_param("b"), build_param("c", "")]});
        let (printed, status, outputs) = run_script(&build_task("t", kind, params), INJECTION_VALUE);
        let delimiter = outputs.lines().next_back().unwrap_or_else(|| panic!("{printed}"));
        assert_eq!(
            outputs.replace(delimiter, "END"),
            format!("a<<END\n{INJECTION_VALUE}=\nEND\nb<<END\n1\n2\nEND\n"),
            "{kind}"
        );
        assert!(printed.contains("setValue(b=1") && status == Some(4), "{kind}: {printed}");
    }
}

#[test]
fn parameters_keep_their_precedence() {
    let build_echo_task = |name: &str, locals: Value| {
        build_task(name, "SHELL", json!({"rawScript": "echo ${p}", "localParams": locals}))
    };
    let tasks = [
        build_echo_task("source", json!([{"prop": "p", "direct": "OUT", "value": ""}])),
        build_echo_task("local", json!([build_param("p", "own-${p}-${q}")])),
        build_echo_task("asking", json!([build_param("p", "")])),
        build_echo_task("apart", json!([])),
    ];
    let globals = [("p", "${q}/$[yyyy]"), ("q", "{{ q }}")];
    let workflow =
        Import::from_export(&build_export(&globals, &tasks, "source>local source>asking")).compile_workflow();
    // Returns `p` as `task` sees it, given the run's overrides and the outputs of the task `source`.
    let render_param_p = |task: &str, overrides: Value, outputs: Value| {
        let scope = build_scope(&workflow, FRIDAY, &overrides)
            .with_variable("tasks", &json!({"source": {"outputs": outputs}}));
        as_text(&scope.render_map(&get_job(&workflow, task).env).unwrap()["p"])
    };
    assert_eq!(render_param_p("apart", json!({}), json!({"p": "up"})), "{{ q }}/2022");
    assert_eq!(render_param_p("apart", json!({"p": "0"}), json!({})), "0");
    assert_eq!(render_param_p("asking", json!({}), json!({"p": "up"})), "up");
    assert_eq!(render_param_p("asking", json!({"q": "given"}), json!({})), "given/2022");
    assert_eq!(render_param_p("local", json!({"q": "given"}), json!({"p": "up"})), "own-up-given");
}

#[test]
fn recursive_parameter_expansion_terminates() {
    Import::from_export(&build_export(
        &[("a", "${b}"), ("b", "${a}")],
        &[build_shell_task("t", "echo ${a}")],
        "",
    ))
    .compile_workflow();
    let exponential_params: Vec<_> =
        (0..40).map(|n| (format!("p{n}"), format!("${{p{0}}}${{p{0}}}", n + 1))).collect();
    let exponential_params: Vec<_> =
        exponential_params.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    Import::from_export(&build_export(&exponential_params, &[build_shell_task("t", "echo ${p22}")], ""))
        .assert_report_contains("too deeply or too often");
}

#[test]
fn malformed_tasks_never_panic_and_always_give_yaml() {
    let fragments: Vec<&str> =
        "${v}|${|}|$[|]|yyyy|-1|!{v}|'|\"|`|\\|(|)|((|$(|<<|E|\n|#|中|{{|:|;|=| |>|.|&&|$|\0"
            .split('|')
            .collect();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut tasks = Vec::new();
    for index in 0..1_800 {
        let text: String = (0..rng.usize(1..12)).map(|_| fragments[rng.usize(..fragments.len())]).collect();
        let params = json!({
            "rawScript": text, "sql": text, "url": text, "httpBody": text, "httpMethod": "POST", "others": text,
            "programType": "SQL", "switchResult": {"dependTaskList": [{"condition": text}]},
        });
        tasks.push(build_task(
            &format!("t{index}"),
            ["SHELL", "PYTHON", "SQL", "HTTP", "SPARK", "SWITCH"][index % 6],
            params,
        ));
    }
    let import = Import::from_export(&build_export(&[("v", "x")], &tasks, ""));
    assert_eq!(import.parse_yaml()["tasks"].as_object().unwrap().len(), 1_800);
}
