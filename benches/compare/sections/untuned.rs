//! Every way in, for every algorithm, on inputs that the matrix lacks.

use keypace::Algorithm::{self, SlidingLog, TokenBucket};

use crate::common::contenders::Who::{self, EntryLocks, GlobalMutex, Governor, Keypace, RateNet};
use crate::common::keys::{self, BenchKey, Keys};
use crate::common::load::{Load, Traffic, cost};
use crate::inputs;
use crate::race::{Effort, Figures, geometric_mean};
use crate::report::{Report, Table, figure, ratio};
use crate::ways::{Way, field};

const PEERS: [Who; 4] = [Governor, RateNet, GlobalMutex, EntryLocks];
const KEYS: usize = 10_000;
/// The cells shown before the fold.
const WORST: usize = 25;

struct Cell {
    input: &'static str,
    algorithm: Algorithm,
    way: Way,
    nanos: f64,
    against: String,
    /// The other's time over ours.
    speed: f64,
}

struct Survey {
    effort: Effort,
    threads: usize,
    cells: Vec<Cell>,
}

pub(super) fn run(effort: Effort) -> Report {
    let brief = Effort { lap: effort.lap / 2, ..effort.fewer_rounds() };
    let mut survey = Survey { effort: brief, threads: 1, cells: Vec::new() };
    let loads = |traffic| Algorithm::ALL.map(|algorithm| Load::new(algorithm, traffic, KEYS));
    let (allowed, numbers) = (loads(Traffic::Allowed), Keys::shuffled(KEYS, keys::number));
    let hot = Keys::shuffled(1, keys::number);

    survey.add("Zipf over 100k keys", &inputs::zipf(100_000), &allowed);
    survey.add("IPv6 keys", &Keys::shuffled(KEYS, inputs::address), &allowed);
    survey.add("(String, u16) keys", &Keys::shuffled(KEYS, inputs::pair), &allowed);
    survey.add("200-byte keys", &Keys::shuffled(KEYS, inputs::long_name), &allowed);
    survey.add("half denied", &numbers, &loads(Traffic::Half));
    survey.add("cost 1,000", &numbers, &allowed.map(|load| Load { cost: cost(1_000), ..load }));
    let full_log = Load::new(SlidingLog, Traffic::Denied, 1);
    survey.add("full log of 100k", &hot, &[Load { entries: full_log.limit, ..full_log }]);
    survey.add("one key", &hot, &allowed);
    // Long enough for threads to be preempted many times.
    (survey.threads, survey.effort.lap) = (64, 5 * effort.lap);
    survey.add("one key, 64 threads", &hot, &allowed);

    survey.cells.sort_by(|one, other| one.speed.total_cmp(&other.speed));
    let (worst, rest) = survey.cells.split_at(WORST);
    let mut report = Report::default();
    report.add(format_args!(
        "keypace's speed over the fastest peer with the same algorithm and way in or, where there is \
         none, over its own `allow` (twice that for two limits; the token bucket's for the queue's). \
         Batch and `dyn` stand against the peers' plain call, and a composite against two governor \
         checks. An input has 10k u64 keys, all allowed, on one thread, unless its name says \
         otherwise. Keyless calls run on the inputs with one key, and waits where none is denied. \
         Figures are medians of {} rounds of {:?}, ten times as long with 64 threads.",
        brief.rounds, brief.lap
    ));
    report.add("The geometric mean over the inputs:");
    report.add(means(&survey.cells));
    report.add(format_args!("The worst {WORST} of {} cells:", survey.cells.len()));
    report.add(listing(worst));
    report
        .add(format_args!("<details><summary>The rest</summary>\n\n{}\n</details>", listing(rest)));
    report
}

impl Survey {
    fn add<K: BenchKey>(&mut self, input: &'static str, keys: &Keys<K>, loads: &[Load]) {
        let contenders = || [Keypace].into_iter().chain(PEERS);
        let mut entrants = Vec::new();
        for load in loads {
            let lanes = contenders().flat_map(|who| Way::ALL.map(|way| (who, way)));
            let label = |((who, way), entrant)| ((who, way, load.algorithm), entrant);
            entrants.extend(field(lanes, keys, load).into_iter().map(label));
        }
        let times = self.effort.race(self.threads, &mut entrants);
        for &((who, way, algorithm), nanos) in &times.0 {
            if who == Keypace {
                let (against, other) = reference(&times, way, algorithm);
                self.cells.push(Cell {
                    input,
                    algorithm,
                    way,
                    nanos,
                    against,
                    speed: other / nanos,
                });
            }
        }
    }
}

/// What a way in is held against, and its time.
fn reference(
    times: &Figures<(Who, Way, Algorithm)>,
    way: Way,
    algorithm: Algorithm,
) -> (String, f64) {
    let counterpart = match way {
        Way::Batch | Way::Dyn => Way::Allow,
        Way::Claims => Way::Composite,
        _ => way,
    };
    let peers =
        PEERS.iter().filter_map(|&who| Some((who, *times.get((who, counterpart, algorithm))?)));
    let allow = |algorithm| times[(Keypace, Way::Allow, algorithm)];
    match (peers.min_by(|one, other| one.1.total_cmp(&other.1)), way) {
        (Some((who, nanos)), _) => (who.to_string(), nanos),
        (None, Way::Allow) => ("own token bucket".into(), allow(TokenBucket)),
        (None, Way::Composite | Way::Claims) => ("own allow, twice".into(), 2.0 * allow(algorithm)),
        (None, _) => ("own allow".into(), allow(algorithm)),
    }
}

fn means(cells: &[Cell]) -> Table {
    let mut table = Table::new(["way in"], Algorithm::ALL);
    for way in Way::ALL {
        let mean = |algorithm| {
            let cells = cells.iter().filter(|cell| cell.way == way && cell.algorithm == algorithm);
            ratio(geometric_mean(cells.map(|cell| cell.speed)))
        };
        table.row([way], Algorithm::ALL.map(mean));
    }
    table
}

fn listing(cells: &[Cell]) -> Table {
    let mut table = Table::new(["input", "algorithm", "way in", "against"], ["ns", "speed"]);
    for Cell { input, algorithm, way, nanos, against, speed } in cells {
        let labels = [input.to_string(), algorithm.to_string(), way.to_string(), against.clone()];
        table.row(labels, [figure(*nanos), ratio(*speed)]);
    }
    table
}
