//! Spark and Flink: the examples, and jobs on a cluster of one node.

use super::{build_run_command, get_example_path, interrupt_run, run_and_parse_status};
use crate::workers::{
    INJECTION_VALUE, assert_failed,
    cluster_clients::{FAKE_FLINK_KUBERNETES_SCRIPT, assert_result, install_fake_program},
    fleet::STACK,
    get_output,
    lambda_sandbox::{run_tasks, start_sandboxed_worker},
    mock::RuntimeApi,
    read_log,
};
use serde_json::{Value, json};
use spyhop_e2e::{BackgroundProcess, Host, block_on, expect_str, get_repository_root, wait_until};
use std::{
    fs,
    net::TcpListener,
    path::{Path, PathBuf},
    process::Command,
};

fn find_free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Returns the JSON at `path` on the loopback port `port`, or null if the request fails.
fn get_json(port: u16, path: &str) -> Value {
    let client = spyhop_aws_client::http_client_builder().no_proxy().build().unwrap();
    block_on(async { client.get(format!("http://127.0.0.1:{port}{path}")).send().await?.json().await })
        .unwrap_or_default()
}

fn find_python_package(tools: &str, name: &str) -> PathBuf {
    let python = fs::read_dir(get_repository_root().join(".tools").join(tools).join("lib"))
        .expect("run tests/engines")
        .next();
    python.unwrap().unwrap().path().join("site-packages").join(name)
}

fn build_spark_command(host: &Host, args: &[&str]) -> Command {
    let mut command = build_run_command(host, "spark", args);
    command.env("SPARK_LOCAL_IP", "127.0.0.1");
    command
}

#[test]
#[ignore = "needs Spark: run tests/engines"]
fn spark_example() {
    let host = Host::embedded();
    let status = run_and_parse_status(&mut build_spark_command(
        &host,
        &[&get_example_path("spark.yaml"), "--param", &format!("text={INJECTION_VALUE}")],
    ));
    assert_eq!(["text", "distinct"].map(|name| get_output(&status, "count", name)), [INJECTION_VALUE, "15"]);
    let log = read_log(&host, &status, "measure");
    assert!(
        log.contains(&format!("length of {INJECTION_VALUE} is {}", INJECTION_VALUE.chars().count())),
        "{log}"
    );
}

/// `spark-class` builds its command through process substitution.
#[test]
#[ignore = "needs Spark: run tests/engines"]
fn spark_runs_in_the_lambda_sandbox() {
    let (host, api) = (Host::with_stack(STACK.clone()), RuntimeApi::start());
    let _function = start_sandboxed_worker(&api, "spark");
    let spark_home = find_python_package("spark", "pyspark").canonicalize().unwrap();
    let tasks = json!({"a": {
        "env": {"SPARK_HOME": spark_home, "SPARK_LOCAL_IP": "127.0.0.1"},
        "spark": {"master": "local[1]", "sql": "select concat('product=', 6 * 7)"},
    }});
    let log = read_log(&host, &run_tasks(&host, &api, "spark", tasks, "succeeded"), "a");
    assert!(log.contains("product=42"), "{log}");
}

const SECRET: &str = r#"Zq8 #=:\ "it's" 日本"#;

/// Python that outputs whether `value` is `$EXPECTED`, and how many command lines of its ancestors contain it.
const REPORT_SECRET_SCRIPT: &str = r#"
pid, exposure_count = os.getpid(), 0
while pid > 1:
    exposure_count += b"Zq8" in open(f"/proc/{pid}/cmdline", "rb").read()
    pid = int(open(f"/proc/{pid}/stat").read().rsplit(")", 1)[1].split()[1])
with open(os.environ["SPYHOP_OUTPUT"], "a") as outputs:
    print(f"equal={value == os.environ['EXPECTED']}\nexposures={exposure_count}\ndefault={default}", file=outputs)
"#;

/// Runs `command` on a task whose `job.py` starts with `prologue`, which sets `value` and `default`.
fn assert_secret_is_private(host: &Host, mut command: Command, task: &str, prologue: &str) {
    host.run_with_input(&["secret", "set", "key"], SECRET).assert_exit_code(0);
    host.write("job.py", &format!("import os\n{prologue}{REPORT_SECRET_SCRIPT}"));
    host.write(
        "flow.yaml",
        &format!("files: [job.py]\ntasks: {{a: {{env: {{EXPECTED: {{secret: key}}}}, {task}}}}}"),
    );
    let status = run_and_parse_status(&mut command);
    assert_eq!(status["state"], "succeeded", "{}", read_log(host, &status, "a"));
    assert_eq!(
        ["equal", "exposures", "default"].map(|name| get_output(&status, "a", name)),
        ["True", "0", "kept"]
    );
}

