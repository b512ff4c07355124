//! Delivery of queue messages, stream records, notifications and secrets between the deployed functions and AWS.

use aws_sdk_sqs::types::QueueAttributeName::{
    self, ApproximateNumberOfMessages, ApproximateNumberOfMessagesNotVisible,
};
use serde_json::{Value, json};
use spyhop_aws_backend::SdkClients;
use spyhop_aws_client::{Service, extract_xml_text};
use spyhop_e2e::{Emulator, Host, Stack, block_on, expect_str, wait_for, wait_until};

/// The root user's SQS client, and the URL of a queue on the emulator.
struct Queue(aws_sdk_sqs::Client, String);

impl Queue {
    /// Creates a queue that SNS and EventBridge may send to.
    fn create(emulator: &Emulator, name: &str) -> Self {
        let sqs = emulator.aws.sqs_client();
        let senders = json!({"Service": ["sns.amazonaws.com", "events.amazonaws.com"]});
        let statement =
            json!({"Effect": "Allow", "Principal": senders, "Action": "sqs:SendMessage", "Resource": "*"});
        let policy = json!({"Version": "2012-10-17", "Statement": [statement]}).to_string();
        let create = sqs.create_queue().queue_name(name).attributes(QueueAttributeName::Policy, policy);
        Self(sqs, block_on(create.send()).unwrap().queue_url.unwrap())
    }

    fn get_attribute(&self, name: QueueAttributeName) -> String {
        let reply =
            block_on(self.0.get_queue_attributes().queue_url(&self.1).attribute_names(name.clone()).send());
        reply.unwrap().attributes.unwrap()[&name].clone()
    }

    fn send(&self, body: &str) {
        block_on(self.0.send_message().queue_url(&self.1).message_body(body).send()).unwrap();
    }

    fn take_message(&self) -> String {
        let receive =
            || block_on(self.0.receive_message().queue_url(&self.1).send()).unwrap().messages?.pop();
        let message = wait_for("a message", receive);
        block_on(
            self.0.delete_message().queue_url(&self.1).set_receipt_handle(message.receipt_handle).send(),
        )
        .unwrap();
        message.body.unwrap()
    }

    fn wait_until_empty(&self) {
        let counts = [ApproximateNumberOfMessages, ApproximateNumberOfMessagesNotVisible];
        wait_until("the queue to drain", || {
            counts.iter().all(|count| self.get_attribute(count.clone()) == "0")
        });
    }
}

/// Enables or disables the event source mapping from `group`'s queue to its worker function.
fn set_workers_enabled(stack: &Stack, group: &str, is_enabled: bool) {
    let call_lambda = |method, path: &str, input| {
        stack.emulator.call_rest(
            Service::LAMBDA,
            method,
            &format!("/2015-03-31/event-source-mappings{path}"),
            input,
        )
    };
    let listed = call_lambda("GET", &format!("?FunctionName={}_worker_{group}", stack.name), None);
    let mapping = format!("/{}", expect_str(&listed["EventSourceMappings"][0]["UUID"]));
    call_lambda("PUT", &mapping, Some(json!({"Enabled": is_enabled})));
    wait_until("the mapping", || {
        call_lambda("GET", &mapping, None)["State"] == if is_enabled { "Enabled" } else { "Disabled" }
    });
}

#[test]
fn a_message_delivered_twice_runs_its_command_once() {
    let host = Host::deployed();
    let stack = host.stack().unwrap();
    let queue = Queue(stack.emulator.aws.sqs_client(), stack.settings.queue_url("held").unwrap());
    let name =
        host.apply("twice", "tasks: {a: {worker: held, shell: 'echo ran >> @DIR@/ledger; sleep 0.5'}}");
    set_workers_enabled(stack, "held", false);
    let run = host.start_run(&name, &[]);
    let message = queue.take_message();
    queue.send(&message);
    queue.send(&message);
    set_workers_enabled(stack, "held", true);
    assert_eq!(host.wait_for_final_state(&run, "succeeded")["tasks"]["a"]["attempts"], 1);

    // Deliver it once more, now that the attempt has an outcome.
    queue.send(&message);
    queue.wait_until_empty();
    assert_eq!(host.read_lines("ledger"), ["ran"]);
}

