//! Many keys in one call.

use keypace::Algorithm;

use crate::common::contenders::Who::{Governor, Keypace};
use crate::common::entrant::Entrant;
use crate::common::keys::{self, BenchKey, Keys, MILLION};
use crate::common::load::{Load, Traffic};
use crate::common::matrix::{Cell, KeyType};
use crate::race::Effort;
use crate::report::Bound::AtLeast;
use crate::report::{Report, Table, figure, ratio};
use crate::ways::{BATCH, Setup, Way};

pub(super) fn run(effort: Effort) -> Report {
    let mut table = Table::new(["workload"], ["batch", "allow", "governor", "over governor"]);
    let mut speeds = Vec::new();
    for key_type in [KeyType::U64, KeyType::String] {
        for keys in [10_000, MILLION] {
            let cell = Cell { key_type, keys, traffic: Traffic::Allowed, threads: 1 };
            let nanos @ [batch, _, governor] = match key_type {
                KeyType::U64 => measure(effort, cell, keys::number),
                KeyType::String => measure(effort, cell, keys::name),
            };
            table.row([cell], nanos.map(figure).into_iter().chain([ratio(governor / batch)]));
            speeds.push((cell, governor / batch));
        }
    }
    let mut report = Report::default();
    report.add(format_args!("`allow_batch_with`, up to {BATCH} keys a call. Nanoseconds per key."));
    report.add(table);
    report.target_for_all("Batch: speed over governor", speeds, AtLeast(2.0));
    report
}

fn measure<K: BenchKey>(effort: Effort, cell: Cell, key: fn(usize) -> K) -> [f64; 3] {
    let keys = Keys::shuffled(cell.keys, key);
    let load = Load::new(Algorithm::TokenBucket, cell.traffic, cell.keys);
    let plain = |who| Entrant::plain(who, &keys, &load).expect("both have a token bucket");
    let mut entrants = [
        ((Keypace, Way::Batch), Setup { keys: &keys, load: &load }.batch()),
        ((Keypace, Way::Allow), plain(Keypace)),
        ((Governor, Way::Allow), plain(Governor)),
    ];
    let nanos = effort.for_keys(cell.keys).race(cell.threads, &mut entrants);
    entrants.map(|(lane, _)| nanos[lane])
}