#[test]
#[ignore = "needs Spark: run tests/engines"]
fn spark_secrets_stay_off_command_lines() {
    let host = Host::embedded();
    host.write("conf/spark-defaults.conf", "spark.test.default kept\nspark.test.key old");
    let mut command = build_spark_command(&host, &["flow.yaml"]);
    command.env("SPARK_CONF_DIR", host.path("conf"));
    let task = "spark: {master: local, app: job.py, conf: {spark.test.key: {secret: key}, spark.ui.enabled: 'false'}}";
    let prologue = "import pyspark\nconf = pyspark.SparkContext().getConf()\n\
                    value, default = conf.get('spark.test.key'), conf.get('spark.test.default')";
    assert_secret_is_private(&host, command, task, prologue);
}

#[test]
#[ignore = "needs Spark: run tests/engines"]
fn spark_drivers_on_a_cluster_are_followed_and_killed() {
    let (host, port, web_port) = (Host::embedded(), find_free_port(), find_free_port());
    let source = "public class Job { public static void main(String[] args) throws Exception {
        Thread.sleep(1000L * Integer.parseInt(args[0])); System.exit(Integer.parseInt(args[1])); } }";
    host.write("Job.java", source);
    BackgroundProcess::start(
        Command::new("sh").args(["-c", "javac Job.java && jar cf job.jar Job.class"]).current_dir(host.dir()),
    )
    .wait_for_exit()
    .assert_exit_code(0);
    let home = find_python_package("spark", "pyspark");
    let start_daemon = |args: String| {
        let mut command = Command::new(home.join("bin/spark-class"));
        BackgroundProcess::start(
            command.args(args.split(' ')).env("SPARK_HOME", &home).env("SPARK_LOCAL_IP", "127.0.0.1"),
        )
    };
    let master = format!("spark://127.0.0.1:{port}");
    let _master = start_daemon(format!(
        "org.apache.spark.deploy.master.Master -h 127.0.0.1 -p {port} --webui-port {web_port}"
    ));
    wait_until("the master", || !get_json(web_port, "/json/").is_null());
    let _node = start_daemon(host.expand_placeholders(&format!(
        "org.apache.spark.deploy.worker.Worker -h 127.0.0.1 --webui-port 0 -d @DIR@/node {master}"
    )));
    wait_until("the node", || get_json(web_port, "/json/")["aliveworkers"] == 1);

    // The worker's defaults choose the cluster, and hide the client's lines at INFO.
    host.write(
        "conf/spark-defaults.conf",
        &format!("spark.master {master}\nspark.submit.deployMode cluster\n"),
    );
    host.write(
        "conf/log4j2.properties",
        "rootLogger.level=warn\nrootLogger.appenderRef.c.ref=c\nappender.c.type=Console\nappender.c.name=c\n",
    );
    // `args` is the job's duration in seconds, then its exit code.
    let submit = |args: &str| {
        host.write(
            "flow.yaml",
            &format!("tasks: {{a: {{spark: {{app: '@DIR@/job.jar', class: Job, args: [{args}]}}}}}}"),
        );
        let mut command = build_spark_command(&host, &["flow.yaml"]);
        command.env("SPARK_CONF_DIR", host.path("conf"));
        command
    };
    assert_eq!(run_and_parse_status(&mut submit("0, 0"))["state"], "succeeded");
    assert_failed(&run_and_parse_status(&mut submit("0, 3")), "a", "had its driver end as FAILED");
    let running = BackgroundProcess::start(&mut submit("900, 0"));
    wait_until("the driver", || get_json(web_port, "/json/")["activedrivers"][0]["state"] == "RUNNING");
    interrupt_run(running);
    wait_until("the driver to be killed", || {
        get_json(web_port, "/json/")["completeddrivers"][2]["state"] == "KILLED"
    });
}

fn build_flink_command(host: &Host, home: &Path, args: &[&str]) -> Command {
    let mut command = build_run_command(host, "flink", args);
    command.env("FLINK_HOME", home);
    command
}

/// Starts a session cluster. Returns its job manager and task manager, and its REST port.
fn start_flink_cluster(host: &Host, home: &Path) -> ([BackgroundProcess; 2], u16) {
    let (rest, rpc) = (find_free_port(), find_free_port());
    let properties = host.expand_placeholders(&format!(
        "-D rest.port={rest} -D jobmanager.rpc.port={rpc} -D io.tmp.dirs=@DIR@"
    ));
    let daemons = ["jobmanager.sh", "taskmanager.sh"].map(|script| {
        let mut command = Command::new(home.join("bin").join(script));
        command.arg("start-foreground").args(properties.split(' '));
        BackgroundProcess::start(
            command.env("FLINK_HOME", home).env("FLINK_LOG_DIR", host.dir()).env("FLINK_PID_DIR", host.dir()),
        )
    });
    wait_until("the cluster", || get_json(rest, "/overview")["slots-total"] == 1);
    (daemons, rest)
}

