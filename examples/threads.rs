//! Real threads against one limiter. Each user gets what the rule permits, however hard they push.
//!
//! ```text
//! cargo run --release --example threads
//! ```

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use keypace::{Limiter, Rule, RuleError};

const RUN_FOR: Duration = Duration::from_secs(3);

#[derive(Default)]
struct User {
    name: &'static str,
    threads: usize,
    /// Between one thread's calls.
    pause: Duration,
    asked: AtomicU64,
    allowed: AtomicU64,
}

fn main() -> Result<(), RuleError> {
    let rule: Rule = "100/s burst 20".parse()?;
    let limiter: Limiter<String> = Limiter::new(rule);
    let users = [
        User { name: "alice", threads: 4, ..User::default() },
        User { name: "bob", threads: 1, ..User::default() },
        User { name: "carol", threads: 1, pause: Duration::from_millis(25), ..User::default() },
    ];
    println!("Rule for each user: {rule}");
    println!("alice and bob call as fast as they can; carol stays under the limit.\n");

    let start = Instant::now();
    let permitted = || {
        rule.burst()
            + (rule.limit() as f64 * start.elapsed().div_duration_f64(rule.period())) as u64
    };
    thread::scope(|scope| {
        for user in &users {
            for _ in 0..user.threads {
                scope.spawn(|| call_until(start + RUN_FOR, &limiter, user));
            }
        }
        for _ in 0..5 {
            thread::sleep(RUN_FOR / 6);
            print!("{:.1} s", start.elapsed().as_secs_f64());
            for user in &users {
                print!("   {} {:3}", user.name, user.allowed.load(Relaxed));
            }
            println!("   of {:3} permitted", permitted());
        }
    });

    println!("\nuser   threads       asked  allowed  permitted");
    let permitted = permitted();
    for User { name, threads, asked, allowed, .. } in users {
        let (asked, allowed) = (asked.into_inner(), allowed.into_inner());
        println!("{name:6} {threads:7} {asked:11} {allowed:8} {permitted:10}");
    }
    Ok(())
}

fn call_until(end: Instant, limiter: &Limiter<String>, user: &User) {
    let mut asked = 0;
    while Instant::now() < end {
        asked += 1;
        if limiter.allow(user.name).is_allowed() {
            user.allowed.fetch_add(1, Relaxed);
        }
        thread::sleep(user.pause);
    }
    user.asked.fetch_add(asked, Relaxed);
}
