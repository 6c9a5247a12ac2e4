//! What a policy and the tower layer cost.
//!
//! ```text
//! cargo bench --bench http --features axum,config -- [policy] [layer] [untuned] [wrk]
//! ```

mod layer;
mod policy;
mod rounds;
mod untuned;
mod wrk;

/// A rule that no run reaches, so that every call is allowed and writes.
const GENEROUS: &str = "token-bucket 1_000_000_000/s";

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let parts: [(&str, fn()); 4] = [
        ("policy", policy::run),
        ("layer", layer::run),
        ("untuned", untuned::run),
        ("wrk", wrk::run),
    ];
    for (name, run) in parts {
        if chosen.is_empty() || chosen.iter().any(|chosen| chosen == name) {
            run();
        }
    }
}
