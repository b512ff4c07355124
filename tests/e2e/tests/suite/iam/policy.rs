//! Evaluates a deployed role's policies by AWS's rules, for the conditions that no emulator enforces.

use serde_json::Value;
use spyhop_aws_client::{Service, extract_xml_text};
use spyhop_e2e::{Emulator, block_on};

/// Each condition key of a request, with its values.
pub type Context<'a> = [(&'a str, &'a [&'a str])];

/// The statements of one or more policy documents.
pub struct Policy(Vec<Value>);

pub fn call_iam(emulator: &Emulator, action: &str, params: &[(&str, &str)]) -> String {
    block_on(emulator.aws.signed_client().call_query(Service::IAM, action, params)).unwrap()
}

/// Wraps a scalar in a list, because IAM's policy grammar accepts a scalar wherever it accepts a list.
fn to_list(value: &Value) -> Vec<&Value> {
    value.as_array().map_or(vec![value], |list| list.iter().collect())
}

fn matches_wildcard(pattern: &Value, text: &str) -> bool {
    let pattern = regex::escape(pattern.as_str().unwrap()).replace(r"\*", ".*").replace(r"\?", ".");
    regex::Regex::new(&format!("^{pattern}$")).unwrap().is_match(text)
}

fn evaluate_condition(operator: &str, expected: &Value, actual: &[&str]) -> bool {
    let (for_all, base_operator) = operator
        .strip_prefix("ForAllValues:")
        .map_or((false, operator), |base_operator| (true, base_operator));
    let passes = |actual: &&str| {
        to_list(expected).into_iter().any(|expected| match base_operator {
            "StringEquals" | "Bool" => expected == actual,
            "StringLike" | "ArnLike" | "ArnEquals" => matches_wildcard(expected, actual),
            _ => panic!("the operator {operator} is not evaluated here"),
        })
    };
    if for_all { actual.iter().all(passes) } else { actual.iter().any(passes) }
}

impl Policy {
    fn parse_statements(reply: &str, element: &str) -> Vec<Value> {
        let encoded = extract_xml_text(reply, element).unwrap();
        let json = percent_encoding::percent_decode_str(&encoded).decode_utf8().unwrap();
        serde_json::from_str::<Value>(&json).unwrap()["Statement"].as_array().unwrap().clone()
    }

    /// Loads all inline policies of the role, and asserts that it has no managed policy.
    pub fn from_role(emulator: &Emulator, arn: &str) -> Self {
        let role = ("RoleName", arn.rsplit('/').next().unwrap());
        assert!(!call_iam(emulator, "ListAttachedRolePolicies", &[role]).contains("<PolicyArn>"));
        let names = call_iam(emulator, "ListRolePolicies", &[role]);
        let names = names.split("<member>").skip(1).filter_map(|rest| rest.split('<').next());
        let replies = names.map(|name| call_iam(emulator, "GetRolePolicy", &[role, ("PolicyName", name)]));
        Self(replies.flat_map(|reply| Self::parse_statements(&reply, "PolicyDocument")).collect())
    }

    pub fn from_managed_policy(emulator: &Emulator, arn: &str) -> Self {
        let version =
            extract_xml_text(&call_iam(emulator, "GetPolicy", &[("PolicyArn", arn)]), "DefaultVersionId")
                .unwrap();
        let reply = call_iam(emulator, "GetPolicyVersion", &[("PolicyArn", arn), ("VersionId", &version)]);
        Self(Self::parse_statements(&reply, "Document"))
    }

    /// Every action that any statement names, sorted.
    pub fn list_actions(&self) -> Vec<&str> {
        let named = self.0.iter().flat_map(|statement| to_list(&statement["Action"]));
        let actions: std::collections::BTreeSet<&str> =
            named.map(|action| action.as_str().unwrap()).collect();
        actions.into_iter().collect()
    }

    pub fn allows(&self, action: &str, resource: &str, context: &Context) -> bool {
        let get_context_values =
            |key: &str| context.iter().find(|(name, _)| *name == key).map_or(&[][..], |found| found.1);
        let applies = |statement: &&Value| {
            let field_matches = |field: &str, text| {
                to_list(&statement[field]).into_iter().any(|pattern| matches_wildcard(pattern, text))
            };
            let mut conditions = statement["Condition"].as_object().into_iter().flatten();
            field_matches("Action", action)
                && field_matches("Resource", resource)
                && conditions.all(|(operator, keys)| {
                    keys.as_object().unwrap().iter().all(|(key, expected)| {
                        evaluate_condition(operator, expected, get_context_values(key))
                    })
                })
        };
        let effects: Vec<&Value> =
            self.0.iter().filter(applies).map(|statement| &statement["Effect"]).collect();
        !effects.is_empty() && effects.iter().all(|effect| *effect == "Allow")
    }
}
