//! PostgreSQL. Values and results are exchanged as text, so the server converts both ways.

use super::postgres_wire::{Connection, Diagnostic};
use super::rows::{ColumnType, Row, Rows};
use super::{Request, Session, SessionOptions};
use anyhow::{Result, anyhow, bail, ensure};
use async_trait::async_trait;
use chrono::{DateTime, FixedOffset, Utc};
use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::{DataRowBody, Message};
use postgres_protocol::message::frontend;
use postgres_protocol::{IsNull, Oid};
use spyhop_task_kinds::sql::{self, Token};

/// The SQLSTATE for a parameter whose type the server cannot infer.
const UNDETERMINED_TYPE: &str = "42P18";
/// The server's `max_identifier_length`, unless it was built with a larger one.
const DEFAULT_MAX_IDENTIFIER_BYTES: usize = 63;

/// Object ids of built-in types, from `pg_type`.
mod oid {
    use postgres_protocol::Oid;

    pub const UNSPECIFIED: Oid = 0;
    pub const BOOL: Oid = 16;
    pub const INT8: Oid = 20;
    pub const INT2: Oid = 21;
    pub const INT4: Oid = 23;
    pub const TEXT: Oid = 25;
    pub const OID: Oid = 26;
    pub const JSON: Oid = 114;
    pub const FLOAT4: Oid = 700;
    pub const FLOAT8: Oid = 701;
    pub const NUMERIC: Oid = 1700;
    pub const JSONB: Oid = 3802;
}

/// Makes the server abort a query whose client has disconnected. It does nothing on a server without that setting.
const ENABLE_CONNECTION_CHECK: &str =
    "select set_config(name, '2000', false) from pg_settings where name = 'client_connection_check_interval'";

pub struct Postgres<'a> {
    connection: Connection<'a>,
    /// A SQL comment that prefixes each request and identifies the session. Behind a connection pooler, a backend's
    /// process id could belong to another client.
    marker: String,
}

/// The server's replies to one request.
#[derive(Default)]
struct Response {
    row_count: u64,
    /// Whether the server sent `ParseComplete`, so that any `error` arose after the statement was parsed.
    has_parse_completed: bool,
    error: Option<Diagnostic>,
}

impl<'a> Postgres<'a> {
    pub(super) async fn open(options: &'a SessionOptions<'a>) -> Result<Self> {
        let url = options.url;
        let (server_options, zone) = (url.server_options.join(" "), format_zone(options.zone));
        let mut settings = vec![
            ("client_encoding", "UTF8"),
            ("DateStyle", "ISO, MDY"),
            ("application_name", url.application_name.as_deref().unwrap_or("spyhop")),
        ];
        settings.extend((!server_options.is_empty()).then_some(("options", server_options.as_str())));
        // This parameter would override a zone in `options`.
        settings.extend((!url.has_timezone_option()).then_some(("TimeZone", zone.as_str())));
        let marker = format!("/* spyhop {} */ ", options.tag);
        let connection = Connection::open(url, &settings, options.log).await?;
        let mut session = Self { connection, marker };
        let _ = session.query_scalar(ENABLE_CONNECTION_CHECK, &[]).await;
        Ok(session)
    }

    async fn query_scalar(&mut self, text: &str, values: &[&str]) -> Result<String> {
        let mut rows = Rows::new(None);
        self.execute_request(text, values, &mut rows).await?;
        Ok(rows.into_scalar())
    }

    /// The server infers each value's type. If it cannot, the request is retried with that value typed as `text`.
    async fn execute_request(&mut self, text: &str, values: &[&str], rows: &mut Rows) -> Result<u64> {
        let mut types = vec![oid::UNSPECIFIED; values.len()];
        loop {
            self.send_request(text, values, &types).await?;
            let response = self.receive_response(rows).await?;
            let Some(mut error) = response.error else { return Ok(response.row_count) };
            if error.code != UNDETERMINED_TYPE || response.has_parse_completed {
                bail!(error);
            }
            let number = error.message.rsplit_once('$').and_then(|(_, number)| number.parse::<usize>().ok());
            // There is no retry inside a transaction, because the error has aborted the transaction.
            let index =
                number.and_then(|number| number.checked_sub(1)).filter(|_| !self.connection.in_transaction);
            let Some(type_oid @ &mut oid::UNSPECIFIED) = index.and_then(|index| types.get_mut(index)) else {
                error.notes.push("Give it one, as in `:name::text`.".into());
                bail!(error);
            };
            *type_oid = oid::TEXT;
        }
    }

    async fn send_request(&mut self, text: &str, values: &[&str], types: &[Oid]) -> Result<()> {
        let buffer = &mut self.connection.write_buffer;
        if values.is_empty() {
            frontend::query(text, buffer)?;
        } else {
            frontend::parse("", text, types.iter().copied(), buffer)?;
            let write_value = |value: &&str, buffer: &mut bytes::BytesMut| {
                buffer.extend_from_slice(value.as_bytes());
                Ok(IsNull::No)
            };
            // No format codes means text, for the values and for the results.
            frontend::bind("", "", [], values, write_value, [], buffer)
                .map_err(|_| anyhow!("its {} values are too many for one statement", values.len()))?;
            frontend::describe(b'P', "", buffer)?;
            frontend::execute("", 0, buffer)?;
            frontend::sync(buffer);
        }
        self.connection.flush().await
    }

