//! The tower layer, in real servers on loopback.

mod addresses;
mod client;
mod examples;
mod fields;
mod handlers;
mod load;
mod process;
mod refusals;
mod server;
