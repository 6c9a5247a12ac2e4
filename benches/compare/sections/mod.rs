//! The measurements, one module each.

mod algorithms;
mod batch;
mod churn;
mod composed;
mod decision;
mod fill;
mod keyless;
mod latency;
mod matrix;
mod memory;
mod scale;
mod untuned;
mod waiters;

use crate::race::Effort;
use crate::report::Report;

pub(crate) struct Section {
    /// What selects it on the command line.
    pub(crate) name: &'static str,
    pub(crate) title: &'static str,
    pub(crate) run: fn(Effort) -> Report,
}

pub(crate) const SECTIONS: &[Section] = &[
    Section { name: "matrix", title: "Known keys", run: matrix::run },
    Section { name: "decision", title: "The whole decision", run: decision::run },
    Section { name: "algorithms", title: "Other algorithms", run: algorithms::run },
    Section { name: "keyless", title: "No key", run: keyless::run },
    Section { name: "batch", title: "Batches", run: batch::run },
    Section { name: "composed", title: "Composites, reservations and waits", run: composed::run },
    Section { name: "waiters", title: "Many waiters", run: waiters::run },
    Section { name: "latency", title: "Latency", run: latency::run },
    Section { name: "fill", title: "New keys", run: fill::run },
    Section { name: "churn", title: "Churn", run: churn::run },
    Section { name: "memory", title: "Memory", run: memory::run },
    Section { name: "scale", title: "The number of keys", run: scale::run },
    Section { name: "untuned", title: "Every way in, on other inputs", run: untuned::run },
];
