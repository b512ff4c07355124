use super::Statement;
use crate::settings::{FILE, Settings};
use serde_json::{Value, json};
use std::path::Path;

fn parse_grant(grant: &str) -> Result<Vec<Statement>, String> {
    let text = format!("groups:\n  default:\n    allow:\n      - {grant}\n");
    let settings = Settings::parse(&text, Path::new(FILE)).map_err(|error| error.to_string())?;
    Ok(settings.groups[0].allow.clone())
}

fn find_statement(grant: &str, action: &str) -> Option<Statement> {
    parse_grant(grant)
        .unwrap()
        .into_iter()
        .find(|statement| statement.action.iter().any(|name| name == action))
}

/// Returns the resources of `action` in `grant`, without the stack's own partition, region and account.
fn format_resources(grant: &str, action: &str) -> String {
    let format_resource = |resource: &Value| {
        let arn = resource.get("Fn::Sub").unwrap_or(resource).as_str().unwrap();
        arn.replace("arn:${AWS::Partition}:", "")
            .replace("${AWS::Region}:", "")
            .replace("${AWS::AccountId}:", "")
    };
    let resources = find_statement(grant, action).map(|statement| statement.resource).unwrap_or_default();
    Vec::from_iter(resources.iter().map(format_resource)).join(" ")
}

#[test]
fn each_action_gets_the_resource_type_that_iam_evaluates() {
    let athena = "athena: {workgroups: [w], databases: [d], read: [s3://lake/d/], write: [s3://results]}";
    let batch = "batch: {queues: [q], definitions: [d]}";
    let ecs = "ecs: {clusters: [c], definitions: [d]}";
    let cluster = "redshift: {clusters: [c], databases: [d]}";
    let cluster_user = "redshift: {clusters: [c], databases: [d], users: [u]}";
    let secret = "redshift: {workgroups: ['*'], secrets: [s]}";
    let foreign_machine = "step_functions: ['arn:aws:states:eu-west-1:123456789012:stateMachine:m']";
    for (grant, action, expected) in [
        ("glue: [a, b-*]", "glue:BatchStopJobRun", "glue:job/a glue:job/b-*"),
        ("glue: [a]", "glue:StartCrawler", ""),
        ("glue_crawler: [a]", "glue:ListCrawls", "glue:crawler/a"),
        (athena, "athena:GetQueryResults", "athena:workgroup/w"),
        (athena, "glue:GetTable", "glue:catalog glue:database/d glue:table/d/*"),
        (athena, "glue:DeleteTable", ""),
        (athena, "s3:GetObject", "s3:::lake/d/* s3:::results/*"),
        (athena, "s3:PutObject", "s3:::results/*"),
        (cluster, "redshift-data:ExecuteStatement", "redshift:cluster:c"),
        (cluster, "redshift-data:GetStatementResult", "*"),
        (cluster, "redshift:GetClusterCredentialsWithIAM", "redshift:dbname:c/d"),
        (cluster_user, "redshift:GetClusterCredentials", "redshift:dbname:c/d redshift:dbuser:c/u"),
        (
            "redshift: {workgroups: ['*']}",
            "redshift-serverless:GetCredentials",
            "redshift-serverless:workgroup/*",
        ),
        (secret, "redshift-serverless:GetCredentials", ""),
        (secret, "secretsmanager:GetSecretValue", "secretsmanager:secret:s-?????? secretsmanager:secret:s"),
        ("emr_serverless: [00fab]", "emr-serverless:StartJobRun", "emr-serverless:/applications/00fab"),
        (
            "emr_serverless: [00fab]",
            "emr-serverless:GetJobRun",
            "emr-serverless:/applications/00fab/jobruns/*",
        ),
        ("emr_step: [j-1A]", "elasticmapreduce:ListSteps", "elasticmapreduce:cluster/j-1A"),
        (
            batch,
            "batch:SubmitJob",
            "batch:job-queue/q batch:job-definition/d:* batch:job-definition/d batch:job/*",
        ),
        (batch, "batch:DescribeJobs", "*"),
        (ecs, "ecs:RunTask", "ecs:task-definition/d:* ecs:task-definition/d"),
        (ecs, "ecs:StopTask", "ecs:task/c/*"),
        ("step_functions: [m]", "states:StartExecution", "states:stateMachine:m:* states:stateMachine:m"),
        (foreign_machine, "states:StopExecution", "arn:aws:states:eu-west-1:123456789012:execution:m:*"),
        ("sagemaker: [training]", "sagemaker:StopTrainingJob", "sagemaker:training-job/spyhop*"),
        ("s3: [s3://partner/in/]", "s3:ListBucket", "s3:::partner"),
        ("pass_role: [etl]", "iam:PassRole", "iam::role/etl"),
    ] {
        assert_eq!(format_resources(grant, action), expected, "{action} in {grant}");
    }
}

