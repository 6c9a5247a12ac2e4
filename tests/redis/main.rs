//! The Redis store, against real servers that these tests start on loopback.

mod chaos;
mod cluster;
mod connecting;
mod denials;
mod fleet;
mod keys;
mod leases;
mod outage;
mod parity;
mod pitfalls;
mod support;
mod versions;
mod waiting;
