//! Plays the same traffic through every algorithm, draws what each admits, and measures how far the
//! sliding counter strays from the exact log. The clock is fake, so every run gives the same result.
//!
//! ```text
//! cargo run --example algorithms -- [picture.svg]
//! ```

use std::error::Error;
use std::fmt::{self, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use fastrand::Rng;
use keypace::{Algorithm, FakeClock, Keyless, Rule, RuleError};

/// Times here are seconds, and every rule is so many per second.
const PERIOD: Duration = Duration::from_secs(1);
const LIMIT: u64 = 10;
/// Spans of time, and the requests a second in each.
const PATTERN: [(Range<f64>, f64); 3] = [(0.0..2.0, 4.0), (3.7..4.4, 60.0), (6.5..10.0, 25.0)];
const END: f64 = 12.0;

fn main() -> Result<(), Box<dyn Error>> {
    let requests = traffic(PATTERN);
    let mut rows = vec![("requests".to_owned(), requests.clone())];
    println!("{} requests under a limit of {LIMIT} a second:\n", requests.len());
    println!("algorithm        admitted  most in any second");
    for algorithm in Algorithm::ALL {
        let admitted = play(algorithm, LIMIT, &requests)?;
        println!("{algorithm:15} {:9} {:19}", admitted.len(), peak(&admitted));
        rows.push((algorithm.to_string(), admitted));
    }
    print_counter_error()?;

    let path = env::args_os().nth(1).map_or(env::temp_dir().join("algorithms.svg"), PathBuf::from);
    fs::write(&path, draw(&rows)?)?;
    println!("\nThe picture is in {}", path.display());
    Ok(())
}

/// Times of arrival, at random within each span.
fn traffic(spans: impl IntoIterator<Item = (Range<f64>, f64)>) -> Vec<f64> {
    let (mut random, mut times) = (Rng::with_seed(7), Vec::new());
    for (span, rate) in spans {
        let mut after = |time: f64| time - (1.0 - random.f64()).ln() / rate;
        let arrivals = std::iter::successors(Some(after(span.start)), |&time| Some(after(time)));
        times.extend(arrivals.take_while(|time| span.contains(time)));
    }
    times
}

fn limiter(
    algorithm: Algorithm,
    limit: u64,
    clock: &FakeClock,
) -> Result<Keyless<FakeClock>, RuleError> {
    Ok(Keyless::with_clock(Rule::new(algorithm, limit, PERIOD)?, clock.clone()))
}

/// When each admitted request goes on, which in a queue is after its delay.
fn play(algorithm: Algorithm, limit: u64, requests: &[f64]) -> Result<Vec<f64>, RuleError> {
    let clock = FakeClock::new();
    let limiter = limiter(algorithm, limit, &clock)?;
    let admit = |&time: &f64| {
        clock.set(Duration::from_secs_f64(time));
        let decision = limiter.allow();
        decision.is_allowed().then(|| (clock.elapsed() + decision.delay()).as_secs_f64())
    };
    Ok(requests.iter().filter_map(admit).collect())
}

/// How many of `times` fall in the second that ends at `now`.
fn in_last_second(times: &[f64], now: f64) -> usize {
    // The margin keeps rounding from counting a time exactly one second old.
    times.partition_point(|&time| time <= now)
        - times.partition_point(|&time| time < now - 0.999_999_9)
}

fn peak(times: &[f64]) -> usize {
    times.iter().map(|&now| in_last_second(times, now)).max().unwrap_or(0)
}

fn print_counter_error() -> Result<(), RuleError> {
    let (limit, seconds) = (100, 1_000.0);
    let steady = |rate| traffic([(0.0..seconds, rate)]);
    let bursts = (0..(seconds / 1.37) as u32).map(|burst| f64::from(burst) * 1.37);
    let cases = [
        ("random, half the limit", steady(50.0)),
        ("random, 90% of the limit", steady(90.0)),
        ("random, at the limit", steady(100.0)),
        ("random, twice the limit", steady(200.0)),
        ("bursts of twice the limit", traffic(bursts.map(|start| (start..start + 0.2, 1_000.0)))),
    ];

    println!("\nThe sliding counter against the log, at {limit} a second for {seconds} s:\n");
    println!(
        "traffic                    admitted  wrongly allowed  wrongly denied  most in any second"
    );
    for (name, requests) in cases {
        let by_counter = play(Algorithm::SlidingCounter, limit, &requests)?;
        let by_log = play(Algorithm::SlidingLog, limit, &requests)?;
        let excess = 100.0 * (by_counter.len() as f64 / by_log.len() as f64 - 1.0);
        let [allowed, denied] =
            mistakes(limit, &requests)?.map(|count| 100.0 * count as f64 / requests.len() as f64);
        println!(
            "{name:25} {excess:+8.1}% {allowed:15.1}% {denied:14.1}% {:19}",
            peak(&by_counter)
        );
    }
    Ok(())
}

/// The requests that the counter allows, and those that it denies, where a log of what the counter
/// has admitted so far would do the opposite.
fn mistakes(limit: u64, requests: &[f64]) -> Result<[u64; 2], RuleError> {
    let clock = FakeClock::new();
    let counter = limiter(Algorithm::SlidingCounter, limit, &clock)?;
    let log = limiter(Algorithm::SlidingLog, limit, &clock)?;
    let (mut wrongly_allowed, mut wrongly_denied) = (0, 0);
    for &time in requests {
        clock.set(Duration::from_secs_f64(time));
        let fits = log.peek(1).is_allowed();
        if counter.allow().is_allowed() {
            log.charge(1);
            wrongly_allowed += u64::from(!fits);
        } else {
            wrongly_denied += u64::from(fits);
        }
    }
    Ok([wrongly_allowed, wrongly_denied])
}

/// A row for each name: a tick for each time, under the count over the last second.
fn draw(rows: &[(String, Vec<f64>)]) -> Result<String, fmt::Error> {
    let x = |time: f64| 170.0 + 56.0 * time;
    let (left, right, bottom) = (x(0.0), x(END), 100 + 80 * rows.len());
    let height = bottom + 30;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 {height}" width="860" font-family="sans-serif" font-size="12" fill="#222">
<rect width="860" height="{height}" fill="#fff"/>
<text x="20" y="28" font-size="17" font-weight="bold">What each algorithm admits at {LIMIT} a second</text>
<text x="20" y="48" fill="#555">A tick is one request. The shaded area counts those of the last second, and the dashed line is the limit.</text>
"##
    );
    for second in 0..=END as u32 {
        let (x, label) = (x(second.into()), bottom + 16);
        writeln!(svg, r##"<path d="M{x} 66V{bottom}" stroke="#e4e4e4"/>"##)?;
        writeln!(svg, r#"<text x="{x}" y="{label}" text-anchor="middle">{second} s</text>"#)?;
    }
    for (row, (name, times)) in rows.iter().enumerate() {
        let (base, colour) = (165 + 80 * row, if row == 0 { "#777" } else { "#0072b2" });
        let y = |count: usize| base as f64 - 2.4 * count as f64;
        let mut edges: Vec<_> = times.iter().flat_map(|&time| [time, time + 1.0]).collect();
        edges.sort_by(f64::total_cmp);
        let step = |&now: &f64| format!("H{:.1}V{:.1}", x(now), y(in_last_second(times, now)));
        let area: String = edges.iter().map(step).collect();
        let ticks: String = times.iter().map(|&time| format!("M{:.1} 3v9", x(time))).collect();
        let (limit, admitted, peak) = (y(LIMIT as usize), times.len(), peak(times));
        writeln!(
            svg,
            r##"<path d="M{left} {base}{area}Z" fill="{colour}" opacity="0.35"/>
<path d="M{left} {limit}H{right}" stroke="#d55e00" stroke-dasharray="4 3"/>
<g transform="translate(0 {base})">
<path d="{ticks}" stroke="{colour}"/>
<text x="20" y="-18" font-weight="bold">{name}</text>
<text x="20" fill="#555">{admitted} in all, peak {peak}</text>
</g>"##
        )?;
    }
    Ok(svg + "</svg>\n")
}
