//! Adding keys to an empty limiter, in a process of its own, so that no earlier run has left it
//! free memory or a scrambled heap.

use std::error::Error;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use dashmap::DashMap;
use governor::clock::DefaultClock;
use keypace::{Algorithm, Limiter};
use serde::{Deserialize, Serialize};

use crate::common::contenders::{Contender, Governor, Who, governor_quota};
use crate::common::entrant::together;
use crate::common::keys::{self, BenchKey};
use crate::common::load::{Load, ONE, Traffic};
use crate::common::matrix::KeyType;

/// Calls timed together. So few bound the worst call closely, at a small cost in clock reads.
pub(crate) const STRIDE: usize = 16;
pub(crate) const LIMIT: u32 = 1_000;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Fill {
    pub(crate) who: Who,
    /// A position in `Algorithm::ALL`.
    pub(crate) algorithm: usize,
    pub(crate) key_type: KeyType,
    pub(crate) keys: usize,
    pub(crate) threads: usize,
    /// Whether the limiter is told how many keys will come.
    pub(crate) hinted: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Filled {
    pub(crate) nanos_per_key: f64,
    pub(crate) worst_call: Duration,
    pub(crate) bytes_per_key: f64,
}

impl Fill {
    pub(crate) fn new(who: Who, algorithm: Algorithm, key_type: KeyType, keys: usize) -> Self {
        let algorithm = Algorithm::ALL.iter().take_while(|&&other| other != algorithm).count();
        Self { who, algorithm, key_type, keys, threads: 1, hinted: false }
    }

    /// `None` if the contender lacks the algorithm.
    pub(crate) fn in_child(&self) -> Option<Filled> {
        self.try_in_child().expect("the child process reports")
    }

    fn try_in_child(&self) -> Result<Option<Filled>, Box<dyn Error>> {
        let mut child = Command::new(env::current_exe()?);
        child.arg("--child").arg(serde_json::to_string(self)?).stderr(Stdio::inherit());
        Ok(serde_json::from_slice(&child.output()?.stdout)?)
    }

    /// The child's side.
    pub(crate) fn serve(order: &str) -> serde_json::Result<()> {
        let fill: Self = serde_json::from_str(order)?;
        let filled = match fill.key_type {
            KeyType::U64 => fill.run(keys::number),
            KeyType::String => fill.run(keys::name),
        };
        serde_json::to_writer(std::io::stdout(), &filled)
    }

    fn run<K: BenchKey>(&self, key: fn(usize) -> K) -> Option<Filled> {
        let keys: Vec<_> = (0..self.keys).map(key).collect();
        let shares: Vec<_> = keys.chunks(self.keys.div_ceil(self.threads)).collect();
        // A first limiter calibrates its clock, which is no part of adding keys.
        drop(self.build::<K>(1)?);

        let (resident_before, start) = (resident_bytes(), Instant::now());
        let limiter = self.build::<K>(self.keys)?;
        let worst = together(self.threads, |thread, _| feed(&*limiter, shares[thread]));
        let elapsed = start.elapsed();
        let bytes = resident_bytes() - resident_before;

        assert_eq!(limiter.tracked(), self.keys, "{} lost keys", self.who);
        // Freeing millions of keys takes longer than leaving them to the exit.
        std::mem::forget(limiter);
        Some(Filled {
            nanos_per_key: elapsed.as_nanos() as f64 / self.keys as f64,
            worst_call: worst.into_iter().max()?,
            bytes_per_key: bytes / self.keys as f64,
        })
    }

    fn build<K: BenchKey>(&self, keys: usize) -> Option<Box<dyn Contender<K>>> {
        // Under this load, a key that has been called once never goes idle.
        let lasting = Load::new(Algorithm::ALL[self.algorithm], Traffic::Denied, keys);
        let load = Load { limit: LIMIT, ..lasting };
        match (self.who, self.hinted) {
            (who, false) => who.build(&load, keys),
            (Who::Keypace, true) => {
                Some(Box::new(Limiter::<K>::builder(load.rule()).expected_keys(keys).build()))
            }
            (Who::Governor, true) => {
                let (quota, map) = (governor_quota(&load)?, DashMap::with_capacity(keys));
                Some(Box::new(Governor::<K>::new(quota, map, DefaultClock::default())))
            }
            (_, true) => None,
        }
    }
}

/// Calls each of the new `keys` once, and returns the longest that a [`STRIDE`] of calls took.
pub(crate) fn feed<K>(limiter: &dyn Contender<K>, keys: &[K]) -> Duration {
    let (mut allowed, mut worst, mut before) = (0, Duration::ZERO, Instant::now());
    for stride in keys.chunks(STRIDE) {
        allowed += limiter.count_allowed(stride, ONE);
        let after = Instant::now();
        worst = worst.max(after - before);
        before = after;
    }
    Traffic::Allowed.verify("a limiter given new keys", allowed, keys.len());
    worst
}

fn resident_bytes() -> f64 {
    let status = fs::read_to_string("/proc/self/status").expect("memory is measured on Linux");
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    let kibibytes = line.and_then(|line| line.split_whitespace().next()?.parse::<f64>().ok());
    kibibytes.expect("the status names the resident size") * 1024.0
}
