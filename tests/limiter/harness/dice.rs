//! Rules, costs and spans drawn from a string of bytes, which a seed or a fuzzer supplies.

use std::time::Duration;

use keypace::{Algorithm, Rule};

use super::{YEAR, nanos};

const MAX_COUNT: u64 = 1_000_000_000_000;
const SECOND: u64 = 1_000_000_000;

/// Gives zeros once its bytes are spent.
pub(crate) struct Dice(std::vec::IntoIter<u8>);

impl Dice {
    pub(crate) fn new(bytes: Vec<u8>) -> Self {
        Self(bytes.into_iter())
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.0.len() == 0
    }

    pub(crate) fn up_to(&mut self, most: u64) -> u64 {
        let bytes = (u64::BITS - most.leading_zeros()).div_ceil(8);
        let number =
            self.0.by_ref().take(bytes as usize).fold(0, |n, byte| n << 8 | u64::from(byte));
        most.checked_add(1).map_or(number, |count| number % count)
    }

    pub(crate) fn below(&mut self, count: usize) -> usize {
        self.up_to(count as u64 - 1) as usize
    }

    pub(crate) fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// From `least` to `most`, with the ends and every order of magnitude likely.
    fn spread(&mut self, least: u64, most: u64) -> u64 {
        let span = most - least;
        match self.below(12) {
            0 => least,
            1 => most,
            2 => most - span.min(1),
            _ => {
                let shift = self.up_to(span.max(1).ilog2().into());
                least + self.up_to(span >> shift)
            }
        }
    }

    /// An everyday rule, or any in the whole range.
    pub(crate) fn rule(&mut self, algorithm: Algorithm) -> Rule {
        let shortest = if algorithm.has_burst() { 1 } else { 1_000_000 };
        let (limit, period, burst) = if self.one_in(2) {
            (self.spread(0, MAX_COUNT), self.spread(shortest, 10 * YEAR), self.spread(1, MAX_COUNT))
        } else {
            let period = self.pick(&[SECOND, shortest, shortest + 6, 60 * SECOND, 86_400 * SECOND]);
            (self.pick(&[3, 1, 2, 5, 7, 10, 60, 300]), period, 1 + self.up_to(11))
        };
        if algorithm == Algorithm::FixedWindow && self.one_in(4) {
            return Rule::per_calendar_month(limit).unwrap();
        }
        let rule = Rule::new(algorithm, limit, Duration::from_nanos(period)).unwrap();
        if self.one_in(3) { rule } else { rule.with_burst(burst).unwrap_or(rule) }
    }

    pub(crate) fn any_rule(&mut self) -> Rule {
        let algorithm = self.pick(&Algorithm::ALL);
        self.rule(algorithm)
    }

    /// A rule to follow `old`, often with the same period.
    pub(crate) fn next_rule(&mut self, old: Rule) -> Rule {
        let limit = self.pick(&[old.limit() + 1, old.limit() / 2, old.limit() * 3, old.limit()]);
        let algorithm = match self.below(4) {
            0 => return self.any_rule(),
            1 => self.pick(&Algorithm::ALL),
            _ if old.is_calendar_month() => return Rule::per_calendar_month(limit).unwrap_or(old),
            _ => old.algorithm(),
        };
        Rule::new(algorithm, limit, old.period()).unwrap_or(old)
    }

    pub(crate) fn cost(&mut self, rule: Rule) -> u64 {
        let capacity = rule.capacity();
        match self.below(16) {
            0..5 => 1,
            5..9 => 1 + self.up_to(capacity / 3),
            9..12 => self.spread(0, capacity),
            12 => self.up_to(capacity),
            13 => capacity + self.up_to(1),
            14 => self.up_to(3),
            _ if self.one_in(4) => self.spread(0, u64::MAX),
            _ => self.up_to(3 * capacity),
        }
    }

    /// A span on the scale of `rule`.
    pub(crate) fn span(&mut self, rule: Rule) -> u64 {
        let period = nanos(rule.period());
        let interval = period / rule.limit().max(1);
        match self.below(8) {
            0 => self.up_to(2),
            1 | 2 => (interval + self.up_to(2)).saturating_sub(1),
            3 => period + self.up_to(2) - 1,
            4 => self.up_to(period / 4),
            5 => self.up_to(2 * interval),
            6 => self.up_to(period),
            _ => self.spread(0, 3 * period),
        }
    }
}
