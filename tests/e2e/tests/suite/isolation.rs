//! What a task can do with its worker's credentials, on an emulator that enforces the template's roles.

use anyhow::Result;
use aws_sdk_dynamodb::types::AttributeValue;
use serde_json::json;
use spyhop_aws_backend::{AwsSecrets, S3Blobs, SdkClients};
use spyhop_aws_client::{Aws, Service, ServiceError, convert_sdk_error};
use spyhop_e2e::{Host, Stack, block_on};
use spyhop_ports::{Blobs, Secrets};
use spyhop_primitives::AttemptKey;
use std::collections::HashMap;

/// A condition that is false for every item, so that an authorized write changes nothing in the shared stack.
const FALSE_CONDITION: &str = "attribute_exists(pk) AND attribute_not_exists(pk)";
/// The partition key of every workflow record. The sort key is the workflow's name.
const WORKFLOWS_PARTITION: &str = "workflows";

type ItemKey = HashMap<String, AttributeValue>;

fn build_key(partition_key: &str, sort_key: &str) -> Option<ItemKey> {
    let attributes = [("pk", partition_key), ("sk", sort_key)];
    Some(attributes.map(|(name, value)| (name.into(), AttributeValue::S(value.into()))).into())
}

fn build_attempt_key(group: &str) -> Option<ItemKey> {
    build_key(AttemptKey::new(group, "x").as_str(), "-")
}

fn has_error_code(error: &anyhow::Error, code: &str) -> bool {
    error.downcast_ref::<ServiceError>().is_some_and(|service_error| service_error.code.contains(code))
}

/// Treats a failed condition as success, because DynamoDB evaluates it only for an authorized request.
fn ignore_failed_condition(result: Result<()>) -> Result<()> {
    result.or_else(|error| if has_error_code(&error, "ConditionalCheckFailed") { Ok(()) } else { Err(error) })
}

macro_rules! send_request {
    ($request:expr) => {
        ignore_failed_condition($request.send().await.map(drop).map_err(convert_sdk_error))
    };
}

/// Sends an `UpdateItem` of an attribute that workers may write, under `FALSE_CONDITION`. Returns `Ok` if it was
/// authorized. MiniStack does not enforce the policy's list of attributes, so `iam.rs` evaluates that.
async fn try_update_item(aws: &Aws, stack: &Stack, key: Option<ItemKey>) -> Result<()> {
    let request = aws_sdk_dynamodb::Client::new(aws.config())
        .update_item()
        .table_name(stack.settings.table()?)
        .set_key(key)
        .update_expression("SET nonce = :value")
        .expression_attribute_values(":value", AttributeValue::S("x".into()))
        .condition_expression(FALSE_CONDITION);
    send_request!(request)
}

