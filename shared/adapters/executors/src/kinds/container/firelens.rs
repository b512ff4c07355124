//! The worker as the ECS task's FireLens log router. ECS's log driver sends it the container's output as Fluent
//! Forward messages: MessagePack arrays of `[tag, time, record, options]`, with one line in each record.

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use futures::stream::{self, BoxStream, SelectAll};
use rmpv::Value;
use std::io::{self, ErrorKind};
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};

/// The maximum size of one Fluent Forward message. The log driver splits lines at 16 KiB, so no valid one approaches
/// it.
const MAX_MESSAGE_BYTES: usize = 1 << 20;

pub struct LogReceiver {
    listener: UnixListener,
    connections: SelectAll<BoxStream<'static, Result<Vec<u8>>>>,
}

impl LogReceiver {
    pub fn bind(path: &str) -> io::Result<Self> {
        Ok(Self { listener: UnixListener::bind(path)?, connections: SelectAll::new() })
    }

    /// Returns the next part of the container's output. It is cancel-safe. An error closes one connection,
    /// and the log driver opens another.
    pub async fn receive(&mut self) -> Result<Vec<u8>> {
        loop {
            tokio::select! {
                biased;
                Some(received) = self.connections.next() => return received,
                accepted = self.listener.accept() => {
                    self.connections.push(stream::try_unfold((accepted?.0, Vec::new()), read_message).boxed());
                }
            }
        }
    }
}

/// A socket, and the bytes read from it that are not yet decoded.
type Connection = (UnixStream, Vec<u8>);

async fn read_message((mut socket, mut buffer): Connection) -> Result<Option<(Vec<u8>, Connection)>> {
    loop {
        let mut unread = buffer.as_slice();
        match rmpv::decode::read_value(&mut unread) {
            Ok(message) => {
                buffer.drain(..buffer.len() - unread.len());
                return Ok(Some((extract_text(&message)?, (socket, buffer))));
            }
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {}
            Err(error) => return Err(error).context("the log driver sent invalid MessagePack"),
        }
        ensure!(buffer.len() <= MAX_MESSAGE_BYTES, "the log driver sent a message of more than 1 MiB");
        buffer.reserve(16 * 1024);
        if socket.read_buf(&mut buffer).await? == 0 {
            ensure!(buffer.is_empty(), "the log driver disconnected in the middle of a message");
            return Ok(None);
        }
    }
}

fn extract_text(message: &Value) -> Result<Vec<u8>> {
    let record = &message[2];
    let mut text =
        record["log"].as_slice().context("the log driver sent a message with no `log` field")?.to_vec();
    // The parts of a long line are rejoined, so that a secret that spans two is still masked.
    if record["partial_last"].as_str() != Some("false") {
        text.push(b'\n');
    }
    Ok(text)
}
