//! The Redis store against a server of its own on loopback: `cargo bench --features redis --bench redis`.
//!
//! The client has one thread, as `redis-benchmark` does. Rivals take turns within each round, and
//! every figure is the median of the rounds. It needs `redis-server` and `redis-benchmark`.

mod load;
mod rivals;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/redis/support/server.rs"]
mod server;

use std::time::{Duration, Instant};

use keypace::Algorithm;
use keypace::redis::RedisStore;
use keypace::store::{Claim, KeyStore, NamedRule, StoreKey};

use self::load::{Load, median};
use self::server::Server;

const ROUNDS: usize = 5;
const CALLERS: usize = 50;
const KEYS: usize = 10_000;
const LARGEST_LEASE: u64 = 10_000;
/// Never reached, so that every call writes.
const ROOMY: &str = "1_000_000_000_000 per 10 days";

fn rule(name: &str, text: &str) -> NamedRule {
    NamedRule::new(name, text.parse().unwrap())
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let mut server = Server::start();
    let store = RedisStore::connect(&server.url(), 50).await.unwrap();
    let info: String = server.query("INFO server");
    info.lines().filter(|line| line.contains("_version:")).for_each(|line| println!("{line}"));

    throughput(&server, &store).await;
    leased_latency(&store).await;
    flood(&store).await;
    server_cost(&server, &store).await;
    println!("\ndegraded answers so far: {}", store.stats().degraded);
    outage(&mut server, &store).await;
}

async fn throughput(server: &Server, store: &RedisStore) {
    let exact = rule("exact", ROOMY);
    let leased = rule("leased", ROOMY).with_max_lease(LARGEST_LEASE);
    let call = rivals::captured_call(server, store, &exact).await;
    println!(
        "\n| callers | keys | exact, calls/s | redis-benchmark | ratio | compare-and-swap | ratio | leased | ratio |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    for (callers, keys) in [(1, 1), (CALLERS, 1), (CALLERS, KEYS)] {
        let (load, mut rounds) = (Load { callers, keys }, Vec::new());
        for _ in 0..ROUNDS {
            let ours = load.run(store, &exact).await.rate;
            let tool = rivals::redis_benchmark(server, &call, load, ours);
            let (swapping, leasing) = if keys == 1 {
                (
                    rivals::compare_and_swap(server, callers).await,
                    load.run(store, &leased).await.rate,
                )
            } else {
                (f64::NAN, f64::NAN)
            };
            rounds.push([
                ours,
                tool,
                ours / tool,
                swapping,
                ours / swapping,
                leasing,
                leasing / ours,
            ]);
        }
        let cells = (0..7).map(|column| match median(rounds.iter().map(|round| round[column])) {
            figure if figure.is_nan() => String::new(),
            ratio if column > 0 && column % 2 == 0 => format!("{ratio:.2}x"),
            rate => format!("{rate:.0}"),
        });
        println!("| {callers} | {keys} | {} |", Vec::from_iter(cells).join(" | "));
    }
}

/// Sorted times of `calls` calls, each including one clock reading.
async fn latencies(store: &RedisStore, rule: &NamedRule, calls: usize) -> Vec<Duration> {
    let mut times = Vec::with_capacity(calls);
    for call in 0..calls {
        let start = Instant::now();
        let answer = store.check(&[Claim { rule, key: StoreKey::id("0"), cost: 1 }]).await;
        times.push(start.elapsed());
        assert!(answer.unwrap().decision().is_allowed());
        load::yield_now_and_then(call).await;
    }
    times.sort_unstable();
    times
}

fn print_latencies(label: &str, times: &[Duration]) {
    let [p50, p99, p999, most] =
        [500, 990, 999, 1_000].map(|share| times[(times.len() - 1) * share / 1_000]);
    println!("| {label} | {p50:.1?} | {p99:.1?} | {p999:.1?} | {most:.1?} |");
}

async fn leased_latency(store: &RedisStore) {
    println!("\n| one caller | p50 | p99 | p99.9 | longest |\n|---|---|---|---|---|");
    print_latencies("exact", &latencies(store, &rule("exact", ROOMY), 5_000).await);
    let leased = rule("leased", ROOMY).with_max_lease(LARGEST_LEASE);
    print_latencies("leased", &latencies(store, &leased, 3_000_000).await);
}

async fn flood(store: &RedisStore) {
    println!("\n| flooded rule | denials/s | sent to Redis |\n|---|---|---|");
    for text in ["60/min", "1_000/s", "sliding-log 1_000/s"] {
        let (rule, load) = (rule(text, text), Load { callers: CALLERS, keys: 1 });
        load.run(store, &rule).await;
        let before = store.stats().calls;
        let tally = load.run(store, &rule).await;
        let sent = 100.0 * (store.stats().calls - before) as f64 / tally.calls as f64;
        println!("| {text} | {:.0} | {sent:.4}% |", tally.rate);
    }
}

async fn server_cost(server: &Server, store: &RedisStore) {
    let figure = |section: &str, line: &str, field: &str| -> f64 {
        let info: String = server.query(&format!("INFO {section}"));
        let line = info.lines().find(|found| found.starts_with(line)).unwrap();
        line.split_once(field).unwrap().1.split(',').next().unwrap().parse().unwrap()
    };
    println!("\n| algorithm | calls/s | script time, µs | bytes a key |\n|---|---|---|---|");
    for algorithm in [
        Algorithm::TokenBucket,
        Algorithm::FixedWindow,
        Algorithm::SlidingCounter,
        Algorithm::SlidingLog,
    ] {
        let rule = rule("per-user", &format!("{algorithm} 1_000 per 3650 days"));
        server.run("FLUSHALL");
        let empty = figure("memory", "used_memory:", ":");
        for id in 0..KEYS / 2 {
            store
                .charge(&[Claim { rule: &rule, key: StoreKey::id(&id.to_string()), cost: 1 }])
                .await
                .unwrap();
        }
        let bytes = (figure("memory", "used_memory:", ":") - empty) / (KEYS / 2) as f64;
        server.run("CONFIG RESETSTAT");
        let rate = Load { callers: CALLERS, keys: KEYS }.run(store, &rule).await.rate;
        let micros = figure("commandstats", "cmdstat_evalsha:", "usec_per_call=");
        println!("| {algorithm} | {rate:.0} | {micros:.1} | {bytes:.0} |");
    }
}

async fn outage(server: &mut Server, store: &RedisStore) {
    let rule = rule("exact", ROOMY);
    let recovery = async || {
        let (start, claims) =
            (Instant::now(), [Claim { rule: &rule, key: StoreKey::id("0"), cost: 1 }]);
        while store.check(&claims).await.unwrap().is_degraded()
            && start.elapsed() < server::PATIENCE
        {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        start.elapsed()
    };
    println!("\n| one caller, Redis | p50 | p99 | p99.9 | longest |\n|---|---|---|---|---|");
    server.pause();
    print_latencies("frozen", &latencies(store, &rule, 100_000).await);
    server.resume();
    let resumed = recovery().await;
    server.kill();
    print_latencies("killed", &latencies(store, &rule, 100_000).await);
    server.restart();
    println!("\nback after a resume in {resumed:.0?}, after a restart in {:.0?}", recovery().await);
}
