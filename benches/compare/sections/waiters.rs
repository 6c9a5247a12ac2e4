//! Whether a long line of waiters costs more for each than a short one.

use std::future::poll_fn;
use std::pin::pin;
use std::time::{Duration, Instant};

use keypace::{Algorithm, Limiter, Rule, TokioClock};

use crate::common::keys::short;
use crate::race::Effort;
use crate::report::Bound::AtMost;
use crate::report::{Report, Table, figure};

const LINES: [usize; 3] = [100, 1_000, 10_000];

pub(super) fn run(effort: Effort) -> Report {
    let mut report = Report::default();
    let mut table = Table::new(["algorithm", "waiters"], ["ns per waiter", "polls per waiter"]);
    for algorithm in [Algorithm::TokenBucket, Algorithm::LeakyQueue] {
        let mut lines = LINES.map(|waiters| (waiters, ()));
        let figures = effort.medians(&mut lines, |waiters, ()| serve(algorithm, waiters));
        for (waiters, [nanos, polls]) in &figures.0 {
            let labels = [algorithm.to_string(), short(*waiters)];
            table.row(labels, [figure(*nanos), format!("{polls:.2}")]);
        }
        // A herd would make this 10.
        let growth = figures[10_000][0] / figures[1_000][0];
        report.target(format!("{algorithm}: time per waiter, 10k over 1k"), growth, AtMost(1.5));
        let polls = figures[10_000][1];
        report.target(format!("{algorithm}: polls for each of 10k waiters"), polls, AtMost(2.0));
    }
    report.add(
        "Tasks that all wait on one key at 100 a second. tokio's time is paused, so nothing sleeps \
         and the time is all CPU, spawning included. One poll joins the line and one takes the turn.",
    );
    report.add(table);
    report
}

/// Nanoseconds and polls for each waiter.
fn serve(algorithm: Algorithm, waiters: usize) -> [f64; 2] {
    let rule = Rule::new(algorithm, 100, Duration::from_secs(1)).and_then(|it| it.with_burst(1));
    let rule = rule.expect("the rule is in range");
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().expect("tokio starts");
    runtime.block_on(async {
        let limiter = Limiter::builder(rule).clock(TokioClock::new()).build();
        let start = Instant::now();
        let tasks: tokio::task::JoinSet<_> = (0..waiters).map(|_| wait(limiter.clone())).collect();
        let polls: usize = tasks.join_all().await.into_iter().sum();
        [start.elapsed().as_nanos() as f64, polls as f64].map(|total| total / waiters as f64)
    })
}

/// Returns how often the wait was polled.
async fn wait(limiter: Limiter<u64, TokioClock>) -> usize {
    let (mut turn, mut polls) = (pin!(limiter.wait_async(&7, 1)), 0);
    let counted = poll_fn(|context| {
        polls += 1;
        turn.as_mut().poll(context)
    });
    assert!(counted.await.is_ok(), "a cost of 1 fits");
    polls
}
