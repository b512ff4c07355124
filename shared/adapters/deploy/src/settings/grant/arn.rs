//! Converts the names in a short form of `allow`, such as `glue: [JOB]`, to ARNs. A name refers to the stack's own
//! account and region.

use crate::settings::{SettingsResult, reject_value};
use regex::Regex;
use serde_saphyr::Spanned;

/// The characters of a name. They exclude `$`, which CloudFormation and IAM would read as the start of a variable.
const NAME_PATTERN: &str = r"[\w*][\w*./@+=,! -]*";

pub struct ResourceType {
    pub service: &'static str,
    /// The text between an ARN's account and the name, such as `job/`.
    pub prefix: &'static str,
    pub name_pattern: &'static str,
    /// Completes "is not …" in an error.
    pub description: &'static str,
}

pub struct Arn {
    /// `arn:PARTITION:SERVICE:REGION:ACCOUNT`.
    pub scope: String,
    prefix: &'static str,
    pub name: String,
}

impl Arn {
    pub fn format_arn(&self) -> String {
        self.format_related_arn(self.prefix, "")
    }

    /// Returns the ARN whose resource is `prefix`, this name and `suffix`, in the same account and region.
    pub fn format_related_arn(&self, prefix: &str, suffix: &str) -> String {
        format!("{}:{prefix}{}{suffix}", self.scope, self.name)
    }
}

/// Returns [`Arn::scope`] for the stack's own account and region.
pub fn build_default_scope(service: &str) -> String {
    let region = if service == "iam" { "" } else { "${AWS::Region}" };
    format!("arn:${{AWS::Partition}}:{service}:{region}:${{AWS::AccountId}}")
}

impl ResourceType {
    pub const fn new(service: &'static str, prefix: &'static str, description: &'static str) -> Self {
        Self { service, prefix, name_pattern: NAME_PATTERN, description }
    }

    pub(super) fn parse_names(&self, entries: &[Spanned<String>]) -> SettingsResult<Vec<Arn>> {
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        let Self { service, prefix, name_pattern, description } = *self;
        let scope_pattern = format!(r"arn:[a-z-]+:{service}:[a-z0-9*-]*:\d{{12}}");
        let regex = Regex::new(&format!("^(?-u:(?:({scope_pattern}):{prefix})?({name_pattern}))$"));
        let regex = regex.expect("the pattern is valid");
        let parse_name = |entry: &Spanned<String>| {
            let Some(captures) = regex.captures(&entry.value) else {
                return reject_value(entry, format!("`{}` is not {description} or its ARN", entry.value));
            };
            let scope =
                captures.get(1).map_or_else(|| build_default_scope(service), |scope| scope.as_str().into());
            Ok(Arn { scope, prefix, name: captures[2].into() })
        };
        entries.iter().map(parse_name).collect()
    }

    pub(super) fn list_arns(&self, entries: &[Spanned<String>]) -> SettingsResult<Vec<String>> {
        Ok(self.parse_names(entries)?.iter().map(Arn::format_arn).collect())
    }
}

/// The objects of one bucket whose keys start with a prefix.
pub struct S3Location {
    pub bucket_arn: String,
    /// The prefix, followed by `*`.
    pub key_pattern: String,
}

impl S3Location {
    pub fn format_object_arn(&self) -> String {
        format!("{}/{}", self.bucket_arn, self.key_pattern)
    }
}

pub(super) fn parse_s3_locations(entries: &[Spanned<String>]) -> SettingsResult<Vec<S3Location>> {
    let regex = Regex::new(r"^s3://([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])(?:/([^$*?{}\x00-\x1f]*)\*?)?$");
    let regex = regex.expect("the pattern is valid");
    let parse_location = |entry: &Spanned<String>| {
        let Some(captures) = regex.captures(&entry.value) else {
            let cause = "is not an S3 location: use s3://BUCKET/PREFIX, without wildcards, templates or `$`";
            return reject_value(entry, format!("`{}` {cause}", entry.value));
        };
        Ok(S3Location {
            bucket_arn: format!("arn:${{AWS::Partition}}:s3:::{}", &captures[1]),
            key_pattern: format!("{}*", captures.get(2).map_or("", |prefix| prefix.as_str())),
        })
    };
    entries.iter().map(parse_location).collect()
}
