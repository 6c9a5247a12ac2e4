//! The one script that does all the work in Redis.
//!
//! The script decides and writes. It replies with each key's state as it found it, from which the
//! in-process arithmetic works out the figures, so those cannot differ between the stores.

mod snapshot;
mod wire;

use std::sync::LazyLock;

pub(super) use snapshot::Snapshot;
pub(super) use wire::{Action, Header, Reading, Receipt, Step, command, readings};

use crate::store::{NamedRule, StoreError};

/// Redis's clock counts in these.
const MICROSECOND: u64 = 1_000;

const SOURCE: &str = concat!(
    include_str!("exact.lua"),
    include_str!("bucket.lua"),
    include_str!("window.lua"),
    include_str!("log.lua"),
    include_str!("record.lua"),
    include_str!("main.lua"),
);

static DIGEST: LazyLock<String> = LazyLock::new(|| redis::Script::new(SOURCE).get_hash().into());

/// A bucket of any rate is exact, but a window must turn on a tick of the server's clock.
pub(super) fn accepts(named: &NamedRule) -> Result<(), StoreError> {
    let rule = named.rule();
    if rule.algorithm().has_burst() || rule.period_nanos().is_multiple_of(MICROSECOND) {
        return Ok(());
    }
    let period = rule.period();
    let reason = format!("its period of {period:?} is finer than Redis's bound of 1 microsecond");
    Err(StoreError::UnsupportedRule { name: named.name().into(), reason })
}

/// The command that teaches a server the script.
pub(super) fn load() -> redis::Cmd {
    let mut command = redis::cmd("SCRIPT");
    command.arg("LOAD").arg(SOURCE);
    command
}

/// A run of the script that touches no key.
pub(super) fn probe() -> redis::Cmd {
    command(Header { peeks: true, lease_divisor: 1, time: None, birth: 0 }, &[])
}
