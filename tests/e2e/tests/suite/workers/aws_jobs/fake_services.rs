//! The behaviour of each fake service: its tokens, concurrency limits, states and results.

use serde_json::{Value, json};
use std::time::SystemTime;

pub const FAILURE_REASON: &str = "out of memory";

/// A response's body, or an error code.
type Reply = Result<Value, &'static str>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    Running,
    Stopping,
    #[default]
    Succeeded,
    Failed,
    Cancelled,
}

#[derive(Clone, Debug)]
pub struct Job {
    /// The action that started it, such as `glue:StartJobRun`.
    pub start_action: String,
    pub id: String,
    pub phase: Phase,
    input: Value,
    /// In Unix seconds.
    started_at: f64,
}

impl Job {
    fn is_active(&self) -> bool {
        matches!(self.phase, Phase::Running | Phase::Stopping)
    }

    /// `states` has the service's name for each [`Phase`], in order and separated by spaces.
    fn get_state(&self, states: &'static str) -> &'static str {
        states.split(' ').nth(self.phase as usize).unwrap()
    }

    fn get_reason(&self) -> &'static str {
        if self.phase == Phase::Failed { FAILURE_REASON } else { "" }
    }
}

#[derive(Default)]
pub struct Jobs {
    pub started: Vec<Job>,
    /// The phase that a running job enters after it has been described.
    pub next_phase: Phase,
}

pub fn build_error(code: &str) -> Value {
    json!({"__type": code, "message": "reported by the fake"})
}

fn get_unix_time() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

impl Jobs {
    pub fn handle_action(&mut self, service: &str, action: &str, path: &str, input: &Value) -> Reply {
        let name = format!("{service}:{action}");
        match service {
            "glue" if action.ends_with("Crawler") => self.handle_crawler(&name, input),
            "glue" => self.handle_glue(&name, input),
            "athena" => self.handle_athena(&name, input),
            "redshift-data" => self.handle_redshift(&name, input),
            "emr-serverless" => self.handle_emr_serverless(&name, path, input),
            "elasticmapreduce" => self.handle_emr(&name, input),
            "batch" => self.handle_batch(&name, input),
            "ecs" => self.handle_ecs(&name, input),
            "states" => self.handle_step_functions(&name, input),
            "sagemaker" => self.handle_sagemaker(&name, input),
            _ => Err("UnknownOperationException"),
        }
    }

    fn start_job(&mut self, action: &str, input: &Value, id: Option<String>) -> String {
        let id = id.unwrap_or_else(|| format!("job-{}", self.started.len()));
        let (start_action, input, started_at) = (action.into(), input.clone(), get_unix_time());
        self.started.push(Job { start_action, id: id.clone(), phase: Phase::Running, input, started_at });
        id
    }

