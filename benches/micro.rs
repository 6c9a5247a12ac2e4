//! The 24-cell matrix under criterion, to follow one cell from change to change:
//!
//! ```text
//! cargo bench --bench micro -- '10k u64 keys, allowed, 1 thread/keypace'
//! ```
//!
//! criterion times one contender after another. For ratios between them, use `scripts/bench`, which
//! interleaves them.

#[allow(dead_code, reason = "the comparison uses the rest")]
mod common;

use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};

use common::entrant::Lap;

/// Threads must stop together, so a sample runs for a time, not for a count. Each call that
/// criterion asks for buys this much.
const NANOS_PER_CALL: u64 = 50;
const WARM_UP: Duration = Duration::from_millis(2);

fn matrix(criterion: &mut Criterion) {
    common::matrix::for_each_cell(&mut |cell, entrants| {
        let mut group = criterion.benchmark_group(cell.to_string());
        group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(1));
        for (who, entrant) in entrants {
            let name = who.to_string();
            group.bench_function(&name, |bencher| {
                bencher.iter_custom(|calls| {
                    let length = Duration::from_nanos(calls * NANOS_PER_CALL).max(WARM_UP);
                    let lap = Lap { threads: cell.threads, warm_up: WARM_UP, length };
                    let mut laps = std::iter::repeat_with(|| entrant.lap(&name, lap));
                    let nanos = laps.find(|nanos| nanos.is_finite()).expect("laps never run out");
                    Duration::from_secs_f64(nanos * calls as f64 / 1e9)
                });
            });
        }
        group.finish();
    });
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1));
    targets = matrix
}
criterion_main!(benches);
