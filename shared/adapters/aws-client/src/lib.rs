//! AWS credentials, TLS and signed requests, without any service's SDK.

mod aws;
mod error;
pub mod s3;
mod service;
mod signed;
mod transport;

pub use aws::{Aws, build_timeout_config, get_console_domain};
pub use error::{
    NotSent, ServiceError, convert_sdk_error, extract_xml_text, get_error_code, ignore_error_code,
};
pub use service::Service;
pub use signed::{RETRY_BACKOFF, SignedClient, retry_while_throttled};
pub use spyhop_primitives::encode_path_segment;
pub use transport::{http_client_builder, unpooled_client_builder};
