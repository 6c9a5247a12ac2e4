//! Every key is new, and the old ones go idle.
//!
//! Keys arrive at a fixed rate in real time, so that each limiter holds about as many, however fast
//! it is.

use std::thread;
use std::time::{Duration, Instant};

use keypace::{Algorithm, Limiter};

use crate::common::contenders::{
    Contender, Governor, Who, governor_quota, rate_net_builder, rate_net_cap,
};
use crate::common::keys::{self, MILLION};
use crate::common::load::{Load, Traffic};
use crate::newcomers::feed;
use crate::race::{Effort, median};
use crate::report::Bound::AtMost;
use crate::report::{Report, Table, figure};

const SECOND: Duration = Duration::from_secs(1);
const KEYS_PER_SECOND: usize = 500_000;
const TURNS_PER_SECOND: u32 = 50;
/// Until as many keys go as come.
const SETTLING_SECONDS: usize = 3;

struct Churner<'a> {
    who: Who,
    limiter: &'a dyn Contender<u64>,
    /// What the user must call now and then.
    clean_up: Option<&'a dyn Fn()>,
    seconds: Vec<Second>,
}

#[derive(Clone, Copy, Default)]
struct Second {
    /// With the clean-up.
    busy: Duration,
    worst_call: Duration,
    clean_up: Duration,
    /// Before the clean-up.
    keys: usize,
}

pub(super) fn run(effort: Effort) -> Report {
    let scarce = Load::new(Algorithm::TokenBucket, Traffic::Denied, MILLION);
    let load = Load { limit: 1, period: SECOND, ..scarce };
    let ours = Limiter::<u64>::new(load.rule());
    let governor = Governor::<u64>::keyed(governor_quota(&load).expect("it has a bucket"));
    let eviction = rate_net_cap(MILLION).with_idle(2 * SECOND);
    let rate_net = rate_net_builder(&load).expect("it has a bucket").eviction(eviction).build();
    let retain_recent = || governor.retain_recent();
    let churner = |who, limiter, clean_up| Churner { who, limiter, clean_up, seconds: Vec::new() };
    let mut churners = [
        churner(Who::Keypace, &ours, None),
        churner(Who::Governor, &governor, Some(&retain_recent)),
        churner(Who::RateNet, &rate_net, None),
    ];
    let seconds = effort.fewer_rounds().rounds + 2;
    for second in 0..SETTLING_SECONDS + seconds {
        churn_for_a_second(&mut churners, second * KEYS_PER_SECOND);
    }

    let mut report = Report::default();
    report.add(format_args!(
        "{KEYS_PER_SECOND} new keys arrive each second for {seconds} s, after {SETTLING_SECONDS} s to \
         settle. Each is as good as new a second later. governor's `retain_recent` is called once a \
         second, and counts in its time and as a call; on a thread of its own it would instead hold \
         each of its shards in turn. rate-net has an idle time of 2 s. A worst call is that of the \
         median second, and the last column is the worst of the whole run."
    ));
    let summaries = churners.each_ref().map(Summary::of);
    let headings =
        ["keys held", "ns per call", "worst check, ms", "clean-up, ms", "worst of all, ms"];
    let mut table = Table::new(["contender"], headings);
    for (churner, it) in churners.iter().zip(&summaries) {
        let millis = [it.worst_call, it.clean_up, it.worst_of_all].map(|it| format!("{it:.2}"));
        table.row([churner.who], [it.keys, it.nanos].map(figure).into_iter().chain(millis));
    }
    report.add(table);
    let [ours, peer, _] = summaries;
    let stall = ours.worst_call / peer.worst_call.max(peer.clean_up);
    report.target("Churn: time over governor", ours.nanos / peer.nanos, AtMost(1.5));
    report.target("Churn: worst call over governor's", stall, AtMost(0.1));
    report.target("Churn: worst call, ms", ours.worst_call, AtMost(1.0));
    report
}

fn churn_for_a_second(churners: &mut [Churner<'_>], first_key: usize) {
    let start = Instant::now();
    let keys: Vec<_> = (first_key..first_key + KEYS_PER_SECOND).map(keys::number).collect();
    let mut seconds = vec![Second::default(); churners.len()];
    for (turn, keys) in (1..).zip(keys.chunks(KEYS_PER_SECOND / TURNS_PER_SECOND as usize)) {
        for place in (0..churners.len()).map(|place| (place + turn as usize) % churners.len()) {
            let (second, began) = (&mut seconds[place], Instant::now());
            second.worst_call = second.worst_call.max(feed(churners[place].limiter, keys));
            second.busy += began.elapsed();
        }
        thread::sleep((SECOND * turn / TURNS_PER_SECOND).saturating_sub(start.elapsed()));
    }
    for (churner, mut second) in churners.iter_mut().zip(seconds) {
        second.keys = churner.limiter.tracked();
        if let Some(clean_up) = churner.clean_up {
            let began = Instant::now();
            clean_up();
            second.clean_up = began.elapsed();
            second.busy += second.clean_up;
        }
        churner.seconds.push(second);
    }
}

/// The stalls are in milliseconds.
struct Summary {
    keys: f64,
    nanos: f64,
    worst_call: f64,
    clean_up: f64,
    worst_of_all: f64,
}

impl Summary {
    fn of(churner: &Churner<'_>) -> Self {
        let seconds = || churner.seconds[SETTLING_SECONDS..].iter();
        let millis = |duration: Duration| duration.as_secs_f64() * 1e3;
        // A mean, since a median would drop the seconds in which tables are rebuilt.
        let busy: Duration = seconds().map(|second| second.busy).sum();
        Self {
            keys: median(seconds().map(|second| second.keys as f64)),
            nanos: busy.as_nanos() as f64 / (seconds().len() * KEYS_PER_SECOND) as f64,
            worst_call: median(seconds().map(|second| millis(second.worst_call))),
            clean_up: median(seconds().map(|second| millis(second.clean_up))),
            worst_of_all: seconds()
                .map(|it| millis(it.worst_call.max(it.clean_up)))
                .fold(0.0, f64::max),
        }
    }
}
