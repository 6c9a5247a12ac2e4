//! What the store is measured against.

use std::process::Command;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use keypace::redis::RedisStore;
use keypace::store::{Claim, KeyStore, NamedRule, StoreKey};
use redis::{AsyncCommands, AsyncConnectionConfig, IntoConnectionInfo, Script, Value};

use crate::load::{Load, SPAN, tally};
use crate::server::Server;

const SCRIPT: &str = concat!(
    include_str!("../../src/redis/script/exact.lua"),
    include_str!("../../src/redis/script/bucket.lua"),
    include_str!("../../src/redis/script/window.lua"),
    include_str!("../../src/redis/script/log.lua"),
    include_str!("../../src/redis/script/record.lua"),
    include_str!("../../src/redis/script/main.lua"),
);

/// One of the store's calls. `redis-benchmark` cuts an argument at its first zero byte, so here the
/// argument is a constant in front of the script.
pub(crate) struct Call {
    digest: String,
    key: String,
}

pub(crate) async fn captured_call(server: &Server, store: &RedisStore, rule: &NamedRule) -> Call {
    server.run("CONFIG SET slowlog-log-slower-than 0");
    let _ = store.check(&[Claim { rule, key: StoreKey::id("0"), cost: 1 }]).await.unwrap();
    server.run("CONFIG SET slowlog-log-slower-than 10000");
    let entries: Vec<Vec<Value>> = server.query("SLOWLOG GET 100");
    let words = |entry: &Vec<Value>| redis::from_redis_value_ref(&entry[3]).ok();
    let (_, digest, _, key, argument): (String, String, u8, String, Vec<u8>) = entries
        .iter()
        .filter_map(words)
        .find(|(name, ..): &(String, _, _, _, _)| name == "EVALSHA")
        .unwrap();
    assert_eq!(digest, Script::new(SCRIPT).get_hash(), "this is not the store's script");
    let escaped: String = argument.iter().map(|byte| format!("\\{byte}")).collect();
    let script = Script::new(&format!("local ARGV = {{ '{escaped}' }}\n{SCRIPT}"));
    Call { digest: script.load(&mut server.connection()).unwrap(), key }
}

/// Calls a second, over about as long as the store took at `expected_rate`.
pub(crate) fn redis_benchmark(server: &Server, call: &Call, load: Load, expected_rate: f64) -> f64 {
    let key = if load.keys == 1 { call.key.clone() } else { format!("{}__rand_int__", call.key) };
    let requests = (expected_rate * SPAN.as_secs_f64()) as u64;
    let options = format!(
        "-h 127.0.0.1 -p {} -c {} -r {} -n {requests} --csv",
        server.port, load.callers, load.keys
    );
    let output = Command::new("redis-benchmark")
        .args(options.split(' '))
        .args(["EVALSHA", &call.digest, "1", &key])
        .output()
        .expect("this needs redis-benchmark on PATH");
    assert!(output.status.success());
    // The row is the command, the rate, and six latencies.
    let table = String::from_utf8_lossy(&output.stdout);
    table.rsplit(',').nth(6).unwrap().trim_matches('"').parse().unwrap()
}

/// Decisions a second for a bucket that the client computes. It reads the key and swaps in its new
/// value; a swap that fails brings back the current one, so a retry is a single round trip.
pub(crate) async fn compare_and_swap(server: &Server, callers: usize) -> f64 {
    const SWAP: &str = "local seen = redis.call('GET', KEYS[1]) or '0'
        if seen == ARGV[1] then redis.call('SET', KEYS[1], ARGV[2], 'EX', 60) end
        return seen";
    const NANOS_PER_TOKEN: u64 = 1;
    let info = server.url().into_connection_info().unwrap();
    let info = info.set_tcp_settings(redis::io::tcp::TcpSettings::default().set_nodelay(true));
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    let client = redis::Client::open(info).unwrap();
    let connection = client.get_multiplexed_async_connection_with_config(&config).await.unwrap();
    let caller = |_, end| {
        let (mut connection, swap) = (connection.clone(), Script::new(SWAP));
        async move {
            let mut decisions = 0;
            while Instant::now() < end {
                let mut seen =
                    connection.get::<_, Option<u64>>("swapped").await.unwrap().unwrap_or(0);
                while Instant::now() < end {
                    let now =
                        SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64;
                    let mut swap = swap.key("swapped");
                    swap.arg(seen).arg(seen.max(now) + NANOS_PER_TOKEN);
                    let found: u64 = swap.invoke_async(&mut connection).await.unwrap();
                    if std::mem::replace(&mut seen, found) == found {
                        decisions += 1;
                        break;
                    }
                }
            }
            decisions
        }
    };
    tally(callers, caller).await.rate
}
