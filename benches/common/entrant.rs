//! A limiter with its keys known, ready to be timed.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use super::contenders::{Who, prime};
use super::keys::{BenchKey, CHUNK, Keys};
use super::load::{Load, Traffic};

pub(crate) struct Entrant<'a> {
    /// Makes a stretch of the calls, and counts those allowed.
    pub(crate) run: Box<dyn Fn(Range<usize>) -> usize + Sync + 'a>,
    pub(crate) traffic: Traffic,
    chunks: usize,
    /// Each lap goes on where the last one stopped, so that all keys get their turn.
    next_chunk: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Lap {
    pub(crate) threads: usize,
    /// Untimed: it brings back into the caches what the other entrants pushed out.
    pub(crate) warm_up: Duration,
    pub(crate) length: Duration,
}

#[derive(Default)]
struct Tally {
    chunks: usize,
    timed_chunks: usize,
    allowed: usize,
}

impl<'a> Entrant<'a> {
    pub(crate) fn new<K: Sync>(
        keys: &'a Keys<K>,
        traffic: Traffic,
        count_allowed: impl Fn(&[K]) -> usize + Sync + 'a,
    ) -> Self {
        let run = Box::new(move |calls| count_allowed(&keys.calls[calls]));
        Self { run, traffic, chunks: keys.calls.len() / CHUNK, next_chunk: 0 }
    }

    /// The contender's plain call, if it can run the load.
    pub(crate) fn plain<K: BenchKey>(who: Who, keys: &'a Keys<K>, load: &Load) -> Option<Self> {
        let (limiter, cost) = (who.build(load, keys.distinct.len())?, load.cost);
        prime(&*limiter, keys, load);
        Some(Self::new(keys, load.traffic, move |keys| limiter.count_allowed(keys, cost)))
    }

    /// Nanoseconds of wall time per call, over all threads. Each calls until the time is up, so none
    /// finishes alone and uncontended. Infinite if the machine stalled for the whole lap.
    pub(crate) fn lap(&mut self, name: &str, lap: Lap) -> f64 {
        let tallies = together(lap.threads, |thread, start| {
            let first = self.next_chunk + thread * self.chunks / lap.threads;
            let mut tally = Tally::default();
            loop {
                let call = (first + tally.chunks) % self.chunks * CHUNK;
                tally.allowed += (self.run)(call..call + CHUNK);
                tally.chunks += 1;
                match start.elapsed().checked_sub(lap.warm_up) {
                    Some(timed) if timed >= lap.length => return tally,
                    Some(_) => tally.timed_chunks += 1,
                    None => {}
                }
            }
        });
        let sum = |part: fn(&Tally) -> usize| tallies.iter().map(part).sum::<usize>();
        let chunks = sum(|tally| tally.chunks);
        self.traffic.verify(name, sum(|tally| tally.allowed), chunks * CHUNK);
        self.next_chunk += chunks / lap.threads;
        lap.length.as_nanos() as f64 / (sum(|tally| tally.timed_chunks) * CHUNK) as f64
    }
}

/// Runs `work` on each of `threads` threads, with its number and the instant at which all were ready.
pub(crate) fn together<R: Send>(
    threads: usize,
    work: impl Fn(usize, Instant) -> R + Sync,
) -> Vec<R> {
    let (ready, start) = (AtomicUsize::new(0), OnceLock::new());
    let run = |thread| {
        // Threads woken from a barrier tend to start out on the waker's core.
        ready.fetch_add(1, Ordering::Relaxed);
        while ready.load(Ordering::Relaxed) < threads {
            thread::yield_now();
        }
        work(thread, *start.get_or_init(Instant::now))
    };
    thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|thread| scope.spawn(move || run(thread))).collect();
        let mut results = vec![run(0)];
        results.extend(others.into_iter().map(|other| other.join().expect("no thread panics")));
        results
    })
}
