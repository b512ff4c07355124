//! The `step_functions` task kind.

use crate::aws_job::{build_aws_descriptor, check_aws_job, declare_aws_fields, get_constant};
use crate::{Job, KindDescriptor, ValidationError};

const DOC: &str =
    "An execution of a Standard AWS Step Functions state machine. Its result is the output `output`.";
pub(super) const DESCRIPTOR: KindDescriptor =
    build_aws_descriptor("step_functions", FIELDS, DOC, validate_job);

declare_aws_fields! {
    required {
        state_machine: String = (Text, "The state machine's ARN, optionally with a version or alias.");
    }
    optional {
        #[serde(deserialize_with = "crate::field::deserialize_present")]
        input: Option<serde_json::Value> = (Json, "The execution's input.");
    }
}

fn validate_job(job: &Job) -> Result<(), ValidationError> {
    if let Some(text) = get_constant(job, "state_machine")
        && !(text.starts_with("arn:") && text.split(':').nth(5) == Some("stateMachine"))
    {
        let error = ValidationError::new(format!("`state_machine` is `{text}`"));
        return Err(error.with_remedy("give its ARN, as in arn:aws:states:REGION:ACCOUNT:stateMachine:NAME"));
    }
    check_aws_job(job, &["/name", "/stateMachineArn"])
}
