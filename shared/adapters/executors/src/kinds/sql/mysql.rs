//! The `sql` session for MySQL and MariaDB.

use super::rows::{ColumnType, Rows};
use super::tls::{self, TlsMode};
use super::{KEEPALIVE_IDLE_TIME, Request, Session, SessionOptions, mysql_zone, url::ConnectionUrl};
use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use chrono::{DateTime, Utc};
use mysql_async::consts::{ColumnType as WireType, StatusFlags};
use mysql_async::prelude::{Protocol, Queryable};
use mysql_async::{
    ClientIdentity, Column, Conn, DriverError, Error, IoError, OptsBuilder, QueryResult, SslOpts, Value,
};
use rustls::CertificateError;
use spyhop_task_kinds::sql::{self, Token};

/// The server's error code for `kill` with an unknown connection id.
const NO_SUCH_SESSION: u16 = 1094;

pub struct MySql<'a> {
    connection: Conn,
    /// The server's `connection_id()` for this session.
    id: u64,
    options: &'a SessionOptions<'a>,
}

impl<'a> MySql<'a> {
    pub(super) async fn open(options: &'a SessionOptions<'a>) -> Result<Self> {
        let mut connection = open_connection(options.url).await?;
        let collation = options.url.collation.as_ref().map(|name| format!(" collate {}", quote_string(name)));
        let set_names = format!("set names utf8mb4{}", collation.unwrap_or_default());
        connection.query_drop(set_names).await.map_err(explain_error)?;
        // `IGNORE_SPACE` allows a space in `count (*)`. Some compatible servers have no such mode.
        let _ = connection.query_drop("set sql_mode = concat(@@sql_mode, ',IGNORE_SPACE')").await;
        let id = query_scalar(&mut connection, "select connection_id()").await?.parse()?;
        Ok(Self { connection, id, options })
    }

    /// Returns `None` if the server has sent no status.
    fn get_status_flag(&self, flag: StatusFlags) -> Option<bool> {
        Some(self.connection.last_ok_packet()?.status_flags().contains(flag))
    }

    async fn log_warnings(&mut self, request: &Request<'_>) -> Result<()> {
        let (log, warning_count) = (self.options.log, usize::from(self.connection.get_warnings()));
        if warning_count == 0 {
            return Ok(());
        }
        if sql::contains_keyword(request.next_tokens, &["row_count", "found_rows"]) {
            log.write_note(format!(
                "Warnings not shown, since `show warnings` would change the row count that the next query \
                 reads: {warning_count}"
            ));
            return Ok(());
        }
        let result = self.connection.query::<mysql_async::Row, _>("show warnings").await;
        let warnings = result.map_err(explain_error)?;
        for warning in &warnings {
            let get_text = |index| match warning.as_ref(index) {
                Some(Value::Bytes(bytes)) => String::from_utf8_lossy(bytes),
                _ => "".into(),
            };
            let line = format!("{}: {} (code {})\n", get_text(0).to_uppercase(), get_text(2), get_text(1));
            log.write(line.as_bytes()).await;
        }
        if let omitted_count @ 1.. = warning_count.saturating_sub(warnings.len()) {
            log.write_note(format!("Warnings past the server's `max_error_count`: {omitted_count}"));
        }
        Ok(())
    }
}

