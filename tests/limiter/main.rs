//! The in-process limiter, through its public interface.

mod harness;
mod properties;
mod support;
