//! Tests of the worker against a mock table. End-to-end tests of the real binaries are in `tests/e2e`.

mod fixture;
mod logs;
mod protocol;

spyhop_executors::supervise_in_tests!();
