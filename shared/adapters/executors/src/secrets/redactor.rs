//! Builds the masks that detect an attempt's secrets in its log and outputs.
//!
//! A false positive in a log is harmless, so logs use every pattern. In an output it would corrupt data or fail a
//! finished task, so outputs use only the patterns that cannot match by chance.

use super::{classify::is_low_entropy, credentials::find_credentials};
use crate::escape::escape_unicode;
use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use serde_json::Value;
use spyhop_worker::{Mask, Pattern};
use spyhop_worker_protocol::Message;
use std::{collections::BTreeMap, sync::Arc};
use url::form_urlencoded;

/// The minimum length at which a credential inside a secret is masked on its own. A shorter one is masked only in its
/// context, such as `password=abc`.
const MIN_CREDENTIAL_BYTES: usize = 4;
/// The minimum length of a secret's line, or of an encoded form, that is masked.
const MIN_FRAGMENT_BYTES: usize = 6;
/// The minimum length at which a credential is detected anywhere in an output. A shorter one counts only if no letter
/// or digit adjoins it.
const MIN_SUBSTRING_BYTES: usize = 10;

pub struct Redactor {
    /// For logs and error messages.
    pub logs: Arc<Mask>,
    pub outputs: Mask,
}

impl Redactor {
    /// `secrets` maps names to values. `callback_token` is masked only in `logs`, because a task may output it.
    pub fn new(secrets: &BTreeMap<String, String>, callback_token: Option<&str>) -> Result<Self> {
        let (mut logs, mut outputs) = (Vec::new(), Vec::new());
        for (name, value) in secrets {
            let value = value.trim();
            let create_pattern =
                |text, is_whole_word| Pattern { text, secret_name: name.clone(), is_whole_word };
            let mut credentials = find_credentials(value);
            credentials.retain(|credential| credential.len() >= MIN_CREDENTIAL_BYTES);
            credentials.insert(value.into());
            for credential in &credentials {
                let encodings = list_encodings(credential);
                if !is_low_entropy(credential) {
                    let is_whole_word = credential.len() < MIN_SUBSTRING_BYTES;
                    outputs.extend(encodings.iter().map(|text| create_pattern(text.clone(), is_whole_word)));
                }
                logs.extend(encodings.into_iter().map(|text| create_pattern(text, false)));
            }
            let lines = value.lines().map(str::trim).filter(|line| line.len() >= MIN_FRAGMENT_BYTES);
            logs.extend(lines.flat_map(list_encodings).map(|text| create_pattern(text, false)));
        }
        // A token is `RUN.SIGNATURE`, and the run's id is public.
        let signature = callback_token.and_then(|token| token.rsplit('.').next());
        for text in callback_token.into_iter().chain(signature).flat_map(list_encodings) {
            logs.push(Pattern { text, secret_name: Message::CALLBACK_VARIABLE.into(), is_whole_word: false });
        }
        Ok(Self { logs: Arc::new(Mask::new(logs)?), outputs: Mask::new(outputs)? })
    }
}