#[test]
fn conditions_restrict_what_an_arn_cannot() {
    let get_condition = |grant, action| find_statement(grant, action).unwrap().condition;
    let prefix = json!({"StringLike": {"s3:prefix": "in/*"}});
    assert_eq!(get_condition("s3: [s3://partner/in/]", "s3:ListBucket"), Some(prefix));
    assert_eq!(get_condition("s3: [s3://partner]", "s3:ListBucket"), None);
    let cluster = json!({"Fn::Sub": "arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:cluster/c"});
    let ecs_condition = get_condition("ecs: {clusters: [c], definitions: [d]}", "ecs:RunTask");
    assert_eq!(ecs_condition, Some(json!({"ArnLike": {"ecs:cluster": [cluster]}})));
    let role_condition = get_condition("pass_role: [etl]", "iam:PassRole").unwrap();
    assert_eq!(role_condition["StringEquals"]["iam:PassedToService"][0], "ecs-tasks.amazonaws.com");
}

#[test]
fn an_explicit_resource_keeps_its_policy_variables() {
    let arn = "arn:aws:s3:::home/${aws:userid}";
    let statement =
        find_statement(&format!("{{actions: ['s3:GetObject'], resources: ['{arn}']}}"), "s3:GetObject");
    assert_eq!(statement.unwrap().resource, [arn]);
}

#[test]
fn an_invalid_grant_is_reported_with_its_line() {
    for (grant, expected) in [
        ("glue_crawlr: [a]", "4: unknown field `glue_crawlr`: did you mean `glue_crawler`?"),
        ("glue: a", "4: expected a list here, such as [a, b]"),
        (
            "glue: []",
            "4: this grant is empty: give `actions` and `resources`, or a short form such as `glue: [JOB]`",
        ),
        ("actions: ['s3:GetObject']", "4: a grant needs at least one action and one resource"),
        ("glue:\n        - a\n        - ${Table}", "6: `${Table}` is not a Glue job's name or its ARN"),
        (
            "glue: ['arn:aws:glue:us-east-1:123456789012:crawler/a']",
            "4: `arn:aws:glue:us-east-1:123456789012:crawler/a` is not a Glue job's name or its ARN",
        ),
        ("emr_step: [nightly]", "4: `nightly` is not an EMR cluster's id (j-…) or its ARN"),
        ("pass_role: ['*']", "4: `*` is not a role's name (which cannot start with `*`) or its ARN"),
        (
            "s3: ['s3://partner/*/in']",
            "4: `s3://partner/*/in` is not an S3 location: use s3://BUCKET/PREFIX, without wildcards, templates or `$`",
        ),
        ("athena: {databases: [d]}", "4: `athena` needs `workgroups`, such as [primary]"),
        (
            "redshift: {workgroups: [main]}",
            "4: `main` is not a Redshift Serverless workgroup's id (a UUID) or its ARN",
        ),
        ("redshift: {clusters: [c]}", "4: `clusters` needs `databases`, or `secrets` without `users`"),
        (
            "batch: {queues: [q], definitions: []}",
            "4: `batch` needs at least one entry in `queues` and in `definitions`",
        ),
    ] {
        let message = parse_grant(grant).unwrap_err();
        assert_eq!(message.lines().next().unwrap(), format!("{FILE}:{expected}"));
    }
}
