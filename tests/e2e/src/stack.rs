//! A stack that `spyhop deploy` made on an emulator.

use crate::{BackgroundProcess, Emulator, Host, Output, block_on, get_artifact_directory};
use anyhow::Result;
use serde_json::{Value, json};
use spyhop_aws_backend::Settings;
use spyhop_aws_client::Service;
use std::sync::{Arc, LazyLock, Mutex};

/// The `spyhop.yaml` of the shared stack.
/// `other` is a second Lambda group, and `own` is for `spyhop worker`. `held` is a Lambda group that one test disables and
/// enables again.
const SHARED_SETTINGS: &str = "groups:\n  other: {}\n  held: {}\n  own: {runtime: machines}\n";

pub struct Stack {
    pub name: String,
    pub emulator: Arc<Emulator>,
    /// The stack's outputs.
    pub settings: Settings,
}

impl Stack {
    /// Returns the stack that all tests share. The first call deploys it.
    pub fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Arc<Stack>> =
            LazyLock::new(|| Stack::deploy(Emulator::shared(), SHARED_SETTINGS));
        SHARED.clone()
    }

    /// Returns the shared stack if its emulator enforces IAM policies. Otherwise deploys the same settings on a
    /// MiniStack that does.
    pub fn with_iam_enforced() -> Arc<Self> {
        match Emulator::shared().enforces_iam() {
            true => Self::shared(),
            false => Self::deploy(Emulator::start_ministack(true), SHARED_SETTINGS),
        }
    }

    /// Deploys a new stack. `settings` is the text of its `spyhop.yaml`.
    pub fn deploy(emulator: Arc<Emulator>, settings: &str) -> Arc<Self> {
        let name = format!("test-{:08x}", fastrand::u32(..));
        run_deploy(&emulator, &name, settings).assert_exit_code(0);
        let settings = block_on(Settings::load_from_stack(&emulator.aws, &name)).expect("the stack exists");
        Arc::new(Self { name, emulator, settings })
    }

    /// Invokes `trigger`, `scheduler` or `worker_GROUP`, and returns its response or its error.
    pub fn invoke(&self, function: &str, payload: &Value) -> Result<Value> {
        let path = format!("/2015-03-31/functions/{}_{function}/invocations", self.name);
        let signed = self.emulator.aws.signed_client().without_retries().with_timeout(crate::WAIT_TIMEOUT);
        let reply = block_on(signed.call_rest(
            Service::LAMBDA,
            http::Method::POST,
            &path,
            &[],
            payload.to_string().into(),
        ))?;
        let body = String::from_utf8_lossy(reply.body());
        anyhow::ensure!(!reply.headers().contains_key("x-amz-function-error"), "{function} failed: {body}");
        Ok(serde_json::from_str(&body).unwrap_or_default())
    }

    /// Invokes the trigger's and the scheduler's sweep now, without waiting for their schedules.
    pub fn sweep(&self) {
        for function in ["trigger", "scheduler"] {
            self.invoke(function, &json!({"signal": "sweep"})).expect("a sweep succeeds");
        }
    }

    /// The lines that the stack's functions have logged, without Lambda's own.
    pub fn read_log_lines(&self) -> Result<Vec<String>> {
        let signed = self.emulator.aws.signed_client();
        let call = |action, input| block_on(signed.call_json(Service::LOGS, action, &input));
        let get_array = |reply: Value, name: &str| reply[name].as_array().cloned().unwrap_or_default();
        let mut lines = Vec::new();
        // LocalStack ignores a function's own choice of log group.
        let mut groups = Vec::new();
        for prefix in ["/spyhop/", "/aws/lambda/"] {
            let input = json!({"logGroupNamePrefix": format!("{prefix}{}", self.name)});
            groups.extend(get_array(call("DescribeLogGroups", input)?, "logGroups"));
        }
        for group in groups {
            let name = crate::expect_str(&group["logGroupName"]);
            let input = json!({"logGroupName": name, "filterPattern": "level"});
            let events = get_array(call("FilterLogEvents", input)?, "events");
            let log_lines = events.iter().filter_map(|event| event["message"].as_str()).flat_map(str::lines);
            lines
                .extend(log_lines.filter(|line| line.starts_with('{')).map(|line| format!("{name}: {line}")));
        }
        Ok(lines)
    }

    /// The last warnings and errors of the functions and the emulator, for a failed test's report.
    pub(crate) fn format_recent_errors(&self) -> String {
        let format_tail = |lines: Vec<&str>| lines[lines.len().saturating_sub(20)..].join("\n");
        let log_lines =
            self.read_log_lines().unwrap_or_else(|error| vec![format!("ERROR reading the logs: {error:#}")]);
        let log_lines = log_lines
            .iter()
            .map(String::as_str)
            .filter(|line| line.contains("WARN") || line.contains("ERROR"));
        let emulator = self.emulator.read_log().unwrap_or_default();
        format!(
            "--- functions\n{}\n--- emulator\n{}",
            format_tail(log_lines.collect()),
            format_tail(emulator.lines().collect())
        )
    }
}

fn run_deploy(emulator: &Emulator, name: &str, settings: &str) -> Output {
    // LocalStack's own requests time out while it unpacks several stacks' binaries at once.
    static DEPLOY_LOCK: Mutex<()> = Mutex::new(());
    let _guard = DEPLOY_LOCK.lock();
    let host = Host::embedded();
    host.write("spyhop.yaml", settings);
    let mut command = host.build_command(&["deploy", "--stack", name, "--yes", "--json"]);
    BackgroundProcess::start(
        command.arg("--artifacts").arg(get_artifact_directory()).envs(emulator.env_vars()),
    )
    .wait_for_exit_within(crate::WAIT_TIMEOUT * 3)
}
