//! A running attempt's log: masked, limited in size, and uploaded in chunks as it grows.

mod buffer;
mod mask;

pub use mask::{Mask, Pattern};

use anyhow::Error;
use backon::Retryable;
use buffer::LogBuffer;
use parking_lot::Mutex;
use spyhop_ports::Blobs;
use spyhop_primitives::{AttemptKey, Backoff};
use spyhop_worker_protocol::Log;
use std::{fmt::Display, sync::Arc, time::Duration};
use tokio::{sync::Notify, time::timeout};
use tracing::warn;

/// How long a write waits for a chunk upload before the log is truncated.
const BACKPRESSURE_TIMEOUT: Duration = Duration::from_secs(30);
/// The delay before a failed chunk upload is retried.
const UPLOAD_BACKOFF: Backoff = Backoff { initial: Duration::from_millis(200), max: BACKPRESSURE_TIMEOUT };

#[derive(Default)]
pub struct LiveLog {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    mask: mask::MaskedStream,
    buffer: LogBuffer,
}

impl LiveLog {
    /// Continues the stored `log` of an attempt's earlier steps.
    pub(crate) fn resume(log: Log) -> Self {
        Self {
            state: Mutex::new(State { buffer: LogBuffer::resume(log), ..State::default() }),
            ..Self::default()
        }
    }

    /// Appends `bytes`. Blocks while the upload backlog is full, so that memory use is bounded.
    pub async fn write(&self, bytes: &[u8]) {
        if self.state.lock().buffer.is_full() {
            let _ = timeout(BACKPRESSURE_TIMEOUT, self.wait_until(|buffer| !buffer.is_full())).await;
            self.state.lock().buffer.truncate_if_full();
        }
        self.append(bytes);
    }

    /// Appends `text` on a line of its own, with the prefix `[spyhop]`.
    pub fn write_note(&self, text: impl Display) {
        let last_byte = {
            let state = self.state.lock();
            state.mask.pending().last().or(state.buffer.last_byte()).copied()
        };
        let separator = if last_byte.is_none_or(|byte| byte == b'\n') { "" } else { "\n" };
        self.append(format!("{separator}[spyhop] {text}\n").as_bytes());
    }

    fn append(&self, bytes: &[u8]) {
        let State { mask, buffer } = &mut *self.state.lock();
        buffer.push(&mask.push(bytes));
        if buffer.should_store_chunk() {
            self.changed.notify_waiters();
        }
    }

    pub fn set_mask(&self, mask: Arc<Mask>) {
        self.state.lock().mask = mask::MaskedStream::new(mask);
    }

    pub(crate) fn close(&self) {
        self.update_state(|State { mask, buffer }| {
            buffer.push(&mask.finish());
            buffer.close();
        });
    }

    pub(crate) async fn wait_until_closed(&self) {
        self.wait_until(|buffer| buffer.is_closed).await;
    }

    /// Stores chunks, until the log is closed and the rest fits on the attempt's item.
    pub(crate) async fn upload_chunks(&self, blobs: &dyn Blobs, key: &AttemptKey) {
        loop {
            self.wait_until(|buffer| buffer.should_store_chunk() || buffer.is_closed).await;
            let Some((index, chunk)) = self.state.lock().buffer.get_next_chunk() else { return };
            let chunk_key = key.build_log_chunk_key(index);
            // Every retry sends the same content, because a request that appeared to fail may still be applied later.
            let upload = || blobs.put(&chunk_key, chunk.clone());
            let delays = (0..).map(|retry_count| UPLOAD_BACKOFF.compute_delay(retry_count));
            let warn = |cause: &Error, _| warn!(attempt_key = %key, "could not store a log chunk: {cause:#}");
            upload.retry(delays).notify(warn).await.expect("the retries are unlimited");
            self.update_state(|state| state.buffer.mark_chunk_stored(chunk.len()));
        }
    }

    /// Returns the log to send with a heartbeat, if it has changed. Waits up to `max_wait` for a pending chunk upload.
    pub(crate) async fn get_unpublished_log(&self, max_wait: Duration) -> Option<Log> {
        self.update_state(|state| state.buffer.charge_heartbeat());
        let _ = timeout(max_wait, self.wait_until(|buffer| !buffer.should_store_chunk())).await;
        self.state.lock().buffer.get_unpublished_log()
    }

    pub(crate) fn mark_published(&self, log: &Log) {
        self.state.lock().buffer.mark_published(log);
    }

    /// Returns the log to write with the attempt's outcome.
    pub(crate) fn take_final_log(&self) -> Log {
        self.state.lock().buffer.take_final_log()
    }

    fn update_state(&self, update: impl FnOnce(&mut State)) {
        update(&mut self.state.lock());
        self.changed.notify_waiters();
    }

    async fn wait_until(&self, predicate: impl Fn(&LogBuffer) -> bool) {
        loop {
            let changed = self.changed.notified();
            if predicate(&self.state.lock().buffer) {
                return;
            }
            changed.await;
        }
    }
}