fn count_jobs(port: u16, state: &str) -> usize {
    get_json(port, "/jobs")["jobs"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|job| expect_str(&job["status"]) == state)
        .count()
}

/// Ctrl-C, and then `kill -9` of the host, each cancel the endless job of `flow.yaml`.
fn assert_cancels(host: &Host, home: &Path, port: u16) {
    let running = BackgroundProcess::start(&mut build_flink_command(host, home, &["flow.yaml"]));
    wait_until("the job", || count_jobs(port, "RUNNING") == 1);
    let status = interrupt_run(running);
    assert_eq!(count_jobs(port, "RUNNING"), 0, "{}", read_log(host, &status, "a"));
    let running = BackgroundProcess::start(&mut build_flink_command(host, home, &["flow.yaml"]));
    wait_until("the second job", || count_jobs(port, "RUNNING") == 1);
    // The client prints the job's id a moment after the cluster shows it.
    std::thread::sleep(std::time::Duration::from_secs(5));
    running.send_signal("KILL");
    wait_until("both jobs to be cancelled", || count_jobs(port, "CANCELED") == 2);
}

const ENDLESS_JOB_SQL: &str = "create table ticks (n int) with ('connector' = 'datagen', 'rows-per-second' = '1'); \
    create table sink (n int) with ('connector' = 'blackhole'); insert into sink select n from ticks";

#[test]
#[ignore = "needs Flink: run tests/engines"]
fn flink_example() {
    let (host, home) = (Host::embedded(), find_python_package("flink", "pyflink"));
    for value in [INJECTION_VALUE, "--detached"] {
        let status = run_and_parse_status(&mut build_flink_command(
            &host,
            &home,
            &[&get_example_path("flink.yaml"), "--param", &format!("text={value}")],
        ));
        assert_eq!(status["state"], "succeeded", "{}", read_log(&host, &status, "count"));
        assert_eq!(get_output(&status, "count", "text"), value);
    }
}

#[test]
#[ignore = "needs Flink: run tests/engines"]
fn flink_jobs_on_a_cluster_are_cancelled() {
    let (host, home) = (Host::embedded(), find_python_package("flink", "pyflink"));
    let (_cluster, port) = start_flink_cluster(&host, &home);
    let source = "import sys\nfrom pyflink.table import *\ntables = TableEnvironment.create(EnvironmentSettings.in_streaming_mode())\n\
                  for statement in sys.argv[1].split(';'):\n    tables.execute_sql(statement).wait()\n";
    host.write("job.py", source);
    let fields = format!("jobmanager: '127.0.0.1:{port}', app: job.py, args: [\"{ENDLESS_JOB_SQL}\"]");
    host.write("flow.yaml", &format!("files: [job.py]\ntasks: {{a: {{flink: {{{fields}}}}}}}"));
    assert_cancels(&host, &home, port);
}

#[test]
#[ignore = "needs Flink: run tests/engines"]
fn flink_secrets_stay_off_command_lines() {
    let (host, home) = (Host::embedded(), find_python_package("flink", "pyflink"));
    let defaults = fs::read_to_string(home.join("conf/config.yaml")).unwrap();
    host.write(
        "conf/config.yaml",
        &format!("{defaults}\ntest.key: flat\ntest:\n  default: kept\n  key: nested\n"),
    );
    let mut command = build_flink_command(&host, &home, &["flow.yaml"]);
    command.env("FLINK_CONF_DIR", host.path("conf"));
    let task = "flink: {target: local, app: job.py, conf: {test.key: {secret: key}}}";
    let prologue = "from pyflink.datastream import StreamExecutionEnvironment as Environment\n\
                    conf = Environment.get_execution_environment()._j_stream_execution_environment.getConfiguration().toMap()\n\
                    value, default = conf['test.key'], conf['test.default']";
    assert_secret_is_private(&host, command, task, prologue);
}

