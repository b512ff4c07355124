//! Checks each [`JobApi`] against botocore's model of its service. The end-to-end tests check the requests.

use super::{api::JobApi, athena, batch, ecs, emr, glue, glue_crawler, redshift, sagemaker, step_functions};
use serde_json::{Value, json};
use spyhop_worker_protocol::JOB_EVENTS;
use std::process::{Command, Stdio};

/// Each API, with the states of its model in which a job has not ended. ECS's model lists no states.
static APIS: [(&JobApi, &[&str]); 13] = [
    (&athena::API, &["QUEUED", "RUNNING"]),
    (&batch::API, &["SUBMITTED", "PENDING", "RUNNABLE", "STARTING", "RUNNING"]),
    (&ecs::API, &[]),
    (&emr::SERVERLESS_API, &["SUBMITTED", "QUEUED", "PENDING", "SCHEDULED", "RUNNING"]),
    (&emr::STEP_API, &["PENDING", "RUNNING"]),
    (&glue::API, &["STARTING", "RUNNING", "WAITING"]),
    (&glue_crawler::API, &[]),
    (&redshift::BATCH_API, &["SUBMITTED", "PICKED", "STARTED", "ALL"]),
    (&redshift::STATEMENT_API, &["SUBMITTED", "PICKED", "STARTED", "ALL"]),
    (&sagemaker::PROCESSING_API, &["InProgress"]),
    (&sagemaker::TRAINING_API, &["InProgress"]),
    (&sagemaker::TRANSFORM_API, &["InProgress"]),
    (&step_functions::API, &["RUNNING", "PENDING_REDRIVE"]),
];

fn build_check(api: &JobApi, running_states: &[&str]) -> Value {
    let JobApi { service, start, status, cancel, .. } = api;
    let mut paths = vec![(status.action, status.state_path.to_owned())];
    for (action, action_paths) in [
        (start.action, start.id_path.as_slice()),
        (start.action, start.failure_paths),
        (status.action, status.reason_paths),
        (cancel.action, cancel.failure_paths),
    ] {
        paths.extend(action_paths.iter().map(|path| (action, (*path).to_owned())));
    }
    if let Some(search) = &api.search {
        let item_paths = [search.id_path, search.marker_path].into_iter().chain(search.time_path);
        paths.extend(item_paths.map(|path| (search.action, format!("{}/0{path}", search.list_path))));
        paths.push((search.action, format!("/{}", search.page_token)));
    }
    json!({
        "check": "api",
        "service": service.name,
        "host": service.host,
        "endpoint_variable": service.build_endpoint_variable(),
        "paths": paths,
        "state_path": [status.action, status.state_path],
        "terminal_states": ([&[status.success_state][..], status.failure_states].concat()),
        "other_states": ([running_states, cancel.stopping_states].concat()),
    })
}

#[test]
fn response_paths_and_states_match_botocore() {
    let checks = Value::from_iter(APIS.iter().map(|(api, running_states)| build_check(api, running_states)));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../tests/aws-models/run");
    let mut checker = Command::new(script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    serde_json::to_writer(checker.stdin.take().unwrap(), &checks).unwrap();
    let output = checker.wait_with_output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), format!("{} checks passed\n", APIS.len()));
}

#[test]
fn every_event_type_is_one_that_the_stack_receives() {
    for (api, _) in &APIS {
        assert!(JOB_EVENTS.iter().any(|event| event.detail_type == api.event_type), "{}", api.event_type);
    }
}
