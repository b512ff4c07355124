//! Executes the fenced code blocks of `docs/tutorial.md` in order, on an embedded home.
//!
//! - `yaml`: a file, whose path is the comment on its first line.
//! - `sh`: commands that must succeed. `spyhop dev` runs in the background until the test ends.
//! - `text`: lines expected in the output of the preceding `sh` block. `…` matches any text.

use regex::Regex;
use spyhop_e2e::{BackgroundProcess, Host, get_artifact_directory, get_repository_root};
use std::{fs, process::Command};

/// Runs `script` in `host`'s directory and environment, and returns its stdout and stderr combined.
fn run_script(host: &Host, script: &str) -> String {
    let spyhop = host.build_command(&[]);
    let mut shell = Command::new("bash");
    shell.args(["-ec", &format!("exec </dev/null 2>&1; PATH=\"$1:$PATH\"\n{script}"), "bash"]);
    shell.arg(get_artifact_directory()).current_dir(host.dir());
    shell.env_clear().envs(spyhop.get_envs().filter_map(|(name, value)| Some((name, value?))));
    BackgroundProcess::start(&mut shell).wait_for_exit().assert_exit_code(0).stdout
}

/// Column widths depend on durations, so each sequence of spaces in `expected_line` matches any other.
fn build_line_pattern(expected_line: &str) -> Regex {
    let words: Vec<String> = expected_line.split_whitespace().map(regex::escape).collect();
    Regex::new(&words.join(" +").replace('…', ".*")).unwrap()
}

#[test]
fn the_tutorial_commands_succeed_and_print_the_documented_output() {
    let markdown = fs::read_to_string(get_repository_root().join("docs/tutorial.md")).unwrap();
    let host = Host::embedded();
    let mut dev_process = None;
    let mut last_output = String::new();
    for block in markdown.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("yaml", content) => {
                let path = content.lines().next().and_then(|line| line.strip_prefix("# "));
                host.write(path.expect("a `yaml` block starts with `# PATH`"), content);
            }
            ("sh", "spyhop dev\n") => {
                // Port 0 leaves the default port free for a developer's own `spyhop dev`.
                let process = dev_process.insert(host.spawn(&["dev", "--port", "0"]));
                process.wait_for_line("http://127.0.0.1:");
            }
            ("sh", script) => last_output = run_script(&host, script),
            ("text", expected_lines) => {
                for line in expected_lines.lines() {
                    let pattern = build_line_pattern(line);
                    assert!(pattern.is_match(&last_output), "expected `{line}` in:\n{last_output}");
                }
            }
            (language, _) => panic!("unsupported code block language `{language}`"),
        }
    }
    let runs = host.list_runs("sales");
    assert!(runs.iter().any(|run| run["state"] == "succeeded"), "no run of `sales` succeeded: {runs:?}");
}