/// Builds `job.jar`. Its arguments are `wait` or `async`, then the divisor of its one record, which takes 8 s.
fn build_flink_job(host: &Host, home: &Path) {
    let source = r#"public class Job { public static void main(String[] args) throws Exception {
        var environment = org.apache.flink.streaming.api.environment.StreamExecutionEnvironment.getExecutionEnvironment();
        int divisor = Integer.parseInt(args[1]);
        environment.fromSequence(1, 1).filter(number -> { Thread.sleep(8000); return number / divisor > 0; }).print();
        if (args[0].equals("wait")) environment.execute(); else environment.executeAsync(); } }"#;
    host.write("Job.java", source);
    let script = "javac -proc:none -cp \"$0/lib/*\" Job.java && jar cfe job.jar Job Job.class";
    BackgroundProcess::start(Command::new("sh").args(["-c", script]).arg(home).current_dir(host.dir()))
        .wait_for_exit()
        .assert_exit_code(0);
}

#[test]
#[ignore = "needs Flink: run tests/engines"]
fn flink_jobs_that_the_program_does_not_wait_for_are_followed() {
    let (host, home) = (Host::embedded(), find_python_package("flink", "pyflink"));
    build_flink_job(&host, &home);
    let (_cluster, port) = start_flink_cluster(&host, &home);
    let submit = |divisor: u8| {
        let fields =
            format!("jobmanager: '127.0.0.1:{port}', app: '@DIR@/job.jar', args: [async, {divisor}]");
        host.write("flow.yaml", &format!("tasks: {{a: {{flink: {{{fields}}}}}}}"));
        run_and_parse_status(&mut build_flink_command(&host, &home, &["flow.yaml"]))
    };
    assert_eq!(submit(1)["state"], "succeeded");
    assert_eq!(count_jobs(port, "FINISHED"), 1);
    assert_failed(&submit(0), "a", "end as FAILED");
}

/// The application cluster is real. Fakes replace its deployment to Kubernetes, and `kubectl logs`.
#[test]
#[ignore = "needs Flink: run tests/engines"]
fn flink_application_results_are_read_from_the_job_managers_log() {
    let (host, home) = (Host::embedded(), find_python_package("flink", "pyflink"));
    build_flink_job(&host, &home);
    install_fake_program(&host, "flink", FAKE_FLINK_KUBERNETES_SCRIPT);
    for (arguments, expected_reason) in
        [("wait 1", None), ("async 0", Some("end as FAILED")), ("wait not-a-number", Some("end as FAILED"))]
    {
        let script = r#"[[ $2 == logs ]] || exit 0
            export FLINK_HOME=HOME FLINK_LOG_DIR=@DIR@ FLINK_PID_DIR=@DIR@
            $FLINK_HOME/bin/taskmanager.sh start-foreground PROPERTIES > /dev/null 2>&1 &
            $FLINK_HOME/bin/standalone-job.sh start-foreground PROPERTIES --jars @DIR@/job.jar --job-classname Job ARGUMENTS"#;
        let properties = format!(
            "-D rest.port={} -D jobmanager.rpc.port={} -D io.tmp.dirs=@DIR@",
            find_free_port(),
            find_free_port()
        );
        let script =
            script.replace("=HOME", &format!("={}", home.display())).replace("PROPERTIES", &properties);
        install_fake_program(&host, "kubectl", &script.replace("ARGUMENTS", arguments));
        assert_result(
            &host,
            "{flink: {target: kubernetes-application, app: 'local:///job.jar'}}",
            expected_reason,
        );
    }
}

#[test]
#[ignore = "needs Flink: run tests/engines"]
fn flink_sql() {
    let (host, home) = (Host::embedded(), get_repository_root().join(".tools/flink-sql/pyflink"));
    let (_cluster, port) = start_flink_cluster(&host, &home);
    let yaml = r#"
params: {v: null}
tasks:
  write:
    flink:
      jobmanager: 127.0.0.1:PORT
      init: create table o (v string) with ('connector' = 'filesystem', 'path' = '@DIR@/written', 'format' = 'raw')
      sql: insert into o select :v
      bind: {v: "{{ params.v }}"}
  broken: {flink: {target: local, sql: select nope}}"#;
    host.write("flow.yaml", &yaml.replace("PORT", &port.to_string()));
    let status = run_and_parse_status(&mut build_flink_command(
        &host,
        &home,
        &["flow.yaml", "--param", &format!("v={INJECTION_VALUE}")],
    ));
    assert_eq!(status["tasks"]["write"]["state"], "succeeded", "{}", read_log(&host, &status, "write"));
    let written = fs::read_dir(host.path("written"))
        .unwrap()
        .map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    assert_eq!(written.collect::<String>(), format!("{INJECTION_VALUE}\n"));
    assert_failed(&status, "broken", "had a statement fail");
    let sql = ENDLESS_JOB_SQL.replace("; ", "\", \"");
    host.write(
        "flow.yaml",
        &format!("tasks: {{a: {{flink: {{jobmanager: '127.0.0.1:{port}', sql: [\"{sql}\"]}}}}}}"),
    );
    assert_cancels(&host, &home, port);
}
