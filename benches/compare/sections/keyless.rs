//! One limit with no key.

use keypace::Algorithm;

use crate::common::contenders::Who::{Floor, Governor, Keypace, RateNet};
use crate::common::keys::{self, Keys};
use crate::common::load::Load;
use crate::common::matrix::TRAFFIC;
use crate::race::Effort;
use crate::report::Bound::AtLeast;
use crate::report::{Report, Table, figure, ratio};
use crate::ways::{Way, field};

pub(super) fn run(effort: Effort) -> Report {
    let lanes = [
        (Keypace, Way::Keyless),
        (Governor, Way::Keyless),
        (RateNet, Way::Keyless),
        (Floor, Way::Allow),
    ];
    let headings = lanes.map(|(who, _)| who.to_string());
    let mut table =
        Table::new(["calls", "threads"], headings.into_iter().chain(["over governor".into()]));
    let mut report = Report::default();
    let keys = Keys::shuffled(1, keys::number);
    for (threads, name, least) in [(1, "one thread", 1.0), (2, "two threads", 2.0)] {
        let speeds = TRAFFIC.map(|traffic| {
            let load = Load::new(Algorithm::TokenBucket, traffic, 1);
            let nanos = effort.race(threads, &mut field(lanes, &keys, &load));
            let speed = nanos[(Governor, Way::Keyless)] / nanos[(Keypace, Way::Keyless)];
            table.row(
                [traffic.to_string(), threads.to_string()],
                lanes.map(|lane| figure(nanos[lane])).into_iter().chain([ratio(speed)]),
            );
            (traffic, speed)
        });
        let what = format!("Keyless, {name}: speed over governor");
        report.target_for_all(what, speeds, AtLeast(least));
    }
    report.add("`Keyless` against the peers' direct limiters, in nanoseconds per call.");
    report.add(table);
    report
}
