//! Routes HTTP requests to operations. The server that mounts the router is responsible for authentication.

use crate::{MAX_BODY_BYTES, build_too_large_error, has_body};
use axum::{
    Extension, Json, RequestExt, Router,
    body::to_bytes,
    extract::{Query, RawPathParams, Request},
    response::{IntoResponse, Response},
    routing::{MethodFilter, any, get, on},
};
use http::{Method, StatusCode, Uri};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use spyhop_api_types::{Error, Operation, OperationVisitor, Operations, Result, visit_operations};
use std::sync::Arc;

const OPENAPI_REMEDY: &str = "GET /v1/openapi.json describes every route and its fields.";

/// Returns every route under `/v1`, served by `operations`.
pub fn build_router(operations: Arc<dyn Operations>) -> Router {
    build_routes().layer(Extension(operations))
}

/// Returns the routes, which take their `Arc<dyn Operations>` from each request's extensions.
pub fn build_routes() -> Router {
    let router = Router::new()
        .route("/v1/openapi.json", get(async || Json(crate::build_openapi_document())))
        .route("/v1/{*rest}", any(handle_unknown_route));
    let mut builder = RouterBuilder(router);
    visit_operations(&mut builder);
    builder.0.method_not_allowed_fallback(async |method: Method, uri: Uri| {
        let error = build_malformed_error(format!("{} does not take {method}", uri.path()));
        (StatusCode::METHOD_NOT_ALLOWED, Json(error))
    })
}

struct RouterBuilder(Router);

impl OperationVisitor for RouterBuilder {
    fn visit<O: Operation>(&mut self) {
        let (method, path) = O::ROUTE;
        let filter = MethodFilter::try_from(method).expect("the table has only standard HTTP methods");
        self.0 = std::mem::take(&mut self.0).route(path, on(filter, handle_operation::<O>));
    }
}

async fn handle_operation<O: Operation>(
    Extension(operations): Extension<Arc<dyn Operations>>,
    request: Request,
) -> Response {
    let result = async { O::call(&*operations, parse_request(request).await?).await }.await;
    result.map_or_else(to_error_response, |response| Json(response).into_response())
}

pub async fn handle_unknown_route(uri: Uri) -> Response {
    to_error_response(Error::not_found(format!("there is no route {}", uri.path())).remedy(OPENAPI_REMEDY))
}

pub fn to_error_response(error: Error) -> Response {
    let status = error.kind.to_http_status();
    if status.is_server_error() {
        tracing::error!(cause = error.cause, "an operation failed");
    }
    (status, Json(error)).into_response()
}

/// Deserializes a request from the path's fields and either the query or the JSON body.
async fn parse_request<T: DeserializeOwned>(mut request: Request) -> Result<T> {
    let path = request.extract_parts::<RawPathParams>().await.map_err(build_malformed_error)?;
    let query = request.uri().query().unwrap_or_default().to_owned();
    if !has_body(request.method()) {
        let query = url::form_urlencoded::Serializer::new(query).extend_pairs(&path).finish();
        let uri = format!("/?{query}").parse().map_err(build_malformed_error)?;
        return Ok(Query::try_from_uri(&uri).map_err(build_malformed_error)?.0);
    }
    // Ignoring a query such as `?dry_run=true` would perform an operation that was meant as a dry run.
    if !query.is_empty() {
        return Err(build_malformed_error("this route takes its fields as a JSON body, not in the query"));
    }
    let body =
        to_bytes(request.into_body(), MAX_BODY_BYTES).await.map_err(|_| build_too_large_error("more"))?;
    let mut fields: Map<String, Value> =
        if body.is_empty() { Map::new() } else { Json::from_bytes(&body).map_err(build_malformed_error)?.0 };
    for (name, value) in &path {
        if fields.insert(name.into(), value.into()).is_some() {
            return Err(build_malformed_error(format!("`{name}` belongs in the path, not in the body")));
        }
    }
    Ok(Json::from_bytes(Value::Object(fields).to_string().as_bytes()).map_err(build_malformed_error)?.0)
}

fn build_malformed_error(cause: impl std::fmt::Display) -> Error {
    Error::invalid(cause).remedy(OPENAPI_REMEDY)
}
