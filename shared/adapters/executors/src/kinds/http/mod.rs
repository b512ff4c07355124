//! `http`: sends one request, and checks the response's status and body.

mod body;

use crate::task::Task;
use anyhow::{Context, Result, anyhow, bail, ensure};
use body::Body;
use reqwest::header::{HeaderName, HeaderValue, LOCATION};
use reqwest::{Client, Method, Request, Response, StatusCode};
use spyhop_aws_client::unpooled_client_builder;
use spyhop_task_kinds::kinds::http::Fields;
use url::Url;

const MAX_REDIRECTS: usize = 10;
/// How much of the response's body is logged when the response fails the task.
const MAX_EXCERPT_BYTES: usize = 4096;

fn accepts_status(fields: &Fields, status: StatusCode) -> bool {
    fields.status.contains(&status.as_u16().into()) || fields.status.is_empty() && status.is_success()
}

fn build_request(fields: &Fields, client: &Client) -> Result<Request> {
    let url = Url::parse(fields.url.trim()).context("has a `url` that is not a URL")?;
    let is_http = matches!(url.scheme(), "http" | "https");
    ensure!(is_http, "has a `url` that does not start with `http://` or `https://`");
    let has_body = fields.json.is_some() || fields.form.is_some() || fields.body.is_some();
    let method = fields.method.as_deref().unwrap_or(if has_body { "POST" } else { "GET" });
    let mut request = client.request(method.parse()?, url);
    if !fields.query.is_empty() {
        request = request.query(&fields.query);
    }
    let bearer =
        fields.bearer.as_ref().map(|token| ("authorization".into(), format!("Bearer {}", token.trim())));
    for (name, value) in fields.headers.clone().into_iter().chain(bearer) {
        let key = HeaderName::try_from(&name).with_context(|| format!("has a header named `{name}`"))?;
        let value = HeaderValue::from_bytes(value.trim().as_bytes())
            .map_err(|_| anyhow!("has a line break or a control character in its header `{name}`"))?;
        request = request.header(key, value);
    }
    let request = match (&fields.json, &fields.form, &fields.body) {
        (Some(json), ..) => request.json(json),
        (_, Some(form), _) => request.form(form),
        (.., Some(body)) => request.body(body.clone()),
        // Some servers reject a POST without `Content-Length`.
        _ if matches!(method, "POST" | "PUT" | "PATCH") => request.header("content-length", 0),
        _ => request,
    };
    request.build().map_err(reqwest::Error::without_url).context("could not make its request")
}

pub async fn run(task: &Task<'_>) -> Result<()> {
    let fields: Fields = task.parse_fields()?;
    let mut response = send_request(task, &fields).await?;
    let status = response.status();
    task.outputs.lock().values.insert("status".into(), status.as_str().into());
    let needles = [&fields.contains, &fields.not_contains].into_iter().flatten();
    let mut body = Body::new(response.headers(), needles.map(String::as_str));
    let to_connection_error =
        |error| anyhow!("lost its connection during the response: {}", format_root_cause(error));
    while let Some(chunk) = response.chunk().await.map_err(to_connection_error)? {
        body.push(&chunk, false);
    }
    body.push(&[], true);
    task.set_response_output("body", body.get_text());
    // For a poll, 404 usually means that the resource does not exist yet, so only `until` decides.
    if task.job.poll.is_some() && fields.status.is_empty() && status == StatusCode::NOT_FOUND {
        return Ok(());
    }
    let result = check_response(&fields, status, &body);
    if result.is_err() {
        task.log_excerpt(body.get_lossy_text(), MAX_EXCERPT_BYTES).await;
    }
    result
}

fn check_response(fields: &Fields, status: StatusCode, body: &Body) -> Result<()> {
    ensure!(accepts_status(fields, status), "got the status {status}");
    if let Some(needle) = &fields.contains {
        ensure!(body.contains(needle)?, "got a response without `{needle}`");
    }
    if let Some(needle) = &fields.not_contains {
        ensure!(!body.contains(needle)?, "got a response with `{needle}`");
    }
    Ok(())
}

/// Follows redirects, but never changes the method, and never sends the task's headers or body to another origin.
async fn send_request(task: &Task<'_>, fields: &Fields) -> Result<Response> {
    // No connection pool: an idle connection breaks while Lambda is frozen, and a task's request is never retried.
    let build_client = || async { unpooled_client_builder().build() };
    let client =
        task.resources.http_client.get_or_try_init(build_client).await.context("could not set up HTTP")?;
    let mut request = build_request(fields, client)?;
    for _ in 0..=MAX_REDIRECTS {
        let origin = request.url().origin().ascii_serialization();
        let result = client.execute(request.try_clone().expect("the body is not a stream")).await;
        let response =
            result.map_err(|error| anyhow!("got no response from {origin}: {}", format_root_cause(error)))?;
        let status = response.status();
        // Logs only the origin: the rest of the URL may contain a secret in an encoding that the mask does not match.
        task.log.write_note(format!("{} {origin}: {status}", request.method()));
        let is_redirect = status.is_redirection() && !accepts_status(fields, status);
        let location = response.headers().get(LOCATION).filter(|_| is_redirect);
        let next_url = location.and_then(|value| response.url().join(value.to_str().ok()?).ok());
        let Some(next_url) = next_url else { return Ok(response) };
        let is_same_origin = next_url.origin() == request.url().origin();
        let preserves_method =
            matches!(status, StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
        let is_read_only = [Method::GET, Method::HEAD].contains(request.method()) && request.body().is_none();
        if !(is_read_only || preserves_method && is_same_origin) {
            return Ok(response);
        }
        if !is_same_origin {
            request.headers_mut().clear();
        }
        *request.url_mut() = next_url;
    }
    bail!("was redirected more than {MAX_REDIRECTS} times")
}

fn format_root_cause(error: reqwest::Error) -> String {
    anyhow::Error::new(error.without_url()).root_cause().to_string()
}
