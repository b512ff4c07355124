//! Blobs in S3.

use crate::{SdkClients, Settings};
use anyhow::{Context, Result};
use async_trait::async_trait;
use bytes::Bytes;
use spyhop_aws_client::{Aws, convert_sdk_error, ignore_error_code};
use spyhop_ports::Blobs;
use std::sync::{Arc, OnceLock};

#[derive(Clone)]
pub struct S3Blobs {
    aws: Aws,
    /// Created lazily, because most invocations access no blob.
    client: Arc<OnceLock<aws_sdk_s3::Client>>,
    bucket: String,
}

impl S3Blobs {
    pub fn new(aws: &Aws, settings: &Settings) -> Result<Self> {
        Ok(Self { aws: aws.clone(), client: Arc::default(), bucket: settings.bucket()?.into() })
    }

    fn get_client(&self) -> &aws_sdk_s3::Client {
        self.client.get_or_init(|| self.aws.s3_client_with_timeout(30))
    }
}

#[async_trait]
impl Blobs for S3Blobs {
    async fn put(&self, key: &str, content: Bytes) -> Result<()> {
        let request = self.get_client().put_object().bucket(&self.bucket).key(key).body(content.into());
        let result = request.send().await.map(drop).map_err(convert_sdk_error);
        result.with_context(|| format!("cannot write s3://{}/{key}", self.bucket))
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        let read = async {
            let request = self.get_client().get_object().bucket(&self.bucket).key(key);
            Ok(request.send().await.map_err(convert_sdk_error)?.body.collect().await?.into_bytes())
        };
        ignore_error_code("NoSuchKey", read.await)
            .with_context(|| format!("cannot read s3://{}/{key}", self.bucket))
    }
}