#[async_trait]
impl Session for MySql<'_> {
    fn get_handle(&self) -> String {
        self.id.to_string()
    }

    /// Each statement is a request, since the server keeps only the last statement's warnings.
    fn split_requests<'t>(&self, tokens: &'t [Token<'t>]) -> Vec<&'t [Token<'t>]> {
        // With `NO_BACKSLASH_ESCAPES`, the server may end a string earlier or later than the tokenizer did.
        let has_raw_strings =
            self.get_status_flag(StatusFlags::SERVER_STATUS_NO_BACKSLASH_ESCAPES) == Some(true);
        if has_raw_strings && sql::iter_placeholders(tokens).next().is_none() {
            return Vec::from_iter(sql::split_statements(tokens).next().map(|_| tokens));
        }
        split_outside_compound_statements(tokens)
    }

    async fn prepare_requests(&mut self, requests: &[Request<'_>], _identifiers: &[&str]) -> Result<()> {
        mysql_zone::set_session_zone(&mut self.connection, self.options.zone, requests).await
    }

    async fn format_local_time(&mut self, instant: DateTime<Utc>) -> Result<String> {
        query_scalar(&mut self.connection, &format!("select from_unixtime({})", instant.timestamp())).await
    }

    async fn run_request(&mut self, request: &Request<'_>, rows: &mut Rows) -> Result<u64> {
        let text = sql::render(request.tokens, |_| "?".into());
        let row_count = if request.values.is_empty() {
            read_results(self.connection.query_iter(text).await.map_err(explain_error)?, rows).await?
        } else {
            let result = self.connection.exec_iter(text, request.values.clone()).await;
            read_results(result.map_err(explain_error)?, rows).await?
        };
        self.log_warnings(request).await?;
        Ok(row_count)
    }

    async fn close(mut self: Box<Self>) -> Result<bool> {
        self.connection.ping().await.map_err(explain_error)?;
        let in_transaction = self.get_status_flag(StatusFlags::SERVER_STATUS_IN_TRANS);
        let _ = self.connection.disconnect().await;
        in_transaction.context("the server sent no transaction status")
    }

    async fn kill_session(&mut self, id: &str) -> Result<()> {
        match self.connection.query_drop(format!("kill {id}")).await {
            Err(Error::Server(error)) if error.code == NO_SUCH_SESSION => Ok(()),
            result => result.map_err(explain_error),
        }
    }
}

async fn open_connection(url: &ConnectionUrl) -> Result<Conn> {
    let options = OptsBuilder::default()
        .ip_or_hostname(&url.host)
        .resolved_ips(url.host_address.map(|address| vec![address]))
        .tcp_port(url.port)
        .socket(url.is_unix_socket().then_some(&url.host))
        .prefer_socket(false)
        .tcp_keepalive(Some(KEEPALIVE_IDLE_TIME))
        .user(Some(url.user.as_deref().unwrap_or("root")))
        .pass(url.password.as_ref())
        .db_name(url.database.as_ref())
        .client_found_rows(true);
    if url.tls.mode == TlsMode::Disable {
        return Conn::new(options).await.map_err(explain_error);
    }
    let roots = if url.tls.mode.verifies_chain() { url.tls.load_roots()? } else { Vec::new() };
    let identity = url.tls.load_client_identity()?;
    let tls_options = SslOpts::default()
        .with_disable_built_in_roots(url.tls.mode.verifies_chain())
        .with_root_certs(roots.iter().map(|root| root.to_vec().into()).collect())
        .with_danger_accept_invalid_certs(!url.tls.mode.verifies_chain())
        .with_client_identity(identity.map(|(chain, key)| ClientIdentity::new(chain.into(), key.into())));
    let error = match Conn::new(options.clone().ssl_opts(tls_options.clone())).await {
        Ok(connection) => return Ok(connection),
        Err(error) => error,
    };
    let fallback_tls_options = match (url.tls.mode, &error, find_presented_name(&error)) {
        (TlsMode::Prefer, Error::Driver(DriverError::NoClientSslFlagFromServer), _) => None,
        // mysql_async's `skip_domain_validation` does not recognise the error of current rustls. Expecting
        // a name from the certificate verifies the chain alone.
        (TlsMode::VerifyCa, _, Some(name)) => Some(tls_options.with_danger_tls_hostname_override(Some(name))),
        _ => return Err(explain_error(error)),
    };
    Conn::new(options.ssl_opts(fallback_tls_options)).await.map_err(explain_error)
}

fn find_tls_error(error: &Error) -> Option<&rustls::Error> {
    let Error::Io(IoError::Io(error)) = error else { return None };
    error.get_ref()?.downcast_ref()
}

/// Returns a name for which the server's certificate is valid, if `error` is a host name mismatch.
fn find_presented_name(error: &Error) -> Option<String> {
    let rustls::Error::InvalidCertificate(cause) = find_tls_error(error)? else { return None };
    let CertificateError::NotValidForNameContext { presented, .. } = cause else { return None };
    presented.iter().find_map(|name| {
        let name = name.strip_prefix("DnsName(").or(name.strip_prefix("IpAddress("))?;
        Some(name.trim_matches(['"', ')']).replace('*', "any"))
    })
}

/// Converts `error` to a single message, because the messages of `mysql_async` repeat their causes.
pub fn explain_error(error: Error) -> anyhow::Error {
    if let Some(cause) = find_tls_error(&error) {
        return tls::explain_handshake_error(cause);
    }
    match error {
        Error::Server(error) => anyhow!("{}", error.message),
        Error::Driver(DriverError::NoClientSslFlagFromServer) => tls::explain_missing_tls(),
        Error::Driver(error) => anyhow!("{error}"),
        Error::Io(IoError::Tls(cause)) => tls::explain_handshake_error(cause),
        Error::Io(IoError::Io(error)) => anyhow!("{error}"),
        error => anyhow!("{error}"),
    }
}

/// Returns a string literal that means the same with and without `NO_BACKSLASH_ESCAPES`, if `text` has no backslash.
pub fn quote_string(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

pub async fn query_scalar(connection: &mut Conn, text: &str) -> Result<String> {
    let mut rows = Rows::new(None);
    read_results(connection.query_iter(text).await.map_err(explain_error)?, &mut rows).await?;
    Ok(rows.into_scalar())
}

/// Splits `tokens` into statements, but not inside a compound statement, such as a procedure's body. Everything from
/// the first statement that may open one to the last that starts with `end` or `until` stays together, for the server
/// to split.
fn split_outside_compound_statements<'t>(tokens: &'t [Token<'t>]) -> Vec<&'t [Token<'t>]> {
    let parts: Vec<&[Token]> = tokens.split_inclusive(|token| *token == Token::Semicolon).collect();
    let closes_block = |part: &&[Token]| {
        let first = part.iter().find(|token| !matches!(token, Token::Blank(_)));
        first.is_some_and(|token| token.is_keyword(&["end", "until"]))
    };
    let opens_block = |part: &&[Token]| {
        sql::contains_keyword(part, &["begin", "case", "declare", "for", "if", "loop", "repeat", "while"])
            || sql::contains_keyword(part, &["function", "package", "procedure"])
    };
    let Some(last) = parts.iter().rposition(closes_block) else {
        return sql::split_statements(tokens).collect();
    };
    let first = parts[..last].iter().position(opens_block).unwrap_or(0);
    let count_tokens = |parts: &[&[Token]]| parts.iter().map(|part| part.len()).sum::<usize>();
    let (start, end) = (count_tokens(&parts[..first]), count_tokens(&parts[..=last]));
    let block = tokens[start..end].strip_suffix(&[Token::Semicolon]).unwrap_or(&tokens[start..end]);
    let (before, after) = (sql::split_statements(&tokens[..start]), sql::split_statements(&tokens[end..]));
    before.chain([block]).chain(after).collect()
}

/// Returns the number of rows returned or changed.
async fn read_results<P: Protocol>(mut result: QueryResult<'_, 'static, P>, rows: &mut Rows) -> Result<u64> {
    let mut row_count = 0;
    while let Some(columns) = result.columns() {
        if columns.is_empty() {
            row_count += result.affected_rows();
        } else {
            let describe_column = |column: &Column| (column.name_str().into(), get_column_type(column));
            rows.start_result_set(columns.iter().map(describe_column).collect());
        }
        while let Some(row) = result.next().await.map_err(explain_error)? {
            row_count += 1;
            rows.push_row(|| Ok(row.unwrap().into_iter().zip(columns.iter()).map(format_value).collect()))?;
        }
    }
    // `columns` is also `None` when a later statement has failed, and this returns that error.
    result.drop_result().await.map_err(explain_error)?;
    Ok(row_count)
}

fn get_column_type(column: &Column) -> ColumnType {
    use WireType::*;
    match column.column_type() {
        MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE | MYSQL_TYPE_JSON => ColumnType::Json,
        MYSQL_TYPE_TINY
        | MYSQL_TYPE_SHORT
        | MYSQL_TYPE_INT24
        | MYSQL_TYPE_LONG
        | MYSQL_TYPE_LONGLONG
        | MYSQL_TYPE_DECIMAL
        | MYSQL_TYPE_NEWDECIMAL
        | MYSQL_TYPE_YEAR
        | MYSQL_TYPE_BIT => ColumnType::Decimal,
        _ => ColumnType::Text,
    }
}

/// A prepared statement returns numbers and times in binary. They are formatted as in the server's text protocol.
fn format_value((value, column): (Value, &Column)) -> Option<String> {
    let format_fraction = |microseconds: u32| match usize::from(column.decimals()) {
        digit_count @ 1..=6 => format!(".{microseconds:06}")[..=digit_count].to_owned(),
        _ if microseconds > 0 => format!(".{microseconds:06}"),
        _ => String::new(),
    };
    Some(match value {
        Value::NULL => return None,
        Value::Bytes(bytes) if column.column_type() == WireType::MYSQL_TYPE_BIT => {
            bytes.iter().fold(0, |number: u64, byte| number << 8 | u64::from(*byte)).to_string()
        }
        Value::Bytes(bytes) => String::from_utf8(bytes)
            .unwrap_or_else(|binary| format!("0x{}", hex::encode_upper(binary.as_bytes()))),
        Value::Int(number) => number.to_string(),
        Value::UInt(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Double(number) => number.to_string(),
        Value::Date(year, month, day, ..) if column.column_type() == WireType::MYSQL_TYPE_DATE => {
            format!("{year:04}-{month:02}-{day:02}")
        }
        Value::Date(year, month, day, hour, minute, second, microseconds) => {
            let fraction = format_fraction(microseconds);
            format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}{fraction}")
        }
        Value::Time(is_negative, days, hours, minutes, seconds, microseconds) => {
            let (sign, hours) = (if is_negative { "-" } else { "" }, days * 24 + u32::from(hours));
            format!("{sign}{hours:02}:{minutes:02}:{seconds:02}{}", format_fraction(microseconds))
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compound_statements_stay_whole() {
        let cases: [&[&str]; 4] = [
            &["begin", "select case when a then 1 end", "commit"],
            &["do 1", "create procedure p() begin do 2; do 3; end", "call p()", "do 4"],
            &["begin not atomic if a then do 1; end if; END"],
            &["repeat do 1; until a end repeat", "do 2"],
        ];
        for expected in cases {
            let text = expected.join(";") + ";";
            let tokens = sql::tokenize(&text, sql::Dialect::MySql, |_| false);
            let requests = split_outside_compound_statements(&tokens);
            let texts = requests.iter().map(|request| sql::render(request, |_| String::new()));
            assert_eq!(Vec::from_iter(texts), expected);
        }
    }
}
