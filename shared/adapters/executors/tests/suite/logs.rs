//! Tests how a worker stores a running task's log.

use crate::fixture::{ScriptedExecutor, WorkerFixture, create_message};
use spyhop_table::logs::{self, Cursor};
use spyhop_worker::ExecutionLimits;
use spyhop_worker_protocol::AttemptStatus;
use std::time::Duration;

fn generate_text(random: &mut fastrand::Rng, char_count: usize) -> Vec<u8> {
    (0..char_count)
        .map(|_| random.choice(['a', 'é', '日', '😀', '\n', '7', 'x', 'q']).unwrap())
        .collect::<String>()
        .into()
}

#[tokio::test(start_paused = true)]
async fn a_follower_sees_each_character_once() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let text = generate_text(&mut random, 60_000);
        let (mut writes, mut rest) = (Vec::new(), text.as_slice());
        while !rest.is_empty() {
            let max_bytes = random.choice([10, 1000, 40_000]).unwrap();
            let bytes;
            (bytes, rest) = rest.split_at(random.usize(..max_bytes).min(rest.len()));
            writes.push((random.u64(..9000), bytes.to_vec()));
        }
        let fixture = WorkerFixture::accepting();
        let worker = fixture.create_worker(ScriptedExecutor(writes));
        let follow = async {
            let (mut cursor, mut received, mut bytes_before_outcome) = (Cursor::default(), String::new(), 0);
            loop {
                let attempt = fixture.get_attempt();
                let part = logs::read_log(&fixture, &attempt, cursor, random.usize(..30_000)).await.unwrap();
                cursor = part.next.to_string().parse().unwrap();
                received += str::from_utf8(&part.bytes).unwrap();
                match (part.has_more, attempt.outcome) {
                    (true, _) => {}
                    (false, Some(_)) => break (received, bytes_before_outcome),
                    (false, None) => {
                        bytes_before_outcome = received.len();
                        tokio::time::sleep(Duration::from_secs(3)).await;
                    }
                }
            }
        };
        let (result, (received, bytes_before_outcome)) =
            tokio::join!(worker.handle_message(create_message(), ExecutionLimits::default()), follow);
        result.unwrap();
        assert!(
            received.as_bytes() == text
                && bytes_before_outcome > text.len() / 4
                && fixture.get_attempt().log.chunk_count > 1,
            "seed {seed}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_log_tail_moves_to_a_chunk() {
    let text = generate_text(&mut fastrand::Rng::with_seed(1), 6000);
    let fixture = WorkerFixture::accepting();
    let executor = ScriptedExecutor(vec![(0, text.clone()), (600_000, b"end".into())]);
    fixture
        .create_worker(executor)
        .handle_message(create_message(), ExecutionLimits::default())
        .await
        .unwrap();
    assert_eq!((fixture.get_attempt().log.chunk_count, &*fixture.get_attempt().log.tail), (1, &b"end"[..]));
    assert_eq!(fixture.read_log().await, [&text[..], b"end"].concat());
}

#[tokio::test(start_paused = true)]
async fn a_blob_store_outage_drops_only_the_middle_of_the_log() {
    let mut fixture = WorkerFixture::accepting();
    fixture.is_blob_store_available = false;
    let middle = std::iter::repeat_n((0, vec![b'.'; 1 << 16]), 80);
    let executor = ScriptedExecutor(
        [(0, b"first".into())].into_iter().chain(middle).chain([(0, b"last".into())]).collect(),
    );
    fixture
        .create_worker(executor)
        .handle_message(create_message(), ExecutionLimits::default())
        .await
        .unwrap();
    let log = String::from_utf8(fixture.read_log().await).unwrap();
    assert_eq!(fixture.get_outcome().status, AttemptStatus::Succeeded);
    assert!(log.starts_with("first.") && log.ends_with(".last") && log.contains("could not be stored"));
}
