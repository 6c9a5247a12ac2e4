//! Timing several entrants against each other on a machine whose speed wanders.

use std::fmt::Debug;
use std::ops::Index;
use std::time::Duration;

use crate::common::entrant::{Entrant, Lap};
use crate::common::keys::MILLION;

#[derive(Clone, Copy)]
pub(crate) struct Effort {
    /// Odd, so that the median is a time that was measured.
    pub(crate) rounds: usize,
    pub(crate) lap: Duration,
}

impl Effort {
    pub(crate) const FULL: Self = Self { rounds: 15, lap: Duration::from_millis(9) };
    pub(crate) const QUICK: Self = Self { rounds: 5, lap: Duration::from_millis(6) };

    /// Large tables take longer to settle in the caches.
    pub(crate) fn for_keys(self, keys: usize) -> Self {
        if keys < MILLION { self } else { Self { lap: 3 * self.lap, ..self } }
    }

    /// For rounds that take long each.
    pub(crate) fn fewer_rounds(self) -> Self {
        Self { rounds: (self.rounds / 2) | 1, ..self }
    }

    /// The median nanoseconds per call of each entrant.
    pub(crate) fn race<L: Copy + Debug>(
        self,
        threads: usize,
        entrants: &mut [(L, Entrant<'_>)],
    ) -> Figures<L> {
        let lap = Lap { threads, warm_up: self.lap / 3, length: self.lap };
        self.medians(entrants, |label, entrant| [entrant.lap(&format!("{label:?}"), lap)]).part(0)
    }

    /// Measures each entrant once a round, starting each round with another, and takes the median
    /// of each figure.
    pub(crate) fn medians<L: Copy, E, const N: usize>(
        self,
        entrants: &mut [(L, E)],
        mut measure: impl FnMut(L, &mut E) -> [f64; N],
    ) -> Figures<L, [f64; N]> {
        let mut samples = vec![Vec::new(); entrants.len()];
        for round in 0..self.rounds {
            for turn in 0..entrants.len() {
                let place = (round + turn) % entrants.len();
                let (label, entrant) = &mut entrants[place];
                samples[place].push(measure(*label, entrant));
            }
        }
        let medians = samples.iter().map(|samples| {
            std::array::from_fn(|figure| median(samples.iter().map(|sample| sample[figure])))
        });
        Figures(entrants.iter().map(|(label, _)| *label).zip(medians).collect())
    }
}

/// What was measured for each label.
pub(crate) struct Figures<L, F = f64>(pub(crate) Vec<(L, F)>);

impl<L: Copy, const N: usize> Figures<L, [f64; N]> {
    pub(crate) fn part(&self, index: usize) -> Figures<L> {
        Figures(self.0.iter().map(|(label, figures)| (*label, figures[index])).collect())
    }
}

impl<L: PartialEq, F> Figures<L, F> {
    pub(crate) fn get(&self, label: L) -> Option<&F> {
        self.0.iter().find(|(other, _)| *other == label).map(|(_, figure)| figure)
    }
}

impl<L: PartialEq, F> Index<L> for Figures<L, F> {
    type Output = F;

    fn index(&self, label: L) -> &F {
        self.get(label).expect("only entrants are looked up")
    }
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub(crate) fn geometric_mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let logarithms: Vec<_> = values.into_iter().map(f64::ln).collect();
    (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp()
}
