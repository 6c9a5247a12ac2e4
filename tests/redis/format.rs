//! Format version 1, written here byte by byte from `docs/fleets.md`. Every release must read it.

use redis::Commands;

use crate::support::*;

const MINUTE: u64 = 60_000_000;
const BIRTH: u64 = 77;

/// Little-endian numbers, each with its width in bytes.
fn packed(numbers: &[(u64, usize)]) -> Vec<u8> {
    numbers.iter().flat_map(|&(number, width)| number.to_le_bytes()[..width].to_vec()).collect()
}

#[tokio::test]
async fn records_of_version_1_are_read_whole() {
    let (lab, start) = (Lab::new(), START.as_micros() as u64);
    // Each holds 7 of 10 units, taken at the start. A bucket's token is 6 s of draining.
    let bucket = [(1_000, 7), (6_000_000, 7), (0, 7), (start, 7), (42_000_000, 7), (0, 7), (0, 1)];
    let window = [(MINUTE, 7), (start, 7), (start + MINUTE, 7), (0, 6), (7, 6)];
    let log = [(MINUTE, 7), (0, 6), (0, 6), (1, 6), (0, 6), (7, 6), (start, 7)];
    let records = [
        ("token-bucket", 1, &bucket[..], 12 * SECOND),
        ("leaky-queue", 2, &bucket, 12 * SECOND),
        ("fixed-window", 3, &window, 60 * SECOND),
        ("sliding-counter", 4, &window, 68 * SECOND + std::time::Duration::from_nanos(571_428_572)),
        ("sliding-log", 5, &log, 60 * SECOND),
    ];
    let (store, mut redis) = (lab.direct_store().await, lab.server.connection());
    for (algorithm, kind, state, wait) in records {
        let key = format!("keypace:1:{{19b07f10ad34cb1517c188c063c6f9d9}}:{algorithm}");
        let header = [(START.as_secs() + 121, 5), (kind, 1), (10, 5), (BIRTH, 4), (0, 5)];
        let () = redis.hset(&key, "a", packed(&[&header, state].concat())).unwrap();
        if kind == 5 {
            let entry = (packed(&[(BIRTH, 4), (0, 6)]), packed(&[(start, 7), (7, 6)]));
            let () = redis.hset(&key, entry.0, entry.1).unwrap();
        }
        let rule = named(algorithm, &format!("{algorithm} 10/min"));
        let denial = answer(&store, &rule, "alice", 5).await.decision();
        assert_eq!((denial.remaining(), denial.retry_after()), (3, Some(wait)), "{algorithm}");
    }
}
