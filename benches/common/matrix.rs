//! The 24 cells: two key types, three key counts, allowed or denied, one thread or two.

use std::fmt;

use keypace::Algorithm;
use serde::{Deserialize, Serialize};

use super::contenders::Who;
use super::entrant::Entrant;
use super::keys::{self, BenchKey, Keys, MILLION};
use super::load::{Load, Traffic};

pub(crate) const KEY_COUNTS: [usize; 3] = [1, 10_000, MILLION];
pub(crate) const TRAFFIC: [Traffic; 2] = [Traffic::Allowed, Traffic::Denied];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum KeyType {
    U64,
    /// 20 bytes.
    String,
}

impl fmt::Display for KeyType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::U64 => "u64",
            Self::String => "string",
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Cell {
    pub(crate) key_type: KeyType,
    pub(crate) keys: usize,
    pub(crate) traffic: Traffic,
    pub(crate) threads: usize,
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key_type, keys, traffic, threads } = *self;
        let plural = |count| if count == 1 { "" } else { "s" };
        write!(f, "{} {key_type} key{}, {traffic}, ", keys::short(keys), plural(keys))?;
        write!(f, "{threads} thread{}", plural(threads))
    }
}

type Visit<'v> = dyn FnMut(Cell, &mut [(Who, Entrant<'_>)]) + 'v;

/// Visits each cell, with every contender ready for it.
pub(crate) fn for_each_cell(visit: &mut Visit<'_>) {
    visit_key_type(KeyType::U64, keys::number, visit);
    visit_key_type(KeyType::String, keys::name, visit);
}

fn visit_key_type<K: BenchKey>(key_type: KeyType, key: fn(usize) -> K, visit: &mut Visit<'_>) {
    for count in KEY_COUNTS {
        let keys = Keys::shuffled(count, key);
        for traffic in TRAFFIC {
            let load = Load::new(Algorithm::TokenBucket, traffic, count);
            let mut entrants = field(&Who::ALL, &keys, &load);
            for threads in [1, 2] {
                visit(Cell { key_type, keys: count, traffic, threads }, &mut entrants);
            }
        }
    }
}

/// The plain call of each of `contenders` that can run the load.
pub(crate) fn field<'a, K: BenchKey>(
    contenders: &[Who],
    keys: &'a Keys<K>,
    load: &Load,
) -> Vec<(Who, Entrant<'a>)> {
    contenders.iter().filter_map(|&who| Some((who, Entrant::plain(who, keys, load)?))).collect()
}
