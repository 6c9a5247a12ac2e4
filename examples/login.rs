//! A login form that counts only failures: never more than three in any 15 minutes for an account.
//!
//! ```text
//! cargo run --example login
//! ```

use std::time::Duration;

use keypace::{FakeClock, Limiter, RuleError};

enum Login {
    Welcome,
    WrongPassword { tries_left: u64 },
    Locked { retry_after: Duration },
}

fn log_in(failures: &Limiter<String, FakeClock>, account: &str, password: &str) -> Login {
    // The failure is counted before the password is checked. Counted after, a thousand guesses sent
    // at once would all be checked before the first had failed.
    let failure = match failures.reserve(account, 1) {
        Ok(failure) => failure,
        Err(denied) => {
            let retry_after = denied.decision().retry_after().unwrap_or(Duration::MAX);
            return Login::Locked { retry_after };
        }
    };
    if is_right(account, password) {
        failure.refund();
        Login::Welcome
    } else {
        let tries_left = failure.decision().remaining();
        failure.commit();
        Login::WrongPassword { tries_left }
    }
}

/// Stands in for a slow password hash.
fn is_right(_account: &str, password: &str) -> bool {
    password == "right"
}

fn main() -> Result<(), RuleError> {
    // A fake clock lets the minutes pass at once. A server would use `Limiter::new`.
    let clock = FakeClock::new();
    let failures =
        Limiter::builder("sliding-log 3 per 15 min".parse()?).clock(clock.clone()).build();

    for (minute, account, password) in [
        (0, "alice", "right"),
        (1, "alice", "right"),
        (2, "alice", "wrong"),
        (3, "alice", "right"),
        (4, "alice", "wrong"),
        (5, "alice", "wrong"),
        (6, "alice", "right"),
        (6, "bob", "right"),
        (17, "alice", "right"),
    ] {
        clock.set(Duration::from_secs(60 * minute));
        let answer = match log_in(&failures, account, password) {
            Login::Welcome => "welcome".into(),
            Login::WrongPassword { tries_left } => format!("refused, {tries_left} left"),
            Login::Locked { retry_after } => {
                format!("locked for {} min", retry_after.as_secs() / 60)
            }
        };
        println!("minute {minute:2}  {account:5}  {password} password  {answer}");
    }
    Ok(())
}
