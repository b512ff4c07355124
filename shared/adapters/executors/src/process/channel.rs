//! The protocol between a worker and its supervisor: newline-delimited JSON on a Unix socket.

use crate::environment::Environment;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::{borrow::Cow, path::PathBuf, time::Duration};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::UnixStream;

/// A program's resolved path, then its arguments.
pub type Argv = Vec<String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaunchOptions {
    pub env: Environment,
    pub cwd: PathBuf,
    /// The supervisor removes this directory when it exits.
    pub attempt_directory: PathBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum SupervisorRequest<'a> {
    /// Sent with the file descriptor of the pipe for the command's output.
    Run { argv: Argv, launch: Cow<'a, LaunchOptions>, lease: Duration, cancel_commands: Vec<Argv> },
    /// Kill the command after this duration, unless the lease is renewed again.
    RenewLease(Duration),
    /// Also run this command if the worker dies or the lease expires.
    AddCancelCommand(Argv),
    /// Send SIGTERM now, and SIGKILL after this long.
    Terminate(Duration),
}

/// The response to `Run`, sent once the command's processes have exited or SIGKILL has failed to end them.
#[derive(Debug, Serialize, Deserialize)]
pub struct ExitReport {
    pub reason: ExitReason,
    /// The number of processes that outlived the command and were sent SIGTERM.
    pub leftover_count: usize,
    /// The number of processes that SIGKILL did not end.
    pub survivor_count: usize,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum ExitReason {
    /// The command could not be spawned. Holds the operating system's error message.
    NotStarted(String),
    /// The command exited or a signal killed it. The value is the raw status from `waitpid`.
    Exited(i32),
    /// Stopped by a `Terminate` request, or because the worker disconnected.
    Cancelled,
    /// The lease expired, and the supervisor has run the cancel commands.
    LeaseExpired,
}

pub struct SupervisorChannel {
    socket: UnixStream,
    read_buffer: Vec<u8>,
    /// The most recently received file descriptor.
    pub descriptor: Option<OwnedFd>,
}

impl SupervisorChannel {
    pub fn new(socket: std::os::unix::net::UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket: UnixStream::from_std(socket)?, read_buffer: Vec::new(), descriptor: None })
    }

    pub async fn send(&mut self, value: &impl Serialize, descriptor: Option<RawFd>) -> io::Result<()> {
        let mut line = serde_json::to_vec(value)?;
        line.push(b'\n');
        let mut sent_bytes = 0;
        if let Some(descriptor) = descriptor {
            let (socket, slices) = (self.socket.as_raw_fd(), [IoSlice::new(&line)]);
            let rights = [ControlMessage::ScmRights(std::slice::from_ref(&descriptor))];
            let send = || Ok(sendmsg::<()>(socket, &slices, &rights, MsgFlags::empty(), None)?);
            sent_bytes = self.socket.async_io(Interest::WRITABLE, send).await?;
        }
        self.socket.write_all(&line[sent_bytes..]).await
    }

    /// Returns `None` once the peer has disconnected, or on an invalid message. It is cancel-safe.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        let mut searched_bytes = 0;
        loop {
            if let Some(length) = self.read_buffer[searched_bytes..].iter().position(|byte| *byte == b'\n') {
                let value = serde_json::from_slice(&self.read_buffer[..searched_bytes + length]).ok();
                self.read_buffer.drain(..=searched_bytes + length);
                return value;
            }
            searched_bytes = self.read_buffer.len();
            let read = || read_socket(self.socket.as_raw_fd(), &mut self.read_buffer, &mut self.descriptor);
            self.socket.async_io(Interest::READABLE, read).await.ok().filter(|length| *length > 0)?;
        }
    }
}

fn read_socket(socket: RawFd, buffer: &mut Vec<u8>, descriptor: &mut Option<OwnedFd>) -> io::Result<usize> {
    let (mut bytes, mut control_buffer) = ([0; 8192], nix::cmsg_space!(RawFd));
    let mut slices = [IoSliceMut::new(&mut bytes)];
    let message = recvmsg::<()>(socket, &mut slices, Some(&mut control_buffer), MsgFlags::empty())?;
    for control in message.cmsgs()? {
        let ControlMessageOwned::ScmRights(raw_descriptors) = control else { continue };
        for raw_descriptor in raw_descriptors {
            // SAFETY: the kernel has just opened this descriptor for us, and nothing else owns it.
            let owned = unsafe { OwnedFd::from_raw_fd(raw_descriptor) };
            fcntl(&owned, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
            *descriptor = Some(owned);
        }
    }
    let length = message.bytes;
    buffer.extend_from_slice(&bytes[..length]);
    Ok(length)
}
