//! Tests the HTTP transport: concurrency, connection reuse and keep-alive.

use crate::server::MockServer;
use axum::Router;
use spyhop_aws_backend::{SdkClients, Settings};
use spyhop_aws_client::{Aws, Service};
use spyhop_table::Key;
use std::sync::Arc;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::{Barrier, Semaphore},
};

/// The server answers only in groups of 64, and rejects a 65th concurrent request.
#[tokio::test]
async fn table_requests_run_sixty_four_at_a_time() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (capacity, barrier) = (Arc::new(Semaphore::new(64)), Arc::new(Barrier::new(64)));
    let handler = move || async move {
        let Ok(_permit) = capacity.try_acquire() else { return (axum::http::StatusCode::BAD_REQUEST, "{}") };
        barrier.wait().await;
        (axum::http::StatusCode::OK, "{}")
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(handler)).into_future());
    let settings = Settings::from_outputs("prod", [("Table", "state"), ("RetentionDays", "1")]);
    let table =
        Aws::from_endpoint(&url, "eu-west-1", "test", "test").await.unwrap().open_table(&settings).unwrap();
    let key = Key::new("a", "b");
    let items = futures::future::try_join_all((0..256).map(|_| table.get(&key))).await.unwrap();
    assert_eq!(items, vec![None; 256]);
}

#[tokio::test]
async fn a_throttled_function_url_is_retried_past_the_usual_five_tries() {
    let server =
        MockServer::start(|_, index| (if index < 5 { 429 } else { 200 }, serde_json::json!({}))).await;
    let request = http::Request::post(format!("{}/runs", server.url)).body(Default::default()).unwrap();
    let reply = server.build_aws().await.signed_client().call_function_url(request).await.unwrap();
    assert_eq!((reply.status().as_u16(), server.requests().len()), (200, 6));
}

/// Accepts a connection, and reads one request without a body from it.
async fn accept_request(listener: &TcpListener) -> TcpStream {
    let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
    while !lines.next_line().await.unwrap().unwrap().is_empty() {}
    lines.into_inner().into_inner()
}

async fn invoke_without_retries(aws: &Aws) -> anyhow::Result<http::Response<bytes::Bytes>> {
    let client = aws.signed_client().without_retries().with_timeout(std::time::Duration::from_secs(10));
    client.call_rest(Service::LAMBDA, http::Method::POST, "/", &[], Default::default()).await
}

/// The server responds once on each connection and leaves it open, which simulates a dead connection.
#[tokio::test]
async fn a_non_idempotent_request_never_reuses_a_connection() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let mut connections = Vec::new();
        loop {
            let mut connection = accept_request(&listener).await;
            let reply = format!("HTTP/1.1 200 OK\r\ncontent-length: 1\r\n\r\n{}", connections.len());
            connection.write_all(reply.as_bytes()).await.unwrap();
            connections.push(connection);
        }
    });
    let aws = Aws::from_endpoint(&url, "eu-west-1", "test", "test").await.unwrap();
    aws.signed_client()
        .call_rest(Service::LAMBDA, http::Method::GET, "/", &[], Default::default())
        .await
        .unwrap();
    for connection_index in ["1", "2"] {
        assert_eq!(invoke_without_retries(&aws).await.unwrap().body(), connection_index);
    }
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc/net/tcp")]
async fn an_invocation_that_awaits_its_response_has_tcp_keepalive() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let aws = Aws::from_endpoint(&format!("http://{address}"), "eu-west-1", "test", "test").await.unwrap();
    tokio::spawn(async move { invoke_without_retries(&aws).await });
    let connection = accept_request(&listener).await;
    let endpoints =
        format!(":{:04X} 0100007F:{:04X}", connection.peer_addr().unwrap().port(), address.port());
    // The sixth column is the pending timer: its kind, which is 02 for keep-alive, and its centiseconds.
    // The retransmission timer hides it until the request is acknowledged.
    for _ in 0..100 {
        let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let timer = sockets
            .lines()
            .find(|line| line.contains(&endpoints))
            .and_then(|line| line.split_whitespace().nth(5));
        if let Some(centiseconds) = timer.and_then(|timer| timer.strip_prefix("02:")) {
            return assert!(u64::from_str_radix(centiseconds, 16).unwrap() <= 1500, "{timer:?}");
        }
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    panic!("the client's socket has no keep-alive timer");
}
