//! `glue_crawler`: a crawl. It has neither a token nor an id, so the start step records the crawler's `LastCrawl`, and
//! the job has ended once that changes.

use super::api::{CancelApi, ConsolePage, JobApi, JobIdentity, JobKind, StartApi, StatusApi, get_text};
use super::client::{CallError, ErrorKind};
use super::job::AwsJob;
use crate::task::Task;
use async_trait::async_trait;
use serde_json::{Value, json};
use spyhop_aws_client::{Service, encode_path_segment};
use spyhop_task_kinds::{ValidationError, kinds::glue_crawler::Fields};
use spyhop_worker::{JobError, JobPhase, JobService, JobStatus};
use spyhop_worker_protocol::ExternalJob;

pub static API: JobApi = JobApi {
    service: Service::GLUE,
    routes: &[],
    label: "Glue crawler",
    event_type: "Glue Crawler State Change",
    start: StartApi { limit_errors: &["CrawlerRunning"], ..StartApi::new("StartCrawler", None) },
    search: None,
    status: StatusApi {
        action: "GetCrawler",
        state_path: "/Crawler/LastCrawl/Status",
        success_state: "SUCCEEDED",
        failure_states: &["FAILED", "CANCELLED"],
        reason_paths: &["/Crawler/LastCrawl/ErrorMessage"],
    },
    cancel: CancelApi::new("StopCrawler", &["STOPPING"]),
};

/// The key in [`ExternalJob::handle`] of the start time of the crawl before the job's.
const PREVIOUS_CRAWL: &str = "previous_crawl";
/// A crawl that starts this long before the attempt counts as the attempt's, to allow for clock skew.
const CLOCK_TOLERANCE_MILLISECONDS: i64 = 5_000;

impl JobKind for Fields {
    fn get_api(&self) -> &'static JobApi {
        &API
    }

    fn build_start_input(&self, _identity: &JobIdentity) -> Result<Value, ValidationError> {
        Ok(self.build_status_input(&self.crawler))
    }

    fn derive_id(&self, _identity: &JobIdentity) -> String {
        self.crawler.clone()
    }

    fn build_status_input(&self, id: &str) -> Value {
        json!({"Name": id})
    }

    fn build_console_page(&self, id: &str) -> ConsolePage {
        ConsolePage::new("glue", format!("/v2/data-catalog/crawlers/view/{}", encode_path_segment(id)))
    }
}

pub async fn run_crawler(task: &Task<'_>) -> anyhow::Result<()> {
    let fields: Fields = task.parse_fields()?;
    task.advance_job(&Crawl { inner: AwsJob::new(task, &fields).await?, crawler: &fields.crawler }).await
}

struct Crawl<'a> {
    inner: AwsJob<'a>,
    crawler: &'a str,
}

/// Returns when the last finished crawl started, in Unix milliseconds. It is 0 if there is none.
fn get_last_crawl_time(description: &Value) -> i64 {
    (description["Crawler"]["LastCrawl"]["StartTime"].as_f64().unwrap_or_default() * 1000.0) as i64
}

fn get_active_state(description: &Value) -> Option<&str> {
    get_text(description, "/Crawler/State").filter(|state| *state != "READY")
}

fn set_previous_crawl(mut job: ExternalJob, start_time: i64) -> ExternalJob {
    job.handle.insert(PREVIOUS_CRAWL.into(), start_time.to_string());
    job
}

fn parse_status(job: &ExternalJob, description: &Value) -> Option<JobStatus> {
    let has_ended = job.handle.get(PREVIOUS_CRAWL) != Some(&get_last_crawl_time(description).to_string());
    match get_active_state(description) {
        // A crawler that is `RUNNING` after the job's crawl has ended is running a later crawl.
        Some(state) if !has_ended || state == "STOPPING" => {
            Some(JobStatus { state: state.into(), phase: JobPhase::Running })
        }
        _ => API.status.parse_status(description).filter(|_| has_ended),
    }
}

#[async_trait]
impl JobService for Crawl<'_> {
    fn is_start_idempotent(&self) -> bool {
        false
    }

    async fn start(&self, token: &str) -> Result<ExternalJob, JobError> {
        let description = self.inner.fetch_description(self.crawler).await.map_err(|error| {
            // No start request has been sent, so this error cannot have started a crawl.
            let kind = if error.kind == ErrorKind::Unknown { ErrorKind::Transient } else { error.kind };
            self.inner.convert_start_error(CallError { kind, ..error })
        })?;
        if let Some(state) = get_active_state(&description) {
            let message = format!("`{}` is {state} for another crawl", self.crawler);
            return Err(self.inner.convert_start_error(CallError { kind: ErrorKind::Transient, message }));
        }
        Ok(set_previous_crawl(self.inner.start(token).await?, get_last_crawl_time(&description)))
    }

    /// Returns any crawl that started after the attempt did, even another caller's, since every crawl reads the same
    /// data.
    async fn find(&self, _token: &str) -> Result<Option<ExternalJob>, JobError> {
        let description = self.inner.fetch_description(self.crawler).await;
        let description = description.map_err(|error| self.inner.convert_search_error(&error))?;
        let context = self.inner.task.context;
        let earliest_time = context.started_at.timestamp_millis() - CLOCK_TOLERANCE_MILLISECONDS;
        let elapsed_milliseconds = description["Crawler"]["CrawlElapsedTime"].as_i64().unwrap_or_default();
        let started_after_attempt =
            context.clock.now().timestamp_millis() - elapsed_milliseconds >= earliest_time;
        let last_crawl_time = get_last_crawl_time(&description);
        let previous_crawl_time = match get_active_state(&description) {
            Some("RUNNING") if started_after_attempt => last_crawl_time,
            _ if last_crawl_time >= earliest_time => 0,
            _ => return Ok(None),
        };
        Ok(Some(set_previous_crawl(self.inner.build_job(self.crawler.into()), previous_crawl_time)))
    }

    async fn check(&self, job: &ExternalJob) -> Result<JobStatus, JobError> {
        self.inner.check_with(job, |description| parse_status(job, description)).await
    }

    /// `StopCrawler` stops whichever crawl is running, so it is sent only while that is the job's.
    async fn cancel(&self, job: &ExternalJob) -> Result<(), JobError> {
        if self.check(job).await?.state == "RUNNING" { self.inner.cancel(job).await } else { Ok(()) }
    }

    async fn collect_outputs(&self, job: &ExternalJob) -> Result<(), JobError> {
        self.inner.collect_outputs(job).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_crawl_after_the_previous_one_gives_a_result() {
        let job = set_previous_crawl(ExternalJob::default(), 1_000);
        let get_phase = |state: &str, start_time: u32| {
            let last_crawl = json!({"Status": "SUCCEEDED", "StartTime": start_time});
            parse_status(&job, &json!({"Crawler": {"State": state, "LastCrawl": last_crawl}}))
                .map(|status| status.phase)
        };
        assert_eq!(get_phase("READY", 1), None);
        assert_eq!(get_phase("RUNNING", 1), Some(JobPhase::Running));
        assert_eq!(get_phase("STOPPING", 2), Some(JobPhase::Running));
        assert_eq!(get_phase("READY", 2), Some(JobPhase::Succeeded));
        assert_eq!(get_phase("RUNNING", 2), Some(JobPhase::Succeeded));
    }
}
