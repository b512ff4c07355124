//! Response types for worker groups and workers.

use chrono::{DateTime, Utc};

responses! {
    pub struct WorkerGroup {
        pub name: String,
        /// `lambda`, `fargate`, `machines` or `embedded`.
        pub runtime: String,
        /// The maximum task duration that the runtime allows.
        pub max_seconds: Option<u64>,
        /// Only `spyhop worker` processes are listed.
        pub workers: Vec<Worker>,
    }

    pub struct Worker {
        pub name: String,
        pub version: String,
        /// `ready`, `busy`, `overloaded`, `draining` or `silent`.
        pub state: String,
        pub started_at: DateTime<Utc>,
        pub seen_at: DateTime<Utc>,
        pub running: u32,
        pub capacity: u32,
        /// The fraction in use, from 0 to 1.
        pub cpu: f32,
        pub memory: f32,
    }
}
