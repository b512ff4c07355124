//! Queries an AWS account: its id, its Lambda quota and functions, and whether a stack's table and bucket exist.

use crate::{settings::Group, template::DataResources};
use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http::{Method, Response};
use serde_json::Value;
use spyhop_aws_backend::SdkClients;
use spyhop_aws_client::{Aws, Service, ServiceError, convert_sdk_error, extract_xml_text};
use spyhop_primitives::Runtime;
use spyhop_table::WAKE_INDEX;
use std::time::Duration;

/// Concurrency that workers must leave to the control functions: the scheduler, the trigger and the API.
const MIN_CONTROL_CONCURRENCY: u32 = 4;

/// Concurrency that the control functions can use under load: eight stream readers, two sweeps, the API and one
/// schedule invocation.
const RECOMMENDED_CONTROL_CONCURRENCY: u64 = 12;

/// The response header by which Lambda reports that the invoked function failed.
pub const FUNCTION_ERROR_HEADER: &str = "x-amz-function-error";

/// The Lambda concurrency quota that a new account may be limited to.
pub const MIN_QUOTA: u32 = 10;

pub async fn get_account_id(aws: &Aws) -> Result<String> {
    let response = aws.signed_client().call_query(Service::STS, "GetCallerIdentity", &[]).await;
    let response = response.context("checking your AWS credentials")?;
    extract_xml_text(&response, "Account").context("the STS response has no `Account`")
}

pub async fn get_lambda_resource(aws: &Aws, path: &str) -> Result<Value> {
    let response =
        aws.signed_client().call_rest(Service::LAMBDA, Method::GET, path, &[], Bytes::new()).await?;
    Ok(serde_json::from_slice(response.body())?)
}

/// Invokes the Lambda function `name` synchronously. If it fails, the response has `FUNCTION_ERROR_HEADER`.
pub async fn invoke_function(aws: &Aws, name: &str, payload: Bytes) -> Result<Response<Bytes>> {
    let path = format!("/2015-03-31/functions/{name}/invocations");
    let client = aws.signed_client().with_timeout(Duration::from_secs(130));
    client.call_rest(Service::LAMBDA, Method::POST, &path, &[], payload).await
}

/// Returns the account's unreserved Lambda concurrency.
pub async fn get_concurrency_quota(aws: &Aws) -> Result<u32> {
    let response =
        get_lambda_resource(aws, "/2016-08-19/account-settings").await.context("reading Lambda's quotas")?;
    let quota = response["AccountLimit"]["UnreservedConcurrentExecutions"].as_u64();
    Ok(quota.context("the Lambda response has no concurrency quota")?.try_into()?)
}

/// Returns the concurrency, from 2 (Lambda's minimum) to 100, of each group that sets none. If that minimum allows, the
/// groups total at most 40% of `quota`, so that a second stack fits in the account.
pub fn compute_default_concurrency(quota: u32, groups: &[Group]) -> Result<u32> {
    let groups = groups.iter().filter(|group| group.runtime != Runtime::Machines);
    let explicit_total: u32 = groups.clone().filter_map(|group| group.concurrency).sum();
    let default_group_count = groups.filter(|group| group.concurrency.is_none()).count() as u32;
    let default_concurrency =
        ((quota * 2 / 5).saturating_sub(explicit_total) / default_group_count.max(1)).clamp(2, 100);
    let total = explicit_total + default_concurrency * default_group_count;
    if total + MIN_CONTROL_CONCURRENCY > quota {
        bail!(
            "the worker groups would run {total} functions at once, of this account's {quota}, and the scheduler \
             needs {MIN_CONTROL_CONCURRENCY}: lower `concurrency`, use fewer groups, or raise Lambda's \"Concurrent \
             executions\" in Service Quotas"
        );
    }
    Ok(default_concurrency)
}

/// Returns the total `concurrency` of the Lambda and Fargate groups. Call it after the defaults are filled in.
pub fn sum_concurrency(groups: &[Group]) -> u64 {
    let groups = groups.iter().filter(|group| group.runtime != Runtime::Machines);
    groups.filter_map(|group| group.concurrency).map(u64::from).sum()
}

