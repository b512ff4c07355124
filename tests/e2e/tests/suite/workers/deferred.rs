//! Deferred attempts on a stack: job events, and the steps of each runtime.

use super::fleet::{STACK, start_worker};
use super::mock::take_message;
use super::{fargate::build_worker_command, mock::build_ecs_env};
use aws_sdk_sqs::types::QueueAttributeName;
use serde_json::{Value, json};
use spyhop_aws_backend::SdkClients;
use spyhop_aws_client::Service;
use spyhop_e2e::{BackgroundProcess, Emulator, Host, Stack, block_on, expect_str, wait_for, wait_until};
use spyhop_worker_protocol::Message;

/// Creates a role for a state machine that calls no service, and returns its ARN.
fn create_role(host: &Host) -> String {
    let statement = json!({"Effect": "Allow", "Principal": {"Service": "states.amazonaws.com"}, "Action": "sts:AssumeRole"});
    let policy = json!({"Version": "2012-10-17", "Statement": [statement]}).to_string();
    let (name, client) =
        (host.expand_placeholders("states-@ID@"), host.stack().unwrap().emulator.aws.signed_client());
    let parameters = [("RoleName", name.as_str()), ("AssumeRolePolicyDocument", &policy)];
    block_on(client.call_query(Service::IAM, "CreateRole", &parameters)).unwrap();
    format!("arn:aws:iam::000000000000:role/{name}")
}

/// Creates a state machine that waits for `seconds`, and applies a workflow whose task `a` runs it on `group`.
fn apply_job_workflow(host: &Host, group: &str, seconds: u32) -> String {
    let definition =
        json!({"StartAt": "wait", "States": {"wait": {"Type": "Wait", "Seconds": seconds, "End": true}}});
    let input = json!({
        "name": host.expand_placeholders("wait-@ID@"),
        "definition": definition.to_string(),
        "roleArn": create_role(host),
    });
    let arn = &host.stack().unwrap().emulator.call_json(Service::STEP_FUNCTIONS, "CreateStateMachine", input)
        ["stateMachineArn"];
    host.apply("job", &format!("tasks: {{a: {{worker: {group}, step_functions: {{state_machine: {arn}}}}}}}"))
}

/// Returns the ECS tasks that the launcher of the group `big` started for `run`.
fn list_ecs_tasks(run: &str) -> Vec<Value> {
    let cluster = format!("{}_big", STACK.name);
    let arns =
        STACK.emulator.call_json(Service::ECS, "ListTasks", json!({"cluster": cluster}))["taskArns"].take();
    if arns.get(0).is_none() {
        return Vec::new();
    }
    let response =
        STACK.emulator.call_json(Service::ECS, "DescribeTasks", json!({"cluster": cluster, "tasks": arns}));
    let tasks = response["tasks"].as_array().unwrap().iter();
    tasks.filter(|task| task["startedBy"] == format!("spyhop-{run}")).cloned().collect()
}

/// The first probe is due after 15 minutes, which is far beyond `WAIT_TIMEOUT`. So only the event can end the task.
#[test]
fn a_jobs_event_ends_its_task_before_the_first_probe() {
    let settings = "groups: {default: {allow: [{step_functions: ['wait-*']}]}}";
    let host = Host::with_stack(Stack::deploy(Emulator::shared(), settings));
    let run = host.start_run(&apply_job_workflow(&host, "default", 5), &[]);
    host.wait_for_final_state(&run, "succeeded");
    host.run(&["logs", &run, "a"])
        .assert_stdout_contains("is RUNNING")
        .assert_stdout_contains("is SUCCEEDED");

    let stack = host.stack().unwrap();
    host.run(&["doctor", "--read-only"]).assert_stdout_contains("the scheduler receives them");
    stack.emulator.call_json(
        Service::EVENTS,
        "DisableRule",
        json!({"Name": format!("{}_job_events", stack.name)}),
    );
    host.run(&["doctor", "--read-only"]).assert_stdout_contains("_job_events` is disabled");
}

#[test]
fn a_fargate_group_runs_an_aws_job_without_an_ecs_task() {
    let host = Host::with_stack(STACK.clone());
    let run = host.start_run(&apply_job_workflow(&host, "big", 3), &[]);
    host.wait_for_final_state(&run, "succeeded");
    assert_eq!(list_ecs_tasks(&run), Vec::<Value>::new());
}

#[test]
fn each_poll_of_a_script_is_an_ecs_task_with_its_own_message() {
    let host = Host::with_stack(STACK.clone());
    let script = "echo poll >> @DIR@/polls; test $(wc -l < @DIR@/polls) = 2 || exit 75";
    let run = host.start_run(
        &host.apply("poll", &format!("tasks: {{a: {{worker: big, poll: 1s, shell: '{script}'}}}}")),
        &[],
    );
    for step in 0..2 {
        let build_env = |task: Value| {
            let input = json!({"taskDefinition": task["taskDefinitionArn"]});
            let mut response = STACK.emulator.call_json(Service::ECS, "DescribeTaskDefinition", input);
            build_ecs_env(&(task, response["taskDefinition"].take()), "worker")
        };
        let is_message_key =
            |(name, key): &(String, String)| name == "SPYHOP_MESSAGE" && key.ends_with(&format!("-{step}"));
        let env = wait_for("the step's ECS task", || {
            list_ecs_tasks(&run).into_iter().map(build_env).find(|env| env.iter().any(is_message_key))
        });
        BackgroundProcess::start(&mut build_worker_command(&host, env)).wait_for_exit().assert_exit_code(0);
    }
    host.wait_for_final_state(&run, "succeeded");
    assert_eq!(host.read_lines("polls"), ["poll", "poll"]);
}

#[test]
fn a_daemon_deletes_an_unchanged_probe_and_a_stale_step_without_a_write() {
    let host = Host::with_stack(STACK.clone());
    let run = host.start_run(&apply_job_workflow(&host, "probes", 600), &[]);
    let start: Message = serde_json::from_str(&take_message(&STACK, "probes")).unwrap();
    let (sqs, url) = (STACK.emulator.aws.sqs_client(), STACK.settings.queue_url("probes").unwrap());
    let send_message = |message: &Message| {
        let body = serde_json::to_string(message).unwrap();
        block_on(sqs.send_message().queue_url(&url).message_body(body).send()).unwrap();
    };
    let table = STACK.emulator.aws.open_table(&STACK.settings).unwrap();
    let get_attempt = || block_on(table.get_attempts(std::slice::from_ref(&start.key))).unwrap().pop();
    send_message(&start);
    let _worker = start_worker(&host, "probes", "prober", &[]);
    let deferred =
        wait_for("the attempt to be deferred", || get_attempt().filter(|attempt| attempt.is_deferred()));

    let job = deferred.deferral.clone().unwrap().job.unwrap();
    send_message(&Message { step: deferred.step, probe: Some(Box::new(job)), ..start.clone() });
    send_message(&Message { step: deferred.step + 1, ..start.clone() });
    wait_until("both messages to be deleted", || {
        let request = sqs.get_queue_attributes().queue_url(&url).attribute_names(QueueAttributeName::All);
        let counts = block_on(request.send()).unwrap().attributes.unwrap();
        counts[&QueueAttributeName::ApproximateNumberOfMessages] == "0"
            && counts[&QueueAttributeName::ApproximateNumberOfMessagesNotVisible] == "0"
    });
    assert_eq!(get_attempt(), Some(deferred));
    host.run_json(&["stop", &run]);
    assert_eq!(expect_str(&host.wait_for_final_state(&run, "stopped")["tasks"]["a"]["state"]), "stopped");
}
