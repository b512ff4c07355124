//! Aborts a future when its attempt is cancelled.

use anyhow::Result;
use spyhop_worker::AttemptContext;

#[derive(Debug, thiserror::Error)]
#[error("was cancelled")]
pub struct Cancelled;

pub async fn run_until_cancelled<T>(
    context: &AttemptContext,
    future: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        biased;
        () = context.wait_for_cancellation() => Err(Cancelled.into()),
        result = future => result,
    }
}