/// One test, because each part needs a stack on which nothing else has gone wrong.
#[test]
fn a_healthy_stack_sends_its_notifications_and_logs_only_undecodable_records() {
    let host = Host::with_stack(Stack::deploy(Emulator::shared(), "event_bus: default"));
    let stack = host.stack().unwrap();
    let [sns_queue, event_bus_queue] =
        ["pages", "changes"].map(|name| Queue::create(&stack.emulator, &format!("{}-{name}", stack.name)));
    let call_sns = |action, params: &[(&str, &str)]| {
        block_on(stack.emulator.aws.signed_client().call_query(Service::SNS, action, params)).unwrap()
    };
    let topic = extract_xml_text(&call_sns("CreateTopic", &[("Name", &stack.name)]), "TopicArn").unwrap();
    let get_arn = |queue: &Queue| queue.get_attribute(QueueAttributeName::QueueArn);
    call_sns("Subscribe", &[("TopicArn", &topic), ("Protocol", "sqs"), ("Endpoint", &get_arn(&sns_queue))]);
    let pattern = json!({"source": ["spyhop"], "detail": {"stack": [stack.name], "state": ["succeeded"]}});
    let call_events = |action, input| stack.emulator.call_json(Service::EVENTS, action, input);
    call_events("PutRule", json!({"Name": stack.name, "EventPattern": pattern.to_string()}));
    call_events(
        "PutTargets",
        json!({"Rule": stack.name, "Targets": [{"Id": "queue", "Arn": get_arn(&event_bus_queue)}]}),
    );

    let workflow =
        format!("notify: [{{events: [succeeded], sns: '{topic}'}}]\ntasks: {{a: {{shell: echo hi}}}}");
    let name = host.apply("notifies", &workflow);
    let run = host.start_run(&name, &[]);
    host.wait_for_final_state(&run, "succeeded");
    let notification: Value =
        expect_str(&sns_queue.take_message().parse::<Value>().unwrap()["Message"]).parse().unwrap();
    assert_eq!((expect_str(&notification["event"]), expect_str(&notification["run"])), ("succeeded", &*run));
    assert_eq!(event_bus_queue.take_message().parse::<Value>().unwrap()["detail"]["run"], run);

    stack.sweep();
    let read_control_plane_logs = || {
        stack
            .read_log_lines()
            .unwrap()
            .into_iter()
            .filter(|line| !line.contains("worker"))
            .collect::<Vec<_>>()
    };
    assert_eq!(read_control_plane_logs(), Vec::<String>::new());

    for function in ["scheduler", "trigger"] {
        let keys = json!({"pk": {"S": format!("torn-for-{function}")}, "sk": {"S": "-"}});
        let record =
            json!({"eventName": "MODIFY", "dynamodb": {"Keys": keys, "NewImage": {"body": {"B": "?"}}}});
        stack.invoke(function, &json!({"Records": [record]})).unwrap();
    }
    wait_until("both records in the log", || {
        read_control_plane_logs().iter().filter(|line| line.contains("torn-for")).count() == 2
    });
    host.run(&["doctor", "--read-only"])
        .assert_stdout_contains("torn-for-scheduler")
        .assert_stdout_contains("torn-for-trigger");
}

#[test]
fn a_secret_comes_from_parameter_store_or_else_from_secrets_manager() {
    let host = Host::deployed();
    let stack = host.stack().unwrap();
    for name in ["both-@ID@", "managed-@ID@"] {
        let name = format!("spyhop/{}/default/{}", stack.name, host.expand_placeholders(name));
        let input =
            json!({"Name": name, "SecretString": "from the manager", "ClientRequestToken": "0".repeat(32)});
        stack.emulator.call_json(Service::SECRETS_MANAGER, "CreateSecret", input);
    }
    host.run_with_input(&["secret", "set", "both-@ID@"], "from the store").assert_exit_code(0);
    let workflow = r#"
tasks:
  a:
    env: {A: {secret: both-@ID@}, B: {secret: managed-@ID@}}
    shell: printf '%s\n' "$A" "$B" > @DIR@/values
"#;
    host.wait_for_final_state(&host.start_run(&host.apply("secrets", workflow), &[]), "succeeded");
    assert_eq!(host.read_lines("values"), ["from the store", "from the manager"]);
    host.run(&["secret", "list"])
        .assert_exit_code(0)
        .assert_contains(&host.expand_placeholders("both-@ID@"))
        .assert_contains(&host.expand_placeholders("managed-@ID@"));
    host.run(&["secret", "delete", "managed-@ID@"])
        .assert_exit_code(1)
        .assert_stderr_contains("Secrets Manager");
}