/// Returns `text`, and the encodings in which programs commonly print it.
fn list_encodings(text: &str) -> Vec<String> {
    let json = Value::from(text).to_string();
    let form: String = form_urlencoded::byte_serialize(text.as_bytes()).collect();
    let mut encodings = vec![
        json[1..json.len() - 1].into(),
        form.replace('+', "%20"),
        form,
        // As `set -x` and SQL quote it.
        text.replace('\'', r"'\''"),
        text.replace('\'', "''"),
        // As a bound value, which Spark's and Flink's SQL clients echo.
        escape_unicode(text, "\\u"),
        escape_unicode(text, "\\"),
    ];
    // Inside a longer text, such as Basic authentication's `user:password`, its Base64 has one of three alignments.
    for offset in 0..3 {
        let padded = [&[0; 2][..offset], text.as_bytes()].concat();
        // The first and last characters also depend on the adjacent bytes.
        let stable_range = (offset * 4).div_ceil(3)..padded.len() * 4 / 3;
        encodings.extend(BASE64_STANDARD_NO_PAD.encode(&padded).get(stable_range).map(Into::into));
    }
    encodings.retain(|encoding| encoding.len() >= MIN_FRAGMENT_BYTES);
    encodings.push(text.into());
    encodings
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_redactor(secret: &str) -> Redactor {
        Redactor::new(&[("name".into(), secret.into())].into(), None).unwrap()
    }

    #[test]
    fn a_callback_token_is_masked_in_logs_and_allowed_in_outputs() {
        let token = "k3v9x2m7q1.5f0c1e7ab4d2";
        let redactor = Redactor::new(&BTreeMap::new(), Some(token)).unwrap();
        assert_eq!(redactor.logs.apply(&format!("{token} k3v9x2m7q1 5f0c1e7ab4d2")), "*** k3v9x2m7q1 ***");
        assert_eq!(redactor.outputs.find_secret_name(token), None);
    }

    /// Tests replace `@P@` with a password. Those with other fields have the user `report_user` on `db-1.internal`.
    const SYNTAXES: &[&str] = &[
        "@P@",
        r#"{"user": "report_user", "password": "@P@", "host": "db-1.internal"}"#,
        "{\n  \"db\": {\"host\": \"db-1.internal\", \"clientSecret\": \"@P@\"}\n}",
        r#"{"credentials": {"username": "report_user", "warehouse": "@P@"}}"#,
        r#"[{"name": "DB_PASSWORD", "value": "@P@"}, {"name": "DB_USER", "value": "report_user"}]"#,
        r#"{"url": "postgres://report_user:@P@@db-1.internal/shop"}"#,
        "postgres://report_user:@P@@db-1.internal:5432/shop?sslmode=require",
        "redis://:@P@@db-1.internal",
        "mongodb://report_user:@P@@db-1.internal:1,db-2.internal:2/shop",
        "cloud://report_user:@P@?tenant=t1",
        "postgres://db-1.internal/shop?user=report_user&password=@P@&sslmode=require",
        "jdbc:sqlserver://db-1.internal:1433;user=report_user;password=@P@;encrypt=true",
        "jdbc:oracle:thin:report_user/@P@@db-1.internal:1521/shop",
        "report_user:@P@@tcp(db-1.internal:3306)/shop",
        "report_user:@P@",
        "db-1.internal:5432:shop:report_user:@P@",
        "host=db-1.internal password=@P@ user=report_user",
        "host=db-1.internal password = '@P@' user=report_user",
        "Server=db-1.internal;Uid=report_user;Pwd={@P@};",
        "DB_HOST=db-1.internal\r\nexport PGPASSWORD=\"@P@\"\r\nDB_USER=report_user",
        "DATABASE_URL=mysql://report_user:@P@@db-1.internal/shop\nDEBUG=1",
        "CONFIG='{\"api_key\": \"@P@\"}'\nDB_USER=report_user",
        "[default]\nuser = report_user\naws_secret_access_key = @P@ ; rotated",
        "db:\n  user: report_user\n  password: @P@ # rotated",
        "db:\n  user: report_user\n  token: >-\n    @P@\n",
        "{user: report_user, pass: @P@}",
        "<server><username>report_user</username><password>@P@</password></server>",
        "machine db-1.internal login report_user password @P@",
        "--user report_user --password @P@",
        "Authorization: Bearer @P@",
    ];

    #[test]
    fn credential_fields_are_recognised_in_every_syntax_and_other_fields_are_not() {
        let mut random = fastrand::Rng::with_seed(15);
        for syntax in SYNTAXES {
            let generated =
                [(); 3].map(|()| (0..random.usize(12..40)).map(|_| random.alphanumeric()).collect());
            let fixed = ["tr0ub4dor-and-3", "plain-old-words"].map(String::from);
            for password in fixed.into_iter().chain(generated) {
                let secret = syntax.replace("@P@", &password);
                let redactor = create_redactor(&secret);
                assert_eq!(redactor.logs.apply(&format!("with {password}.")), "with ***.", "{secret}");
                let output = format!("<{password}>");
                assert_eq!(redactor.outputs.find_secret_name(&output), Some("name"), "{secret}");
                let public = "report_user on db-1.internal/shop";
                assert_eq!(redactor.logs.apply(public), public, "{secret}");
                assert_eq!(redactor.outputs.find_secret_name(public), None, "{secret}");
            }
        }
    }

    #[test]
    fn a_low_entropy_password_matches_in_outputs_only_with_its_context() {
        for secret in SYNTAXES.iter().map(|syntax| syntax.replace("@P@", "analytics")) {
            let redactor = create_redactor(&secret);
            assert_eq!(redactor.logs.apply("with analytics."), "with ***.", "{secret}");
            for output in ["analytics", "analytics-eu", "s3://lake/analytics/2027"] {
                assert_eq!(redactor.outputs.find_secret_name(output), None, "{secret}");
            }
            let is_found = redactor.outputs.find_secret_name(&secret).is_some();
            assert_eq!(is_found, secret != "analytics", "{secret}");
        }
    }

    #[test]
    fn escaped_and_unnamed_credentials_are_recognised() {
        let key = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7notAkeyXq1w2";
        let pem = format!("-----BEGIN PRIVATE KEY-----\n{key}\nAb3dEf9h==\n-----END PRIVATE KEY-----\n");
        for (secret, credential) in [
            (r#"{"password": "caf\u00e9 \"au\" lait"}"#, r#"café "au" lait"#),
            (r#"{"pin": 4815162342}"#, "4815162342"),
            (r#"{"auths": {"ghcr.io": {"auth": "bWU6b3Blbi1zZXNhbWU="}}}"#, "open-sesame"),
            (r#"{"stripe": "sk_4eC39HqLyjWDarjtT1zdp7dc"}"#, "sk_4eC39HqLyjWDarjtT1zdp7dc"),
            ("postgres://app:p%40ss%2Fword@db/shop", "p@ss/word"),
            ("postgres://app:p@ss/w#rd@db/shop", "p@ss/w#rd"),
            ("postgres://app:postgres@db/shop", "mysql://root:postgres@other"),
            ("https://ghp4eC39HqLyjWDa@example.com/repo", "ghp4eC39HqLyjWDa"),
            ("https://example.com/hooks/T01/x9Kq2LmZ7pRt4VwY8nBc3DfG", "x9Kq2LmZ7pRt4VwY8nBc3DfG"),
            (r"host=db password='it\'s a secret'", "it's a secret"),
            ("host=db password=abc", "user=me password=abc"),
            ("Pwd={semi;colon}}brace};Uid=app", "semi;colon}brace"),
            ("[db]\npassword = two plain words", "two plain words"),
            ("<password>fish&amp;chips</password>", "fish&chips"),
            ("app\ntr0ub4dor-and-3", "tr0ub4dor-and-3"),
            ("tr0ub4dor-and-3", "Basic YXBwOnRyMHViNGRvci1hbmQtMw=="),
            ("hunter2", "pw=hunter2"),
            ("xkqjzpwmvb", "xkqjzpwmvb"),
            (&pem, key),
            (&serde_json::json!({"private_key": pem}).to_string(), key),
            (&format!("KEY=\"{}\"", pem.replace('\n', "\\n")), key),
        ] {
            let redactor = create_redactor(secret);
            assert_eq!(redactor.outputs.find_secret_name(credential), Some("name"), "{secret}");
            assert!(redactor.logs.apply(credential).contains("***"), "{secret}");
        }
    }

    #[test]
    fn chance_matches_are_not_found_in_outputs() {
        let certificate = "-----BEGIN CERTIFICATE-----\nMIIB9zCCAWCgAw1BAg1J\n-----END CERTIFICATE-----";
        let uuid = "3f2b8c1e-9d4a-4e7b-a1c5-6f0d2e8b7a93";
        for (secret, output) in [
            ("postgres://postgres:postgres@db/postgres", "postgres-eu postgres"),
            ("5432", "rows=5432"),
            ("20270105", "day=20270105"),
            ("user01", "user012"),
            ("analytics\neu-west-1\ndb.example.com", "s3://analytics/eu-west-1/db.example.com"),
            ("region=eu-west-1\npassword=tr0ub4dor-and-3", "region=eu-west-1"),
            ("db.example.com:5432", "5432 db.example.com"),
            ("https://example.com:8443/a?email=me@example.com", "https://example.com:8443/a?email=me@other"),
            (
                r#"{"token_uri": "https://example.com/token", "type": "service_account"}"#,
                "https://example.com/token",
            ),
            (
                &format!(r#"{{"client_id": "{uuid}", "partition_key": "event_date"}}"#),
                &format!("{uuid} event_date"),
            ),
            (&format!("{certificate}\npassword=tr0ub4dor-and-3"), certificate),
        ] {
            assert_eq!(create_redactor(secret).outputs.apply(output), output, "{secret}");
        }
    }

    #[test]
    fn mutated_secrets_are_masked_whole() {
        spyhop_fuzz_support::fuzz(SYNTAXES, 300, |secret| {
            let secret = secret.trim();
            assert!(secret.is_empty() || create_redactor(secret).logs.apply(secret) == "***", "{secret}");
            find_credentials(secret).is_empty()
        });
    }
}