/// Tries every action that is forbidden to a task of the group `default`. The root user can perform each.
async fn try_forbidden_actions(
    aws: &Aws,
    stack: &Stack,
    workflow: &str,
    secret: &str,
) -> Vec<(&'static str, Result<()>)> {
    let settings = &stack.settings;
    let (dynamodb, table) = (aws_sdk_dynamodb::Client::new(aws.config()), settings.table().unwrap());
    let (sqs, queue) = (aws.sqs_client(), settings.queue_url("own").unwrap());
    let (blobs, secrets) = (S3Blobs::new(aws, settings).unwrap(), AwsSecrets::new(aws, settings));
    let key = || build_key(WORKFLOWS_PARTITION, workflow);
    let put = dynamodb.put_item().table_name(table).condition_expression(FALSE_CONDITION);
    let delete = dynamodb.delete_item().table_name(table).condition_expression(FALSE_CONDITION);
    let partition_key = AttributeValue::S(WORKFLOWS_PARTITION.into());
    let query = dynamodb.query().table_name(table).key_condition_expression("pk = :pk");
    let invoke_path = format!("/2015-03-31/functions/{}_trigger/invocations", stack.name);
    let sweep = json!({"signal": "sweep"}).to_string().into();
    vec![
        ("write a workflow record", send_request!(put.set_item(key()))),
        ("read a workflow record", send_request!(dynamodb.get_item().table_name(table).set_key(key()))),
        (
            "query the workflow records",
            send_request!(query.expression_attribute_values(":pk", partition_key)),
        ),
        ("scan the table", send_request!(dynamodb.scan().table_name(table).limit(1))),
        ("delete a workflow record", send_request!(delete.set_key(key()))),
        ("update a workflow record", try_update_item(aws, stack, key()).await),
        ("update another group's attempt", try_update_item(aws, stack, build_attempt_key("other")).await),
        ("write a frozen value", blobs.put("frozen/x", "x".into()).await),
        ("read a frozen value", blobs.get("frozen/x").await.map(drop)),
        ("write another group's log", blobs.put("logs/other/x", "x".into()).await),
        ("read another group's log", blobs.get("logs/other/x").await.map(drop)),
        ("write another group's files", blobs.put("files/other/x", "x".into()).await),
        ("read another group's files", blobs.get("files/other/x").await.map(drop)),
        ("replace its own group's files", blobs.put("files/default/x", "x".into()).await),
        (
            "list the bucket",
            send_request!(aws.s3_client().list_objects_v2().bucket(settings.bucket().unwrap())),
        ),
        (
            "receive another group's work",
            send_request!(sqs.receive_message().queue_url(&queue).visibility_timeout(0)),
        ),
        (
            "send work to another group",
            send_request!(sqs.send_message().queue_url(&queue).message_body("{}").delay_seconds(900)),
        ),
        ("set a secret", secrets.set("other", secret, "x").await),
        ("read another group's secret", secrets.get("other", secret).await.map(drop)),
        ("read a webhook's secret", secrets.get("notify", secret).await.map(drop)),
        (
            "invoke the trigger",
            aws.signed_client()
                .call_rest(Service::LAMBDA, http::Method::POST, &invoke_path, &[], sweep)
                .await
                .map(drop),
        ),
    ]
}

#[test]
fn a_task_can_access_only_its_own_groups_resources() {
    let host = Host::with_stack(Stack::with_iam_enforced());
    let (stack, secret) = (host.stack().unwrap(), host.expand_placeholders("isolated-@ID@"));
    let yaml = "tasks: {a: {shell: printenv AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN > @DIR@/keys}}";
    let workflow = host.apply("keys", yaml);
    host.wait_for_final_state(&host.start_run(&workflow, &[]), "succeeded");
    let keys = host.read_lines("keys");
    let task_aws = stack.emulator.aws.with_session(&keys[0], &keys[1], &keys[2]);

    let get_record = aws_sdk_dynamodb::Client::new(stack.emulator.aws.config())
        .get_item()
        .table_name(stack.settings.table().unwrap())
        .set_key(build_key(WORKFLOWS_PARTITION, &workflow));
    assert!(block_on(get_record.send()).unwrap().item.is_some(), "the probes must use a real item's key");
    for (action, result) in block_on(try_forbidden_actions(&stack.emulator.aws, stack, &workflow, &secret)) {
        result.unwrap_or_else(|error| panic!("the root user cannot {action}: {error:#}"));
    }
    for (action, result) in block_on(try_forbidden_actions(&task_aws, stack, &workflow, &secret)) {
        let error = result.expect_err(action);
        assert!(has_error_code(&error, "AccessDenied"), "{action}: {error:#}");
    }

    // The same credentials can access the group's own attempts, secrets and logs.
    block_on(try_update_item(&task_aws, stack, build_attempt_key("default"))).unwrap();
    let own_secrets = AwsSecrets::new(&task_aws, &stack.settings);
    assert_eq!(block_on(own_secrets.get("default", &secret)).unwrap(), None);
    block_on(S3Blobs::new(&task_aws, &stack.settings).unwrap().put("logs/default/x", "x".into())).unwrap();
}
