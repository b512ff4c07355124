//! Output that appears only on a terminal: colour, live progress and tables truncated to its width.

use spyhop_e2e::*;
use std::process::{Command, Stdio};

const COLUMNS: usize = 72;

/// Runs `spyhop` on a pseudo-terminal, asserts that it succeeds, and returns its output.
fn capture_terminal_output(host: &Host, args: &[&str], env: &[(&str, &str)]) -> String {
    run_on_terminal(host, args, env).assert_exit_code(0).stdout
}

fn run_on_terminal(host: &Host, args: &[&str], env: &[(&str, &str)]) -> Output {
    let spyhop = host.build_command(args);
    let pty_script = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";
    let resize_script = format!("stty cols {COLUMNS} rows 24; exec \"$@\"");
    let mut command = Command::new("python3");
    command
        .args(["-c", pty_script, "sh", "-c", &resize_script, "sh"])
        .arg(spyhop.get_program())
        .args(spyhop.get_args());
    command.env_clear().envs(spyhop.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.env("TERM", "xterm").envs(env.iter().copied()).current_dir(host.dir()).stdin(Stdio::null());
    BackgroundProcess::start(&mut command).wait_for_exit()
}

#[test]
fn a_terminal_gets_live_progress_and_tables_that_fit() {
    let host = Host::embedded();
    let file = format!("{}.yaml", "long-".repeat(11) + "name");
    host.write(&file, "tasks: {greet: {shell: echo hello}}");
    let run = capture_terminal_output(&host, &["run", &file], &[]);
    let (live, report) = run.rsplit_once("\x1b[J").expect("the live display is cleared");
    assert!(live.contains("greet") && live.contains("/1"), "{run}");
    assert!(report.contains("hello") && report.contains("\x1b[32m"), "{run}");

    let runs = capture_terminal_output(&host, &["runs"], &[("NO_COLOR", "1")]);
    let id = host.run_json(&["runs"])[0]["id"].clone();
    assert!(
        !runs.contains('\x1b') && runs.contains(&expect_str(&id)[..8]) && runs.contains("✓ succeeded"),
        "{runs}"
    );
    assert!(runs.lines().all(|line| line.chars().count() <= COLUMNS), "{runs}");
}

#[test]
fn control_sequences_are_escaped_on_a_terminal_and_unchanged_in_a_pipe() {
    const RAW: &str = "\x1b]0;TITLE\x07\x1b[8m\u{202e}";
    const ESCAPED: &str = r"\u001b]0;TITLE\u0007\u001b[8m\u202e";
    let host = Host::embedded();
    host.write("raw", RAW);
    host.write("job.yaml", "tasks: {a: {shell: 'cat @DIR@/raw'}, b: {shell: 'cat @DIR@/raw; exit 1'}}");
    let mut outputs = vec![run_on_terminal(&host, &["run", "job.yaml"], &[]).assert_exit_code(1)];
    assert_eq!(host.run(&["logs", "job@latest", "a"]).stdout.trim_end(), RAW);
    for args in [&["logs", "job@latest", "a"][..], &["logs", "job@latest"]] {
        outputs.push(run_on_terminal(&host, args, &[]).assert_exit_code(0).assert_contains(ESCAPED));
    }
    for args in [
        &["why", "job@latest"][..],
        &["logs", "job@latest", "--json"],
        &["status", RAW],
        &["validate", RAW],
        &["runs", "--limit", RAW],
        &[RAW],
    ] {
        outputs.push(run_on_terminal(&host, args, &[]));
    }
    for output in outputs {
        let has_control =
            ["\x1b]", "\x07", "\x1b[8m", "\u{202e}"].iter().any(|raw| output.stdout.contains(raw));
        assert!(!has_control && !output.stdout.is_empty(), "{output:?}");
    }
}
