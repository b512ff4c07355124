//! `sql`: statements on one connection to PostgreSQL or MySQL.

mod mysql;
mod mysql_zone;
mod postgres;
mod postgres_wire;
pub(super) mod rows;
mod tls;
mod url;

use self::url::ConnectionUrl;
use crate::cancellation::{Cancelled, run_until_cancelled};
use crate::task::Task;
use anyhow::{Context, Result, anyhow, ensure};
use async_trait::async_trait;
use chrono::{DateTime, Utc};
use rows::Rows;
use spyhop_task_kinds::sql::{self, Dialect, Token};
use spyhop_task_kinds::{check_bind, kinds::sql::Fields};
use spyhop_worker::{GRACE_PERIOD, LiveLog};
use std::{collections::BTreeMap, time::Duration};
use tokio::time::timeout;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a database connection is idle before TCP keep-alive starts. An AWS NAT gateway drops one after 350 s.
const KEEPALIVE_IDLE_TIME: Duration = Duration::from_secs(60);

/// One request to the server: a single statement if it has `values`, otherwise any number.
struct Request<'a> {
    tokens: &'a [Token<'a>],
    /// One for each placeholder, in order.
    values: Vec<&'a str>,
    /// The tokens of the request that follows. Empty for the last.
    next_tokens: &'a [Token<'a>],
}

struct SessionOptions<'a> {
    url: &'a ConnectionUrl,
    /// The URL's `timezone`, or else the workflow's.
    zone: &'a str,
    /// An identifier that is unique to the attempt, by which `kill_session` finds a PostgreSQL session.
    tag: &'a str,
    /// Receives the server's notices and warnings.
    log: &'a LiveLog,
}