    /// Starts a job, unless one has the same `token_field`. Returns the id of either.
    fn start_job_once(
        &mut self,
        action: &str,
        input: &Value,
        token_field: &str,
    ) -> Result<String, &'static str> {
        let token = input.get(token_field).ok_or("ValidationException")?;
        match self.list_jobs(action).into_iter().find(|job| job.input[token_field] == *token) {
            Some(job) if job.input == *input => Ok(job.id),
            Some(_) => Err("ConflictException"),
            None => Ok(self.start_job(action, input, None)),
        }
    }

    /// Newest first.
    fn list_jobs(&self, start_action: &str) -> Vec<Job> {
        self.started.iter().rev().filter(|job| job.start_action == start_action).cloned().collect()
    }

    fn find_job(&mut self, id: &Value) -> Result<&mut Job, &'static str> {
        self.started.iter_mut().find(|job| *id == job.id).ok_or("ResourceNotFoundException")
    }

    /// Returns the job in its current phase, and then moves it to the next one.
    fn describe_job(&mut self, id: &Value) -> Result<Job, &'static str> {
        let next_phase = self.next_phase;
        let job = self.find_job(id)?;
        let description = job.clone();
        job.phase = match job.phase {
            Phase::Running => next_phase,
            Phase::Stopping => Phase::Cancelled,
            phase => phase,
        };
        Ok(description)
    }

    fn cancel_job(&mut self, id: &Value) -> Reply {
        let job = Some(self.find_job(id)?).filter(|job| job.is_active()).ok_or("ValidationException")?;
        job.phase = Phase::Stopping;
        Ok(json!({}))
    }

    fn handle_glue(&mut self, action: &str, input: &Value) -> Reply {
        let mut runs = self.list_jobs("glue:StartJobRun");
        runs.retain(|run| run.input["JobName"] == input["JobName"]);
        match action {
            "glue:StartJobRun" if runs.iter().any(Job::is_active) => Err("ConcurrentRunsExceededException"),
            "glue:StartJobRun" => Ok(json!({"JobRunId": self.start_job(action, input, None)})),
            "glue:GetJobRuns" if input["NextToken"].is_null() => {
                Ok(json!({"JobRuns": [{"Id": "other", "StartedOn": get_unix_time()}], "NextToken": "2"}))
            }
            "glue:GetJobRuns" => {
                let summarize = |run: &Job| json!({"Id": run.id, "StartedOn": run.started_at, "Arguments": run.input["Arguments"]});
                Ok(json!({"JobRuns": Value::from_iter(runs.iter().map(summarize))}))
            }
            "glue:GetJobRun" => {
                let run = self.describe_job(&input["RunId"])?;
                let state = run.get_state("RUNNING STOPPING SUCCEEDED FAILED STOPPED");
                Ok(json!({"JobRun": {"JobRunState": state, "ErrorMessage": run.get_reason()}}))
            }
            _ => Ok(self
                .cancel_job(&input["JobRunIds"][0])
                .unwrap_or_else(|code| json!({"Errors": [{"ErrorDetail": {"ErrorCode": code}}]}))),
        }
    }

    fn handle_crawler(&mut self, action: &str, input: &Value) -> Reply {
        let crawls = self.list_jobs("glue:StartCrawler");
        match (action, crawls.iter().find(|crawl| crawl.is_active())) {
            ("glue:StartCrawler", Some(_)) => Err("CrawlerRunningException"),
            ("glue:StartCrawler", None) => {
                self.start_job(action, input, None);
                Ok(json!({}))
            }
            ("glue:StopCrawler", crawl) => {
                self.cancel_job(&json!(crawl.ok_or("CrawlerNotRunningException")?.id))
            }
            (_, active_crawl) => {
                let mut crawler =
                    json!({"State": "READY", "LastCrawl": {"Status": "FAILED", "StartTime": 1}});
                if let Some(crawl) = crawls.iter().find(|crawl| !crawl.is_active()) {
                    crawler["LastCrawl"] = json!({"Status": crawl.get_state("- - SUCCEEDED FAILED CANCELLED"), "StartTime": crawl.started_at});
                    if crawl.phase == Phase::Failed {
                        crawler["LastCrawl"]["ErrorMessage"] = FAILURE_REASON.into();
                    }
                }
                if let Some(crawl) = active_crawl {
                    crawler["State"] =
                        self.describe_job(&json!(crawl.id))?.get_state("RUNNING STOPPING").into();
                    crawler["CrawlElapsedTime"] =
                        (((get_unix_time() - crawl.started_at) * 1000.0) as u64).into();
                }
                Ok(json!({"Crawler": crawler}))
            }
        }
    }

    fn handle_athena(&mut self, action: &str, input: &Value) -> Reply {
        match action {
            "athena:StartQueryExecution" => {
                Ok(json!({"QueryExecutionId": self.start_job_once(action, input, "ClientRequestToken")?}))
            }
            "athena:GetQueryExecution" => {
                let query = self.describe_job(&input["QueryExecutionId"])?;
                let state = query.get_state("RUNNING RUNNING SUCCEEDED FAILED CANCELLED");
                let status = json!({"State": state, "StateChangeReason": query.get_reason()});
                Ok(json!({"QueryExecution": {"QueryExecutionId": query.id, "Status": status}}))
            }
            "athena:GetQueryResults" => {
                self.find_job(&input["QueryExecutionId"])?;
                if input["NextToken"] == "2" {
                    return Ok(json!({"ResultSet": {"Rows": [{"Data": [{"VarCharValue": "2"}, {}]}]}}));
                }
                let rows = [["id", "name"], ["1", "a"]]
                    .map(|row| json!({"Data": (row.map(|cell| json!({"VarCharValue": cell})))}));
                let columns = json!([{"Name": "id", "Type": "bigint"}, {"Name": "name", "Type": "varchar"}]);
                Ok(
                    json!({"ResultSet": {"Rows": rows, "ResultSetMetadata": {"ColumnInfo": columns}}, "NextToken": "2"}),
                )
            }
            _ => self.cancel_job(&input["QueryExecutionId"]),
        }
    }

    fn handle_redshift(&mut self, action: &str, input: &Value) -> Reply {
        match action {
            "redshift-data:DescribeStatement" => {
                let statement = self.describe_job(&input["Id"])?;
                let state = statement.get_state("STARTED STARTED FINISHED FAILED ABORTED");
                let mut output = json!({"Id": statement.id, "Status": state, "Error": statement.get_reason(), "HasResultSet": true});
                if statement.input["Sqls"].is_array() {
                    let build_item = |number: u8| json!({"Id": format!("{}:{number}", statement.id), "HasResultSet": number == 1});
                    output["SubStatements"] = json!([build_item(1), build_item(2)]);
                }
                Ok(output)
            }
            "redshift-data:GetStatementResult" => {
                // A batch has results only under the ids of its statements.
                let id = input["Id"].as_str().unwrap();
                if self.find_job(&json!(id.trim_end_matches(":1")))?.input["Sqls"].is_array()
                    != id.ends_with(":1")
                {
                    return Err("ValidationException");
                }
                Ok(json!({
                    "ColumnMetadata": [{"name": "id", "typeName": "int8"}, {"name": "name", "typeName": "varchar"}],
                    "Records": [[{"longValue": 1}, {"stringValue": "a"}], [{"longValue": 2}, {"isNull": true}]],
                }))
            }
            "redshift-data:CancelStatement" => self.cancel_job(&input["Id"]),
            _ => Ok(json!({"Id": self.start_job_once(action, input, "ClientToken")?})),
        }
    }

    fn handle_emr_serverless(&mut self, action: &str, path: &str, input: &Value) -> Reply {
        let id = json!(path.rsplit('/').next());
        match action {
            "emr-serverless:StartJobRun" => {
                Ok(json!({"jobRunId": self.start_job_once(action, input, "clientToken")?}))
            }
            "emr-serverless:GetJobRun" => {
                let run = self.describe_job(&id)?;
                let state = run.get_state("RUNNING CANCELLING SUCCESS FAILED CANCELLED");
                let details = if run.phase == Phase::Failed { FAILURE_REASON } else { state };
                Ok(json!({"jobRun": {"state": state, "stateDetails": details}}))
            }
            _ => self.cancel_job(&id),
        }
    }

    fn handle_emr(&mut self, action: &str, input: &Value) -> Reply {
        match action {
            "elasticmapreduce:AddJobFlowSteps" => {
                Ok(json!({"StepIds": [self.start_job(action, input, None)]}))
            }
            "elasticmapreduce:ListSteps" => {
                let steps = self.list_jobs("elasticmapreduce:AddJobFlowSteps").into_iter();
                Ok(
                    json!({"Steps": Value::from_iter(steps.map(|step| json!({"Id": step.id, "Name": step.input["Steps"][0]["Name"]})))}),
                )
            }
            "elasticmapreduce:DescribeStep" => {
                let step = self.describe_job(&input["StepId"])?;
                let state = step.get_state("RUNNING CANCEL_PENDING COMPLETED FAILED CANCELLED");
                Ok(
                    json!({"Step": {"Status": {"State": state, "FailureDetails": {"Message": step.get_reason()}}}}),
                )
            }
            _ => self.cancel_job(&input["StepIds"][0]),
        }
    }

    fn handle_batch(&mut self, action: &str, input: &Value) -> Reply {
        match action {
            "batch:SubmitJob" => Ok(json!({"jobId": self.start_job(action, input, None)})),
            "batch:ListJobs" => {
                let name = &input["filters"][0]["values"][0];
                let jobs =
                    self.list_jobs("batch:SubmitJob").into_iter().filter(|job| job.input["jobName"] == *name);
                Ok(
                    json!({"jobSummaryList": Value::from_iter(jobs.map(|job| json!({"jobId": job.id, "jobName": name})))}),
                )
            }
            "batch:DescribeJobs" => {
                let job = self.describe_job(&input["jobs"][0])?;
                let state = job.get_state("RUNNING RUNNING SUCCEEDED FAILED FAILED");
                Ok(json!({"jobs": [{"status": state, "statusReason": job.get_reason()}]}))
            }
            _ => self.cancel_job(&input["jobId"]),
        }
    }

    /// Each task has the essential container `app`, and a sidecar that is killed when `app` exits.
    fn handle_ecs(&mut self, action: &str, input: &Value) -> Reply {
        match action {
            "ecs:RunTask" => Ok(
                json!({"tasks": [{"taskArn": self.start_job_once(action, input, "clientToken")?}], "failures": []}),
            ),
            "ecs:DescribeTasks" => {
                let task = self.describe_job(&input["tasks"][0])?;
                let app = json!({"name": "app", "exitCode": u8::from(task.phase == Phase::Failed), "reason": task.get_reason()});
                let stop_code =
                    if task.phase == Phase::Cancelled { "UserInitiated" } else { "EssentialContainerExited" };
                Ok(json!({"tasks": [{
                    "lastStatus": task.get_state("RUNNING STOPPING STOPPED STOPPED STOPPED"),
                    "stopCode": stop_code,
                    "taskDefinitionArn": task.input["taskDefinition"],
                    "containers": [{"name": "sidecar", "exitCode": 137}, app],
                }]}))
            }
            "ecs:DescribeTaskDefinition" => Ok(
                json!({"taskDefinition": {"containerDefinitions": [{"name": "app"}, {"name": "sidecar", "essential": false}]}}),
            ),
            _ => self.cancel_job(&input["task"]),
        }
    }

    /// A repeated name is always refused, as AWS does once the execution has ended.
    fn handle_step_functions(&mut self, action: &str, input: &Value) -> Reply {
        match action {
            "states:StartExecution" => {
                let parts = Vec::from_iter(input["stateMachineArn"].as_str().unwrap().split(':'));
                let arn = format!(
                    "{}:execution:{}:{}",
                    parts[..5].join(":"),
                    parts[6],
                    input["name"].as_str().unwrap()
                );
                if self.find_job(&json!(arn)).is_ok() {
                    return Err("ExecutionAlreadyExists");
                }
                Ok(json!({"executionArn": self.start_job(action, input, Some(arn))}))
            }
            "states:DescribeExecution" => {
                let execution = self.describe_job(&input["executionArn"])?;
                let state = execution.get_state("RUNNING RUNNING SUCCEEDED FAILED ABORTED");
                Ok(
                    json!({"status": state, "cause": execution.get_reason(), "output": execution.input["input"]}),
                )
            }
            _ => self.cancel_job(&input["executionArn"]),
        }
    }

    fn handle_sagemaker(&mut self, action: &str, input: &Value) -> Reply {
        let job_type =
            ["Training", "Processing", "Transform"].into_iter().find(|name| action.contains(name)).unwrap();
        let name = &input[format!("{job_type}JobName")];
        if action.contains("Describe") {
            let job = self.describe_job(name)?;
            let state = job.get_state("InProgress Stopping Completed Failed Stopped");
            Ok(json!({format!("{job_type}JobStatus"): state, "FailureReason": job.get_reason()}))
        } else if action.contains("Stop") {
            self.cancel_job(name)
        } else if self.find_job(name).is_ok() {
            Err("ResourceInUse")
        } else {
            self.start_job(action, input, name.as_str().map(Into::into));
            Ok(json!({}))
        }
    }
}
