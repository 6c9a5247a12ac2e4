//! A million keys that the limiter has not seen.

use keypace::Algorithm;

use crate::common::contenders::Who::{Governor, Keypace, RateNet};
use crate::common::keys::MILLION;
use crate::common::matrix::KeyType;
use crate::newcomers::{Fill, STRIDE};
use crate::race::Effort;
use crate::report::Bound::AtMost;
use crate::report::{Report, Table, figure, ratio};

pub(super) fn run(effort: Effort) -> Report {
    let effort = effort.fewer_rounds();
    let (ours, hinted, peer) = ((Keypace, false), (Keypace, true), (Governor, false));
    let lanes = [ours, hinted, peer, (Governor, true), (RateNet, false)];
    let results = [("one thread", 1), ("two threads", 2)].map(|(case, threads)| {
        let figures = effort.medians(&mut lanes.map(|lane| (lane, ())), |(who, hinted), ()| {
            let fill = Fill::new(who, Algorithm::TokenBucket, KeyType::U64, MILLION);
            let filled = Fill { threads, hinted, ..fill }.in_child().expect("all have a bucket");
            [filled.nanos_per_key, filled.worst_call.as_secs_f64() * 1e3]
        });
        (case, figures.part(0), figures.part(1))
    });

    let mut table = Table::new(
        ["threads", "contender", "size hint"],
        ["ns per key", "time over governor", "worst call, ms"],
    );
    for (case, nanos, worst) in &results {
        for lane @ (who, hinted) in lanes {
            table.row(
                [*case, who.to_string().as_str(), if hinted { "yes" } else { "no" }],
                [
                    figure(nanos[lane]),
                    ratio(nanos[lane] / nanos[peer]),
                    format!("{:.2}", worst[lane]),
                ],
            );
        }
    }

    let mut report = Report::default();
    report.add(format_args!(
        "Building a limiter and calling a million new u64 keys once each, in a new process; the \
         median of {} runs. The hint is `expected_keys`, and for governor a presized `DashMap`; \
         ratios are to governor as it comes. The worst call is the longest stretch of {STRIDE} \
         calls, and includes whatever the operating system did meanwhile.",
        effort.rounds
    ));
    report.add(table);
    let time = |lane| results.iter().map(move |(case, nanos, _)| (case, nanos[lane] / nanos[peer]));
    report.target_for_all("New keys: time over governor", time(ours), AtMost(1.5));
    report.target_for_all("New keys with a hint: time over governor", time(hinted), AtMost(1.0));
    let worst = results.iter().map(|(case, _, worst)| (case, worst[ours]));
    report.target_for_all("New keys: worst call, ms", worst, AtMost(1.0));
    report
}