#[async_trait]
trait Session: Send {
    /// Returns the identifier that `kill_session` takes to find this session from another connection.
    fn get_handle(&self) -> String;
    /// Divides one item of `query` into the tokens of each request.
    fn split_requests<'t>(&self, tokens: &'t [Token<'t>]) -> Vec<&'t [Token<'t>]>;
    /// Completes the session's setup, and fails if it cannot run `requests` as they are written.
    async fn prepare_requests(&mut self, requests: &[Request<'_>], identifiers: &[&str]) -> Result<()>;
    /// Returns `instant` in the session's time zone, as text that starts with `YYYY-MM-DD HH:MM:SS`.
    async fn format_local_time(&mut self, instant: DateTime<Utc>) -> Result<String>;
    /// Returns the number of rows returned or changed.
    async fn run_request(&mut self, request: &Request<'_>, rows: &mut Rows) -> Result<u64>;
    /// Returns whether a transaction was open, according to the status in the server's protocol.
    async fn close(self: Box<Self>) -> Result<bool>;
    /// Ends another session, and whatever it is running.
    async fn kill_session(&mut self, handle: &str) -> Result<()>;
}

pub async fn run(task: &Task<'_>) -> Result<()> {
    let fields: Fields = task.parse_fields()?;
    let url = ConnectionUrl::parse(&fields.connection).context("has an invalid `connection`")?;
    let log = task.log;
    for name in &url.ignored_parameters {
        log.write_note(format!("Ignored the unknown parameter `{name}` of `connection`."));
    }
    let workflow_zone = task.job.env.get("TZ").and_then(|zone| zone.as_str()).unwrap_or("UTC");
    let zone = url.timezone.as_deref().unwrap_or(workflow_zone);
    let options = SessionOptions { url: &url, zone, tag: task.message.key.to_parts().1, log };
    check_bind(&task.job, url.dialect).map_err(|cause| anyhow!("cannot run: {cause}"))?;
    let connect = async {
        let session = timeout(CONNECT_TIMEOUT, open_session(&options)).await;
        session.unwrap_or_else(|_| Err(anyhow!("timed out after {} s", CONNECT_TIMEOUT.as_secs())))
    };
    let session =
        run_until_cancelled(task.context, connect).await.context("could not connect to its database")?;
    let handle = session.get_handle();
    let result = run_until_cancelled(task.context, run_queries(task, &fields, &options, session)).await;
    if result.as_ref().is_err_and(|error| error.is::<Cancelled>()) {
        let kill = async { open_session(&options).await?.kill_session(&handle).await };
        match timeout(GRACE_PERIOD, kill).await.unwrap_or_else(|_| Err(anyhow!("timed out"))) {
            Ok(()) => log.write_note("Cancelled the query."),
            Err(cause) => log.write_note(format!("The query may still be running: {cause:#}")),
        }
    }
    result
}

async fn open_session<'a>(options: &'a SessionOptions<'a>) -> Result<Box<dyn Session + 'a>> {
    Ok(match options.url.dialect {
        Dialect::MySql => Box::new(mysql::MySql::open(options).await?),
        _ => Box::new(postgres::Postgres::open(options).await?),
    })
}

async fn run_queries(
    task: &Task<'_>,
    fields: &Fields,
    options: &SessionOptions<'_>,
    mut session: Box<dyn Session + '_>,
) -> Result<()> {
    let dialect = options.url.dialect;
    let mut quoted_identifiers = BTreeMap::new();
    for (name, identifier) in &fields.identifiers {
        let to_error = |cause| anyhow!("cannot run: `{name}` in `identifiers` {cause}");
        let quoted = sql::quote_identifier(identifier, dialect).map_err(to_error)?;
        quoted_identifiers.insert(name.as_str(), quoted);
    }
    let is_bound = |name: &str| fields.bind.contains_key(name) || fields.identifiers.contains_key(name);
    let mut tokenized_queries =
        Vec::from_iter(fields.query.iter().map(|text| sql::tokenize(text, dialect, is_bound)));
    for token in tokenized_queries.iter_mut().flatten() {
        if let Token::Placeholder(name) = *token
            && let Some(quoted) = quoted_identifiers.get(name)
        {
            *token = Token::Code(quoted);
        }
    }
    let mut requests = Vec::new();
    let token_lists = Vec::from_iter(tokenized_queries.iter().flat_map(|text| session.split_requests(text)));
    for (index, tokens) in token_lists.iter().enumerate() {
        let values = sql::iter_placeholders(tokens).map(|name| fields.bind[name].as_str()).collect();
        let next_tokens = token_lists.get(index + 1).copied().unwrap_or_default();
        requests.push(Request { tokens, values, next_tokens });
    }
    let identifiers: Vec<&str> = fields.identifiers.values().map(String::as_str).collect();
    session.prepare_requests(&requests, &identifiers).await.context("cannot run")?;
    if !options.url.sets_timezone() {
        check_zone_rules(&mut *session, options.zone).await.context("cannot run")?;
    }

    let mut rows = Rows::new(fields.fetch);
    for (index, request) in requests.iter().enumerate() {
        let name = format!("query {} of {}", index + 1, requests.len());
        let result = session.run_request(request, &mut rows).await;
        let row_count = result.with_context(|| format!("failed in {name}"))?;
        options.log.write_note(format!("Ran {name}; rows: {row_count}"));
    }
    let in_transaction = session.close().await.context("could not confirm that its SQL was committed")?;
    ensure!(!in_transaction, "left a transaction open, which was rolled back; end its SQL with `commit`");
    rows.store_outputs(task)
}

/// Fails if the server's time zone data and spyhop's disagree: `{{ date }}` and `current_date` could then differ.
async fn check_zone_rules(session: &mut (dyn Session + '_), zone_name: &str) -> Result<()> {
    if zone_name == "UTC" {
        return Ok(());
    }
    let zone = spyhop_calendar::parse_zone(zone_name)?;
    let now = Utc::now();
    let local_time = now.with_timezone(&zone);
    let expected = local_time.naive_local().format("%F %T").to_string();
    let actual = session.format_local_time(now).await?;
    ensure!(
        actual.starts_with(&expected),
        "the time in {zone_name} is {expected}, but {actual} by the server's time zone data; update the older of \
         that data and spyhop, or add `timezone={}` to the URL in `connection`",
        local_time.fixed_offset().offset()
    );
    Ok(())
}
