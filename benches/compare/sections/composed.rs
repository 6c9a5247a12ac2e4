//! What composites, reservations, waiting and calendar months cost over the plain call.

use keypace::{Algorithm, Limiter, Rule};

use crate::allocations;
use crate::common::contenders::Contender;
use crate::common::contenders::Who::{Governor, Keypace};
use crate::common::entrant::Entrant;
use crate::common::keys::{self, Keys};
use crate::common::load::{DECADE, Load, ONE, Traffic};
use crate::race::Effort;
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{Report, Table, figure, ratio};
use crate::ways::{Way, field};

const KEY_COUNTS: [(&str, usize); 2] = [("one key", 1), ("10k keys", 10_000)];
/// With the most time that each may take, over `allow`'s.
const WAYS: [(Way, f64); 4] =
    [(Way::Composite, 2.3), (Way::Reserve, 1.3), (Way::Wait, 1.3), (Way::WaitAsync, 1.3)];

pub(super) fn run(effort: Effort) -> Report {
    let (plain, composite, two_checks) =
        ((Keypace, Way::Allow), (Keypace, Way::Composite), (Governor, Way::Composite));
    let races = KEY_COUNTS.map(|(case, count)| {
        let keys = Keys::shuffled(count, keys::number);
        let load = Load::new(Algorithm::TokenBucket, Traffic::Allowed, count);
        let lanes = WAYS.map(|(way, _)| (Keypace, way)).into_iter().chain([plain, two_checks]);
        (case, effort.race(1, &mut field(lanes, &keys, &load)))
    });

    let mut report = Report::default();
    let mut table =
        Table::new(["call"], ["one key", "time over allow", "10k keys", "time over allow"]);
    let mut row = |name: &str, lane| {
        let figures = races.iter().map(|(_, nanos)| (nanos[lane], nanos[lane] / nanos[plain]));
        table.row([name], figures.flat_map(|(nanos, over)| [figure(nanos), ratio(over)]));
    };
    let time_over = |lane, other| races.iter().map(move |(case, it)| (case, it[lane] / it[other]));
    row("allow", plain);
    for (way, most) in WAYS {
        row(&way.to_string(), (Keypace, way));
        let what = format!("{way}: time over allow");
        report.target_for_all(what, time_over((Keypace, way), plain), AtMost(most));
    }
    row("two governor checks", two_checks);
    let what = "composite of two: speed over two governor checks";
    report.target_for_all(what, time_over(two_checks, composite), AtLeast(1.5));
    report.target("reserve and commit: allocations", reserve_allocations() as f64, AtMost(0.0));

    report.add(
        "Nanoseconds per allowed call on one thread: token bucket, u64 keys, no need to wait.",
    );
    report.add(table);
    let [month, fixed] = calendar_month(effort);
    report.add(format_args!(
        "On 10k keys, a calendar month takes {} ns a call and a plain fixed window {} ns.",
        figure(month),
        figure(fixed)
    ));
    report
}

/// In a pass over 10,000 known keys.
fn reserve_allocations() -> u64 {
    let keys = Keys::shuffled(10_000, keys::number);
    let load = Load::new(Algorithm::TokenBucket, Traffic::Allowed, keys.distinct.len());
    let reserve = Way::Reserve.enter(Keypace, &keys, &load).expect("keypace reserves");
    let calls = keys.distinct.len();
    allocations::during(|| load.traffic.verify("reserve", (reserve.run)(0..calls), calls))
}

fn calendar_month(effort: Effort) -> [f64; 2] {
    let limit = 1_000_000_000;
    let rules = [Rule::per_calendar_month(limit), Rule::new(Algorithm::FixedWindow, limit, DECADE)]
        .map(|rule| rule.expect("the rule is in range"));
    let keys = Keys::shuffled(10_000, keys::number);
    let mut entrants = rules.map(|rule| {
        let limiter = Limiter::<u64>::new(rule);
        limiter.count_allowed(&keys.distinct, ONE);
        (rule, Entrant::new(&keys, Traffic::Allowed, move |keys| limiter.count_allowed(keys, ONE)))
    });
    let nanos = effort.race(1, &mut entrants);
    rules.map(|rule| nanos[rule])
}
