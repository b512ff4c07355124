//! The operations over HTTP: one router, its OpenAPI document and the client that calls it.

mod client;
mod openapi;
mod router;

pub use client::{Client, Transport};
pub use openapi::build_openapi_document;
pub use router::{build_router, build_routes, handle_unknown_route, to_error_response};

use spyhop_api_types::{Error, ErrorKind};

/// The maximum size of a request or response body. Lambda allows 6 MiB for a body as base64, with its envelope.
pub const MAX_BODY_BYTES: usize = 4 << 20;

/// `size` describes the size of the request, such as `5.0 MiB`, or `more` if it is unknown.
fn build_too_large_error(size: &str) -> Error {
    let cause = format!("the request takes {size}, and the API accepts {} MiB", MAX_BODY_BYTES >> 20);
    Error::new(ErrorKind::TooLarge, cause)
        .remedy("Apply fewer workflows at a time, or move long scripts into `files`.")
}

/// Returns the field names in the `{…}` segments of `path`.
fn list_path_fields(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'))
}

/// Whether `method` sends the non-path fields as a JSON body instead of in the query.
fn has_body(method: &http::Method) -> bool {
    method == http::Method::POST || method == http::Method::PUT
}
