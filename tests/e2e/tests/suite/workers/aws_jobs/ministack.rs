//! The jobs that MiniStack executes, rather than only records.

use super::super::{assert_failed, get_output, run_workflow};
use serde_json::{Value, json};
use spyhop_aws_backend::SdkClients;
use spyhop_aws_client::Service;
use spyhop_e2e::{Emulator, Host, block_on, expect_str};
use std::sync::{Arc, LazyLock};

const ROLE: &str = "arn:aws:iam::000000000000:role/job";

/// The shared emulator may be another product, which lacks these services.
static MINISTACK: LazyLock<Arc<Emulator>> = LazyLock::new(|| Emulator::start_ministack(false));

fn create_host() -> Host {
    Host::embedded().with_env_vars(&MINISTACK.env_vars())
}

fn create_bucket(bucket: &str, key: &str, content: &str) {
    let s3 = MINISTACK.aws.s3_client();
    block_on(s3.create_bucket().bucket(bucket).send()).unwrap();
    block_on(s3.put_object().bucket(bucket).key(key).body(content.as_bytes().to_vec().into()).send())
        .unwrap();
}

#[test]
fn athena_queries_a_table_in_s3() {
    create_bucket("sales", "orders/1.csv", "1,it's\n2,it's\n3,other\n");
    let yaml = r#"
tasks:
  table:
    athena:
      query: >
        create external table orders (id int, customer string)
        row format delimited fields terminated by ',' location :location
      bind: {location: "s3://sales/orders/"}
      database: sales
      output_location: s3://sales/results/
  ids:
    needs: table
    athena:
      query: select id from :table where customer = :customer order by id
      bind: {customer: "it's"}
      identifiers: {table: orders}
      fetch: all
      database: sales
      output_location: s3://sales/results/
  invalid:
    needs: table
    athena: {query: select no_such_column from orders, database: sales, output_location: "s3://sales/results/"}"#;
    MINISTACK.call_json(Service::GLUE, "CreateDatabase", json!({"DatabaseInput": {"Name": "sales"}}));
    let run = run_workflow(&create_host(), yaml, &[]);
    assert_eq!(get_output(&run, "ids", "id"), "[1,2]");
    assert_failed(&run, "invalid", "no_such_column");
}

#[test]
fn glue_runs_a_python_shell_script() {
    let host = create_host();
    let success_script = host.expand_placeholders("open('@DIR@/marker', 'w').write('ran')");
    for (job, script) in [("succeeds", success_script.as_str()), ("fails", "raise SystemExit('7 bad rows')")]
    {
        create_bucket(job, &format!("{job}.py"), script);
        let command = json!({"Name": "pythonshell", "ScriptLocation": format!("s3://{job}/{job}.py")});
        MINISTACK.call_json(
            Service::GLUE,
            "CreateJob",
            json!({"Name": job, "Role": ROLE, "Command": command}),
        );
    }
    let run =
        run_workflow(&host, "tasks: {succeeds: {glue: {job: succeeds}}, fails: {glue: {job: fails}}}", &[]);
    assert_eq!(run["tasks"]["succeeds"]["state"], "succeeded", "{run:#}");
    assert_eq!(host.read_lines("marker"), ["ran"]);
    assert_failed(&run, "fails", "which ended as FAILED: 7 bad rows");
}

#[test]
fn step_functions_returns_the_output_of_its_execution() {
    let state = json!({"Type": "Pass", "Parameters": {"next.$": "States.MathAdd($.day, 1)"}, "End": true});
    let definition = json!({"StartAt": "Add", "States": {"Add": state}}).to_string();
    let input = json!({"name": "add", "roleArn": ROLE, "definition": definition});
    let state_machine = MINISTACK.call_json(Service::STEP_FUNCTIONS, "CreateStateMachine", input);
    let fields = json!({"state_machine": expect_str(&state_machine["stateMachineArn"]), "input": {"day": 7}});
    let run =
        run_workflow(&create_host(), &json!({"tasks": {"add": {"step_functions": fields}}}).to_string(), &[]);
    assert_eq!(serde_json::from_str::<Value>(get_output(&run, "add", "output")).unwrap(), json!({"next": 8}));
}