    async fn receive_response(&mut self, rows: &mut Rows) -> Result<Response> {
        let (mut response, mut types) = (Response::default(), Vec::new());
        loop {
            let message = match self.connection.receive_message().await {
                Ok(message) => message,
                // The server closes the connection after a fatal error, which is then the cause.
                Err(cause) => return Err(response.error.map_or(cause, Into::into)),
            };
            match message {
                Message::ParseComplete => response.has_parse_completed = true,
                Message::RowDescription(body) => {
                    let fields: Vec<_> = body.fields().collect()?;
                    types = fields.iter().map(|field| field.type_oid()).collect();
                    let names = fields.iter().map(|field| field.name().into());
                    rows.start_result_set(names.zip(types.iter().copied().map(get_column_type)).collect());
                }
                Message::DataRow(body) => rows.push_row(|| decode_row(&body, &types))?,
                Message::CommandComplete(body) => {
                    let last_word = body.tag()?.rsplit(' ').next().unwrap_or_default();
                    response.row_count += last_word.parse().unwrap_or(0);
                }
                Message::CopyInResponse(_) | Message::CopyOutResponse(_) => {
                    bail!("`copy` cannot use `stdin` or `stdout` here; run `psql` from a `shell` task")
                }
                Message::ErrorResponse(body) => response.error = Some(Diagnostic::parse(body.fields())?),
                Message::ReadyForQuery(_) => return Ok(response),
                _ => {}
            }
        }
    }
}

#[async_trait]
impl Session for Postgres<'_> {
    fn get_handle(&self) -> String {
        self.marker.clone()
    }

    fn split_requests<'t>(&self, tokens: &'t [Token<'t>]) -> Vec<&'t [Token<'t>]> {
        // Without placeholders the text is sent unsplit, so it may contain syntax that only the server can parse.
        let is_sent_unsplit =
            sql::iter_placeholders(tokens).next().is_none() && sql::split_statements(tokens).next().is_some();
        if is_sent_unsplit { vec![tokens] } else { sql::split_statements(tokens).collect() }
    }

    /// Rejects an overlong identifier. The server would truncate it, so two names could refer to one table.
    async fn prepare_requests(&mut self, _requests: &[Request<'_>], identifiers: &[&str]) -> Result<()> {
        for identifier in identifiers.iter().filter(|name| name.len() > DEFAULT_MAX_IDENTIFIER_BYTES) {
            let limit: usize = self.query_scalar("show max_identifier_length", &[]).await?.parse()?;
            ensure!(
                identifier.len() <= limit,
                "`{identifier}` in `identifiers` is longer than the server's limit of {limit} bytes"
            );
        }
        Ok(())
    }

    async fn format_local_time(&mut self, instant: DateTime<Utc>) -> Result<String> {
        self.query_scalar(&format!("select timestamptz '{}'", instant.format("%F %T+00")), &[]).await
    }

    async fn run_request(&mut self, request: &Request<'_>, rows: &mut Rows) -> Result<u64> {
        let mut parameter_number = 0;
        let text = sql::render(request.tokens, |_| {
            parameter_number += 1;
            format!("${parameter_number}")
        });
        self.execute_request(&format!("{}{text}", self.marker), &request.values, rows).await
    }

    async fn close(mut self: Box<Self>) -> Result<bool> {
        frontend::terminate(&mut self.connection.write_buffer);
        let _ = self.connection.flush().await;
        Ok(self.connection.in_transaction)
    }

    async fn kill_session(&mut self, marker: &str) -> Result<()> {
        let kill = "select pg_terminate_backend(pid) from pg_stat_activity where state = 'active' and strpos(query, $1) = 1";
        self.query_scalar(kill, &[marker]).await.map(drop)
    }
}

/// PostgreSQL reads a bare `+08:00` the POSIX way, as west of Greenwich, so this returns `<+0800>-08:00`.
fn format_zone(zone: &str) -> String {
    let Ok(offset) = zone.parse::<FixedOffset>() else { return zone.into() };
    let offset = offset.to_string();
    let posix_sign = if offset.starts_with('-') { '+' } else { '-' };
    format!("<{}>{posix_sign}{}", offset.replace(':', ""), &offset[1..])
}

fn get_column_type(type_oid: Oid) -> ColumnType {
    match type_oid {
        oid::INT2 | oid::INT4 | oid::INT8 | oid::OID | oid::NUMERIC => ColumnType::Decimal,
        oid::BOOL | oid::FLOAT4 | oid::FLOAT8 | oid::JSON | oid::JSONB => ColumnType::Json,
        _ => ColumnType::Text,
    }
}

fn decode_row(body: &DataRowBody, types: &[Oid]) -> Result<Row> {
    let ranges: Vec<_> = body.ranges().collect()?;
    let decode = |bytes: &[u8], type_oid| match type_oid {
        oid::BOOL => (bytes == b"t").to_string(),
        _ => String::from_utf8_lossy(bytes).into(),
    };
    let columns = ranges.into_iter().zip(types);
    Ok(columns.map(|(range, type_oid)| Some(decode(&body.buffer()[range?], *type_oid))).collect())
}
