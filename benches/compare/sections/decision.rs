//! The whole answer, as a server needs it for its headers.

use std::hint::black_box;
use std::num::NonZeroU32;

use governor::clock::DefaultClock;
use governor::middleware::StateInformationMiddleware;
use governor::state::keyed::DefaultKeyedStateStore;
use keypace::{Algorithm, Limiter};

use crate::common::contenders::{Contender, Governor, Who, count, governor_quota};
use crate::common::keys::{self, Keys};
use crate::common::load::Load;
use crate::common::matrix::{Cell, KeyType, TRAFFIC};
use crate::race::Effort;
use crate::report::{Report, Table, figure, ratio};
use crate::ways::Setup;

/// governor as it must be set up to tell what remains.
type Informative = governor::RateLimiter<
    u64,
    DefaultKeyedStateStore<u64>,
    DefaultClock,
    StateInformationMiddleware,
>;

impl Contender<u64> for Informative {
    fn count_allowed(&self, keys: &[u64], cost: NonZeroU32) -> usize {
        count(keys, |key| matches!(self.check_key_n(key, cost), Ok(Ok(_))))
    }

    fn tracked(&self) -> usize {
        self.len()
    }
}

pub(super) fn run(effort: Effort) -> Report {
    let mut table = Table::new(["workload"], ["keypace", "governor", "over governor"]);
    for count in [1, 10_000] {
        let keys = Keys::shuffled(count, keys::number);
        for traffic in TRAFFIC {
            let load = Load::new(Algorithm::TokenBucket, traffic, count);
            let [ours, peer] = measure(effort, &Setup { keys: &keys, load: &load });
            let cell = Cell { key_type: KeyType::U64, keys: count, traffic, threads: 1 };
            table.row([cell], [figure(ours), figure(peer), ratio(peer / ours)]);
        }
    }
    let mut report = Report::default();
    report.add(
        "Nanoseconds per call when all of the `Decision` is used. governor, with its \
         `StateInformationMiddleware`, gives what remains if allowed and when to retry if denied.",
    );
    report.add(table);
    report
}

fn measure(effort: Effort, setup: &Setup<'_, '_, u64>) -> [f64; 2] {
    let ours = setup.primed(Limiter::<u64>::new(setup.load.rule()));
    let quota = governor_quota(setup.load).expect("governor has a token bucket");
    let peer: Informative = setup.primed(Governor::<u64>::keyed(quota).with_middleware());
    let ask_peer = move |key: &u64| {
        let answer = peer.check_key(key).map(|state| state.remaining_burst_capacity());
        black_box(&answer.map_err(|denial| denial.earliest_possible())).is_ok()
    };
    let mut entrants = [
        (Who::Keypace, setup.each(move |key| black_box(&ours.allow(key)).is_allowed())),
        (Who::Governor, setup.each(ask_peer)),
    ];
    let nanos = effort.race(1, &mut entrants);
    [nanos[Who::Keypace], nanos[Who::Governor]]
}
