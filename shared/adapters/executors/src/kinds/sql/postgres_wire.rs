//! A PostgreSQL connection: the socket, TLS, login and message framing, on `postgres-protocol`'s codecs.
//!
//! The full clients hide what a task needs: sqlx has no keep-alive and gives notices only to the process's
//! logger, and neither it nor tokio-postgres returns typed text results for every kind of request.

use super::tls::{self, TlsMode};
use super::{KEEPALIVE_IDLE_TIME, url::ConnectionUrl};
use anyhow::{Context, Result, bail, ensure};
use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::{ErrorFields, Message};
use postgres_protocol::message::frontend;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use spyhop_worker::LiveLog;
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

const READ_BUFFER_BYTES: usize = 16 * 1024;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// An error or a notice from the server.
#[derive(Debug, Default, thiserror::Error)]
#[error("{} (SQLSTATE {code})", self.join_text())]
pub struct Diagnostic {
    severity: String,
    pub code: String,
    pub message: String,
    /// The detail and the hint.
    pub notes: Vec<String>,
}

impl Diagnostic {
    pub fn parse(mut fields: ErrorFields<'_>) -> Result<Self> {
        let mut diagnostic = Self::default();
        while let Some(field) = fields.next()? {
            let text = String::from_utf8_lossy(field.value_bytes()).into_owned();
            match field.type_() {
                b'S' | b'V' => diagnostic.severity = text,
                b'C' => diagnostic.code = text,
                b'M' => diagnostic.message = text,
                b'D' | b'H' => diagnostic.notes.push(text),
                _ => {}
            }
        }
        Ok(diagnostic)
    }

    fn join_text(&self) -> String {
        self.notes.iter().fold(self.message.clone(), |text, note| format!("{text}; {note}"))
    }
}

pub struct Connection<'a> {
    stream: Box<dyn Stream>,
    read_buffer: BytesMut,
    /// Messages that `flush` will send.
    pub write_buffer: BytesMut,
    /// Whether the last `ReadyForQuery` reported an open or failed transaction.
    pub in_transaction: bool,
    log: &'a LiveLog,
}

impl<'a> Connection<'a> {
    /// `settings` are the session's initial run-time parameters.
    pub async fn open(url: &ConnectionUrl, settings: &[(&str, &str)], log: &'a LiveLog) -> Result<Self> {
        let user = url.user.as_deref().context("the URL in `connection` has no user name")?;
        let (read_buffer, write_buffer) = Default::default();
        let stream = connect_stream(url).await?;
        let mut connection = Self { stream, read_buffer, write_buffer, in_transaction: false, log };
        let login = [("user", user), ("database", url.database.as_deref().unwrap_or(user))];
        frontend::startup_message(login.iter().chain(settings).copied(), &mut connection.write_buffer)?;
        connection.log_in(user, url.password.as_deref()).await?;
        Ok(connection)
    }

    async fn log_in(&mut self, user: &str, password: Option<&str>) -> Result<()> {
        const UNEXPECTED_MESSAGE: &str = "the server sent an unexpected message during login";
        let password = || password.map(str::as_bytes).context("the URL in `connection` has no password");
        // Set from the start of a SCRAM exchange until the server has proved that it knows the password.
        let mut scram: Option<ScramSha256> = None;
        loop {
            self.flush().await?;
            let (message, buffer) = (self.receive_message().await?, &mut self.write_buffer);
            match message {
                Message::AuthenticationCleartextPassword => frontend::password_message(password()?, buffer)?,
                Message::AuthenticationMd5Password(body) => {
                    let hash = md5_hash(user.as_bytes(), password()?, body.salt());
                    frontend::password_message(hash.as_bytes(), buffer)?;
                }
                Message::AuthenticationSasl(_) => {
                    let scram = scram.insert(ScramSha256::new(password()?, ChannelBinding::unsupported()));
                    frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), buffer)?;
                }
                Message::AuthenticationSaslContinue(body) => {
                    let scram = scram.as_mut().context(UNEXPECTED_MESSAGE)?;
                    scram.update(body.data())?;
                    frontend::sasl_response(scram.message(), buffer)?;
                }
                Message::AuthenticationSaslFinal(body) => {
                    scram.take().context(UNEXPECTED_MESSAGE)?.finish(body.data())?;
                }
                Message::AuthenticationOk | Message::BackendKeyData(_) => {}
                Message::ReadyForQuery(_) if scram.is_none() => return Ok(()),
                Message::ReadyForQuery(_) => bail!(UNEXPECTED_MESSAGE),
                Message::ErrorResponse(body) => bail!(Diagnostic::parse(body.fields())?),
                _ => bail!("the server asks for a login method other than a password or a certificate"),
            }
        }
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.stream.write_all_buf(&mut self.write_buffer).await?;
        Ok(self.stream.flush().await?)
    }

    /// Returns the next reply. Notices, which may come at any time, go to the log.
    pub async fn receive_message(&mut self) -> Result<Message> {
        loop {
            match Message::parse(&mut self.read_buffer).context("the server's reply is not PostgreSQL's")? {
                None => {
                    self.read_buffer.reserve(READ_BUFFER_BYTES);
                    let byte_count = self.stream.read_buf(&mut self.read_buffer).await?;
                    ensure!(byte_count > 0, "the server closed the connection");
                }
                Some(Message::NoticeResponse(body)) => {
                    let notice = Diagnostic::parse(body.fields())?;
                    self.log.write(format!("{}: {}\n", notice.severity, notice.join_text()).as_bytes()).await;
                }
                Some(Message::ParameterStatus(_) | Message::NotificationResponse(_)) => {}
                Some(message) => {
                    if let Message::ReadyForQuery(body) = &message {
                        self.in_transaction = body.status() != b'I';
                    }
                    return Ok(message);
                }
            }
        }
    }
}

async fn connect_stream(url: &ConnectionUrl) -> Result<Box<dyn Stream>> {
    if url.is_unix_socket() {
        return Ok(Box::new(UnixStream::connect(format!("{}/.s.PGSQL.{}", url.host, url.port)).await?));
    }
    let mut stream = match url.host_address {
        Some(address) => TcpStream::connect((address, url.port)).await?,
        None => TcpStream::connect((url.host.as_str(), url.port)).await?,
    };
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_IDLE_TIME))?;
    if url.tls.mode == TlsMode::Disable {
        return Ok(Box::new(stream));
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    stream.write_all(&request).await?;
    // Unbuffered, so that no plaintext after this byte can pass for a reply inside TLS.
    match stream.read_u8().await.context("the server closed the connection")? {
        b'S' => {
            let connector = TlsConnector::from(Arc::new(url.tls.build_client_config()?));
            let server_name = ServerName::try_from(url.host.clone()).map_err(tls::explain_handshake_error)?;
            Ok(Box::new(connector.connect(server_name, stream).await.map_err(tls::explain_handshake_error)?))
        }
        b'N' if url.tls.mode == TlsMode::Prefer => Ok(Box::new(stream)),
        b'N' => Err(tls::explain_missing_tls()),
        _ => bail!("the server's reply is not PostgreSQL's"),
    }
}
