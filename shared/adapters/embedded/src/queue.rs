//! The in-memory task queue. Messages lost when the process exits are resent from the state in the table.

use anyhow::Result;
use async_trait::async_trait;
use parking_lot::Mutex;
use spyhop_ports::{Clock, Queue, SystemClock};
use spyhop_primitives::{AttemptKey, Time};
use spyhop_task_kinds::WaitMode;
use spyhop_worker_protocol::Message;
use std::collections::{BTreeMap, HashSet, VecDeque};
use std::{pin::pin, sync::Arc};
use tokio::sync::Notify;

#[derive(Clone, Default)]
pub(crate) struct MemoryQueue {
    /// One FIFO queue for each priority. No queue is empty.
    ready: Arc<Mutex<BTreeMap<Priority, VecDeque<Message>>>>,
    /// The keys of messages that are delayed, ready or being handled. A message with one of these keys is dropped as a
    /// duplicate.
    pending_keys: Arc<Mutex<HashSet<MessageId>>>,
    message_arrived: Arc<Notify>,
}

/// Whether the message is not a sensor's poll, then `Message::priority`. The greatest is received first, so that many
/// sensors delay no other task.
type Priority = (bool, (i32, i32));

/// Equal for a message and its resends. An undelayed step differs from a delayed one, which it may need to overtake.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct MessageId {
    key: AttemptKey,
    step: u32,
    not_before: Option<Time>,
}

impl MessageId {
    pub fn new(message: &Message) -> Self {
        let not_before = message.not_before.filter(|_| message.step > 0);
        Self { key: message.key.clone(), step: message.step, not_before }
    }
}

impl MemoryQueue {
    fn push(&self, message: Message) {
        let priority = (message.job.get_wait_mode() != Some(WaitMode::Sensor), message.priority);
        self.ready.lock().entry(priority).or_default().push_back(message);
        self.message_arrived.notify_one();
    }

    /// Removes the oldest message of the highest priority.
    fn pop(&self) -> Option<Message> {
        let mut ready = self.ready.lock();
        let mut entry = ready.last_entry()?;
        if entry.get().len() == 1 { entry.remove().pop_front() } else { entry.get_mut().pop_front() }
    }

    pub async fn receive(&self) -> Message {
        loop {
            let mut arrival = pin!(self.message_arrived.notified());
            arrival.as_mut().enable();
            if let Some(message) = self.pop() {
                return message;
            }
            arrival.await;
        }
    }

    /// Removes `key` from `pending_keys` once its message is handled, so that it can be sent again.
    pub fn release(&self, key: &MessageId) {
        self.pending_keys.lock().remove(key);
    }
}

#[async_trait]
impl Queue for MemoryQueue {
    async fn send(&self, mut messages: Vec<Message>) -> Result<()> {
        messages.retain(|message| self.pending_keys.lock().insert(MessageId::new(message)));
        for message in messages {
            let delay = message.not_before.and_then(|time| (time - SystemClock.now()).to_std().ok());
            if let Some(delay) = delay {
                let queue = self.clone();
                tokio::spawn(async move {
                    tokio::time::sleep(delay).await;
                    queue.push(message);
                });
            } else {
                self.push(message);
            }
        }
        Ok(())
    }
}
