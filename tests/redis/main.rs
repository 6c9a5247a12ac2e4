//! The Redis store, against real servers that these tests start on loopback.

mod chaos;
mod cluster;
mod connecting;
mod denials;
mod fleet;
mod format;
mod gateway;
mod keys;
mod leases;
mod outage;
mod parity;
mod pitfalls;
mod policy;
#[allow(dead_code, reason = "the HTTP tests use the rest")]
#[path = "../http/process.rs"]
mod process;
mod support;
mod versions;
mod waiting;
