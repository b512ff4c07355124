//! Parses the URL in `connection`. Errors name a parameter and never quote the URL, which holds a password.

use super::tls::{TlsMode, TlsOptions};
use anyhow::{Context, Result, bail};
use percent_encoding::percent_decode_str;
use spyhop_task_kinds::sql::Dialect;
use std::net::IpAddr;
use url::Url;

#[derive(Default)]
pub struct ConnectionUrl {
    pub dialect: Dialect,
    /// A host name, an IP address, or the path of a Unix socket (for PostgreSQL, of its directory).
    pub host: String,
    /// Where to connect, instead of resolving `host`.
    pub host_address: Option<IpAddr>,
    pub port: u16,
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: Option<String>,
    pub tls: TlsOptions,
    pub timezone: Option<String>,
    /// PostgreSQL only.
    pub application_name: Option<String>,
    /// PostgreSQL only: command-line options for the session, such as `-c search_path=sales`.
    pub server_options: Vec<String>,
    /// MySQL only.
    pub collation: Option<String>,
    pub ignored_parameters: Vec<String>,
}

fn decode_component(text: &str) -> Result<Option<String>> {
    let decoded = percent_decode_str(text).decode_utf8().context("a `%` escape in it is not UTF-8")?;
    Ok((!decoded.is_empty()).then(|| decoded.into()))
}

impl ConnectionUrl {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        let (dialect, default_port) = match scheme.as_deref() {
            Some("postgres" | "postgresql") => (Dialect::Postgres, 5432),
            Some("mysql" | "mariadb") => (Dialect::MySql, 3306),
            _ => bail!("it does not start with `postgres://` or `mysql://`"),
        };
        let url = Url::parse(text)?;
        let host = decode_component(url.host_str().unwrap_or_default().trim_matches(['[', ']']))?;
        let mut parsed = Self {
            dialect,
            host: host.unwrap_or_else(|| "localhost".into()),
            port: url.port().unwrap_or(default_port),
            user: decode_component(url.username())?,
            password: decode_component(url.password().unwrap_or_default())?,
            database: decode_component(url.path().trim_start_matches('/'))?,
            ..Self::default()
        };
        let mut tls_mode = None;
        for (name, value) in url.query_pairs() {
            let value = value.into_owned();
            match (name.to_ascii_lowercase().replace(['-', '_'], "").as_str(), dialect) {
                ("host", _) | ("socket", Dialect::MySql) => parsed.host = value,
                ("hostaddr", _) => {
                    parsed.host_address = Some(value.parse().context("`hostaddr` is not an IP address")?);
                }
                ("port", _) => parsed.port = value.parse().context("`port` is not a port number")?,
                ("user", _) => parsed.user = Some(value),
                ("password", _) => parsed.password = Some(value),
                ("dbname", _) => parsed.database = Some(value),
                ("sslmode", _) => tls_mode = Some(TlsMode::parse(&value)?),
                ("sslrootcert" | "sslca", _) => parsed.tls.roots = (value != "system").then_some(value),
                ("sslcert", _) => parsed.tls.client_certificate = Some(value),
                ("sslkey", _) => parsed.tls.client_key = Some(value),
                // Form decoding has turned the `+` of `+08:00` or `Etc/GMT+5` into a space.
                ("timezone", _) => parsed.timezone = Some(value.replace(' ', "+")),
                ("applicationname", Dialect::Postgres) => parsed.application_name = Some(value),
                ("options", Dialect::Postgres) => parsed.server_options.push(value),
                ("collation", Dialect::MySql) => parsed.collation = Some(value),
                _ => parsed.ignored_parameters.push(name.into()),
            }
        }
        parsed.tls.mode = match tls_mode {
            _ if parsed.is_unix_socket() => TlsMode::Disable,
            Some(mode) => mode,
            None if parsed.is_loopback() && parsed.tls.roots.is_none() => TlsMode::Prefer,
            None => TlsMode::VerifyFull,
        };
        Ok(parsed)
    }

    pub fn is_unix_socket(&self) -> bool {
        self.host.starts_with('/') && self.host_address.is_none()
    }

    /// Does not resolve `host`, because an attacker on the network could spoof the DNS response.
    fn is_loopback(&self) -> bool {
        let is_loopback_host = self.host.eq_ignore_ascii_case("localhost")
            || self.host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        is_loopback_host && self.host_address.is_none_or(|address| address.is_loopback())
    }

    pub fn has_timezone_option(&self) -> bool {
        let mut arguments = self.server_options.iter().flat_map(|options| options.split_whitespace());
        arguments.any(|argument| {
            let setting = argument.trim_start_matches("-c").trim_start_matches("--");
            setting.to_ascii_lowercase().starts_with("timezone=")
        })
    }

    pub fn sets_timezone(&self) -> bool {
        self.timezone.is_some() || self.has_timezone_option()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_hosts_skip_verification_by_default() {
        let cases = [
            ("postgres://u@127.0.0.1/d", TlsMode::Prefer),
            ("mysql://u@LOCALHOST/d", TlsMode::Prefer),
            ("postgres://u@[::1]:5/d", TlsMode::Prefer),
            ("postgres://u@%2Frun%2Fpostgresql/d", TlsMode::Disable),
            ("mysql://u@localhost/d?socket=/run/mysqld.sock", TlsMode::Disable),
            ("postgres://u@db.example/d", TlsMode::VerifyFull),
            ("mysql://u@10.0.0.5/d", TlsMode::VerifyFull),
            ("postgres://u@localhost.example/d", TlsMode::VerifyFull),
            ("postgres://u@localhost/d?host=db.example", TlsMode::VerifyFull),
            ("postgres://u@localhost/d?hostaddr=10.0.0.5", TlsMode::VerifyFull),
            ("postgres://u@localhost/d?sslrootcert=ca.pem", TlsMode::VerifyFull),
            ("postgres://u@db.example/d?sslmod=disable", TlsMode::VerifyFull),
            ("postgres://u@db.example/d?sslmode=require", TlsMode::Require),
            ("mysql://u@db.example/d?ssl-mode=DISABLED", TlsMode::Disable),
            ("mysql://u@localhost/d?sslMode=VERIFY_IDENTITY", TlsMode::VerifyFull),
        ];
        for (url, expected) in cases {
            assert_eq!(ConnectionUrl::parse(url).unwrap().tls.mode, expected, "{url}");
        }
    }

    #[test]
    fn components_are_decoded() {
        let url = ConnectionUrl::parse(" postgres://a%40b:p%2F+w@h/d%20b?timezone=+08:00&x=1\n").unwrap();
        let components = [url.user, url.password, url.database, url.timezone].map(Option::unwrap);
        assert_eq!(components, ["a@b", "p/+w", "d b", "+08:00"]);
        assert_eq!(url.ignored_parameters, ["x"]);
    }

    #[test]
    fn errors_do_not_quote_the_password() {
        for url in ["oracle://u:hunter2@h", "mysql://u:hunter2@h:x/d", "postgres://u:hunter2@h?sslmode=yes"] {
            let error = ConnectionUrl::parse(url).err().unwrap();
            assert!(!format!("{error:#}").contains("hunter2"), "{error:#}");
        }
    }
}
