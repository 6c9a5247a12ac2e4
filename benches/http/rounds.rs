//! Times contenders in turn, so that a change in the machine's speed falls on all alike.

use std::hint::black_box;
use std::time::Instant;

const ROUNDS: usize = 41;

/// A name, and something that makes the given number of calls.
pub(crate) struct Contender<'a> {
    pub(crate) name: &'static str,
    batch: Box<dyn FnMut(usize) + 'a>,
}

impl<'a> Contender<'a> {
    pub(crate) fn new(name: &'static str, mut call: impl FnMut() + 'a) -> Self {
        Self { name, batch: Box::new(move |calls| (0..calls).for_each(|_| call())) }
    }
}

/// Gives `call`, which must allow, each of `keys` in turn.
pub(crate) fn cycling<'a, K>(
    name: &'static str,
    keys: &'a [K],
    call: impl Fn(&K) -> bool + 'a,
) -> Contender<'a> {
    let mut keys = keys.iter().cycle();
    Contender::new(name, move || assert!(call(black_box(keys.next().unwrap()))))
}

/// Each contender's median time for one call, in nanoseconds.
pub(crate) fn race(contenders: &mut [Contender<'_>], calls: usize) -> Vec<f64> {
    let mut times = vec![Vec::new(); contenders.len()];
    for _ in 0..ROUNDS {
        for (contender, times) in contenders.iter_mut().zip(&mut times) {
            let start = Instant::now();
            (contender.batch)(calls);
            times.push(start.elapsed().as_secs_f64() * 1e9 / calls as f64);
        }
    }
    times.into_iter().map(median).collect()
}

pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
