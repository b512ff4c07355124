//! The fields and the validation that the kinds for AWS jobs share.

use crate::{Field, Form, Job, KindDescriptor, Polling, ValidationError};
use serde_json::Value;

/// As `declare_fields!`, and adds `region` and `request`.
macro_rules! declare_aws_fields {
    (required { $($required:tt)+ } $(optional { $($optional:tt)+ })?) => {
        $crate::field::declare_fields! {
            required { $($required)+ }
            optional {
                $($($optional)+)?
                region: Option<String> = (Text, "The job's AWS region. The default is the worker's.");
                request: serde_json::Value = (Json, "More fields for the request that starts the job, as its API names them.");
            }
        }
    };
}
pub(crate) use declare_aws_fields;

pub(crate) const fn build_aws_descriptor(
    name: &'static str,
    fields: &'static [Field],
    doc: &'static str,
    validate: fn(&Job) -> Result<(), ValidationError>,
) -> KindDescriptor {
    KindDescriptor {
        polling: Polling::ExternalJob,
        validate,
        ..KindDescriptor::new(name, Form::Fields(fields), doc)
    }
}

/// Returns the text of the setting `name`, unless it may be a template.
pub(crate) fn get_constant<'a>(job: &'a Job, name: &str) -> Option<&'a str> {
    job.settings.get(name)?.as_str().filter(|text| !text.contains('{'))
}

/// Validates `region` and `request`. `reserved_paths` are JSON pointers to the request's fields that identify the job.
pub(crate) fn check_aws_job(job: &Job, reserved_paths: &[&str]) -> Result<(), ValidationError> {
    if let Some(region) = get_constant(job, "region").filter(|region| !is_region_name(region)) {
        let error = ValidationError::new(format!("`region` is `{region}`"));
        return Err(error.with_remedy("give the name of an AWS region, such as eu-west-1"));
    }
    let request = job.settings.get("request").unwrap_or(&Value::Null);
    if !request.is_null() && !request.is_object() && !request.as_str().is_some_and(|text| text.contains("{{"))
    {
        let error = ValidationError::new("`request` is not a mapping".into());
        return Err(error.with_remedy("give the request's fields by their names in the API"));
    }
    let Some(path) = reserved_paths.iter().find(|path| request.pointer(path).is_some()) else {
        return Ok(());
    };
    let cause =
        format!("`request` sets `{}`, which spyhop needs to track the job", path[1..].replace('/', "."));
    Err(ValidationError::new(cause).with_remedy("remove it from `request`"))
}

fn is_region_name(text: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase());
    text.rsplit_once('-').is_some_and(|(words, number)| {
        words.contains('-') && words.split('-').all(is_word) && number.parse::<u8>().is_ok()
    })
}

#[cfg(test)]
mod tests {
    use crate::Job;
    use serde_json::{Value, json};

    fn validate_job(kind: &str, settings: Value, query: &str) -> Result<(), String> {
        let job = json!({"kind": kind, "settings": settings, "literal": {"query": [query]}});
        let job: Job = serde_json::from_value(job).unwrap();
        (job.kind.get_descriptor().unwrap().validate)(&job).map_err(|error| error.to_string())
    }

    #[test]
    fn invalid_settings_are_rejected_with_a_remedy() {
        let cases = [
            (
                "glue",
                json!({"region": "Ireland"}),
                "`region` is `Ireland`; give the name of an AWS region, such as eu-west-1",
            ),
            (
                "glue",
                json!({"request": [1]}),
                "`request` is not a mapping; give the request's fields by their names in the API",
            ),
            (
                "glue",
                json!({"request": {"Arguments": {"--spyhop-token": "x"}}}),
                "`request` sets `Arguments.--spyhop-token`, which spyhop needs to track the job; remove it from `request`",
            ),
            (
                "emr_step",
                json!({"request": {"Steps": [{}, {}]}}),
                "`request` sets `Steps.1`, which spyhop needs to track the job; remove it from `request`",
            ),
            (
                "ecs",
                json!({"command": ["ls"]}),
                "`command` needs `container`; name the container of the task definition that it applies to",
            ),
            (
                "step_functions",
                json!({"state_machine": "orders"}),
                "`state_machine` is `orders`; give its ARN, as in arn:aws:states:REGION:ACCOUNT:stateMachine:NAME",
            ),
            (
                "sagemaker",
                json!({"job_type": "transform", "image": "i"}),
                "`image` does not apply to a transform job; remove it",
            ),
            (
                "athena",
                json!({}),
                "`query` has 2 statements, and Athena runs one; put each statement in a task of its own",
            ),
        ];
        for (kind, settings, expected) in cases {
            assert_eq!(validate_job(kind, settings, "select 1; select 2"), Err(expected.into()));
        }
    }

    #[test]
    fn templates_and_a_bound_copy_source_are_accepted() {
        let templates = json!({"region": "{{ params.region }}", "request": "{{ params.request }}"});
        assert_eq!(validate_job("glue", templates, ""), Ok(()));
        let settings = json!({"region": "us-gov-west-1", "bind": {"path": "s3://b/k"}});
        assert_eq!(validate_job("redshift", settings, "copy t from :path iam_role default"), Ok(()));
    }
}