/// Returns a warning if `quota - worker_concurrency` is below `RECOMMENDED_CONTROL_CONCURRENCY`.
pub fn check_spare_concurrency(quota: u32, worker_concurrency: u64) -> Option<String> {
    let spare = u64::from(quota).saturating_sub(worker_concurrency);
    (spare < RECOMMENDED_CONTROL_CONCURRENCY).then(|| {
        format!(
            "Workers leave {spare} of Lambda's {quota} concurrent executions, and the scheduler, trigger and API can \
             need {RECOMMENDED_CONTROL_CONCURRENCY}, so slots and commands may be late under load. Raise \"Concurrent \
             executions\" in Service Quotas, or lower `concurrency`."
        )
    })
}

pub fn create_dynamodb_client(aws: &Aws) -> aws_sdk_dynamodb::Client {
    aws_sdk_dynamodb::Client::new(aws.config())
}

/// Converts a 404 or a `ResourceNotFoundException` to `None`.
pub fn ignore_not_found<T>(result: Result<T>) -> Result<Option<T>> {
    let is_not_found =
        |error: &ServiceError| error.status == 404 || error.code == "ResourceNotFoundException";
    match result {
        Err(error) if error.downcast_ref().is_some_and(is_not_found) => Ok(None),
        result => result.map(Some),
    }
}

/// Whether the table exists. A table of that name that is not spyhop's is an error.
pub async fn has_table(aws: &Aws, data: &DataResources) -> Result<bool> {
    let request = create_dynamodb_client(aws).describe_table().table_name(&data.table);
    let response = ignore_not_found(request.send().await.map_err(convert_sdk_error));
    let table = response.context("looking for the table")?.and_then(|response| response.table);
    let Some(table) = table else { return Ok(false) };
    if !table.global_secondary_indexes().iter().any(|index| index.index_name() == Some(WAKE_INDEX)) {
        bail!("the table `{}` exists and is not spyhop's: choose another stack name", data.table);
    }
    Ok(true)
}

pub async fn has_bucket(aws: &Aws, data: &DataResources) -> Result<bool> {
    // Bucket names are global, and another account's bucket must never be imported.
    let request = aws.s3_client().head_bucket().bucket(&data.bucket).expected_bucket_owner(&data.account);
    let bucket = ignore_not_found(request.send().await.map_err(convert_sdk_error));
    Ok(bucket.with_context(|| format!("looking for the bucket `{}`", data.bucket))?.is_some())
}

/// Whether the table or the bucket exists. Both are checked, since either check can fail.
pub async fn has_data(aws: &Aws, data: &DataResources) -> Result<bool> {
    Ok(has_table(aws, data).await? | has_bucket(aws, data).await?)
}

#[cfg(test)]
mod tests {
    use super::{check_spare_concurrency, compute_default_concurrency};
    use crate::settings::Settings;

    #[test]
    fn fewer_than_twelve_spare_executions_give_a_warning() {
        assert!(check_spare_concurrency(10, 4).unwrap().starts_with("Workers leave 6 of Lambda's 10"));
        assert!(check_spare_concurrency(10, 1250).unwrap().starts_with("Workers leave 0 "));
        assert!(check_spare_concurrency(100, 89).is_some());
        assert_eq!(check_spare_concurrency(100, 88), None);
    }

    #[test]
    fn workers_leave_the_scheduler_its_part_of_the_quota() {
        // The quota, the `groups` setting, and the expected default concurrency (`None` for an error).
        let cases = [
            (10, "{}", Some(4)),
            (10, "{a: {}, own: {runtime: machines}}", Some(2)),
            (10, "{a: {}, b: {}}", Some(2)),
            (10, "{a: {}, b: {}, c: {}}", None),
            (10, "{default: {concurrency: 7}}", None),
            (1000, "{}", Some(100)),
            (1000, "{a: {concurrency: 350}}", Some(50)),
        ];
        for (quota, groups, expected) in cases {
            let settings = Settings::parse(&format!("groups: {groups}"), "spyhop.yaml".as_ref()).unwrap();
            let actual = compute_default_concurrency(quota, &settings.groups).ok();
            assert_eq!(actual, expected, "{groups} of {quota}");
        }
    }
}
