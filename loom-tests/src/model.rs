//! Checks a race against the serial orders of the same steps.

use std::collections::HashSet;

use keypace::{Algorithm, Decision, WhenFull};

use crate::explore::{alone, explore, preemptions_for};
use crate::scene::{Keys, Scene, Setting, Step};

/// Each thread's steps, in its own order.
type Threads = &'static [&'static [Step]];
/// Steps one after the other, each with the number of its thread.
type Order = Vec<(usize, Step)>;

/// All that a user can see of one execution.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Observed {
    /// For each thread.
    decisions: Vec<Vec<Decision>>,
    aftermath: Vec<Decision>,
}

/// A limiter and its history, ready to be raced on.
#[must_use = "a model checks nothing until it is raced"]
#[derive(Clone, Copy)]
pub struct Model {
    limit: u64,
    algorithms: &'static [Algorithm],
    keys: Keys,
    history: &'static [Step],
    preemptions: Option<usize>,
}

impl Model {
    /// A new limiter of each algorithm in turn, which allows `limit` in each period.
    pub fn limit(limit: u64) -> Self {
        let algorithms = &Algorithm::ALL;
        Self { limit, algorithms, keys: Keys::Any, history: &[], preemptions: None }
    }

    /// Runs for these algorithms alone.
    pub fn only(self, algorithms: &'static [Algorithm]) -> Self {
        Self { algorithms, ..self }
    }

    /// Runs on a `Keyless` limiter.
    pub fn keyless(self) -> Self {
        Self { keys: Keys::None, ..self }
    }

    /// Caps the keys.
    pub fn max_keys(self, keys: usize, when_full: WhenFull) -> Self {
        Self { keys: Keys::AtMost(keys, when_full), ..self }
    }

    /// Steps taken before the race.
    pub fn given(self, history: &'static [Step]) -> Self {
        Self { history, ..self }
    }

    /// How often loom may stop a thread that could go on, in place of [`preemptions_for`].
    pub fn preemptions(self, preemptions: usize) -> Self {
        Self { preemptions: Some(preemptions), ..self }
    }

    /// Checks that each result of the race is that of some serial order. As a check on the search, it
    /// must also reach the result of each serial order.
    #[track_caller]
    pub fn race(self, threads: Threads) {
        for setting in self.settings(threads) {
            let raced = self.raced(setting, threads);
            let mut serial = self.serial(setting, threads, |_| true);
            if let Some(missed) = serial.difference(&raced).next() {
                panic!("{setting}: the search never reached\n{missed:?}");
            }
            // Eviction may pass over a key that another call is touching.
            serial.extend(self.serial(setting, threads, |step| step != Step::Evict));
            if let Some(stray) = raced.difference(&serial).next() {
                let serial: String = serial.iter().map(|one| format!("\n{one:?}")).collect();
                panic!("{setting}: no serial order gives\n{stray:?}\nThey give:{serial}");
            }
        }
    }

    /// The numbers of calls that the race can allow, for where less than a serial order is promised.
    #[must_use]
    pub fn admissions(self, threads: Threads) -> HashSet<usize> {
        let raced = self.settings(threads).into_iter().flat_map(|it| self.raced(it, threads));
        raced.map(|it| it.decisions.concat().iter().filter(|it| it.is_allowed()).count()).collect()
    }

    /// A limiter treats a monotonic clock differently, which shows only if time moves on in the race.
    fn settings(self, threads: Threads) -> Vec<Setting> {
        let steps = || threads.iter().copied().flatten();
        let only_forward = steps().any(|step| matches!(step, Step::Tick(_)))
            && !steps().chain(self.history).any(|step| matches!(step, Step::RewindTo(_)));
        let clocks: &[bool] = if only_forward { &[false, true] } else { &[false] };
        let Self { limit, keys, .. } = self;
        let settings = |&algorithm| {
            clocks.iter().map(move |&monotonic| Setting { algorithm, limit, keys, monotonic })
        };
        self.algorithms.iter().flat_map(settings).collect()
    }

    fn raced(self, setting: Setting, threads: Threads) -> HashSet<Observed> {
        print!("{setting}: ");
        explore(
            self.preemptions.unwrap_or(preemptions_for(setting.algorithm)),
            threads.len(),
            move || self.scene(setting),
            move |scene, thread| threads[thread].iter().filter_map(|&it| scene.take(it)).collect(),
            |scene, decisions| Observed { decisions, aftermath: scene.aftermath() },
        )
    }

    fn serial(
        self,
        setting: Setting,
        threads: Threads,
        kept: fn(Step) -> bool,
    ) -> HashSet<Observed> {
        let run = |order: Order| {
            alone(move || {
                let scene = self.scene(setting);
                let mut decisions = vec![Vec::new(); threads.len()];
                for &(thread, step) in order.iter().filter(|(_, step)| kept(*step)) {
                    decisions[thread].extend(scene.take(step));
                }
                Observed { decisions, aftermath: scene.aftermath() }
            })
        };
        orders(threads).into_iter().map(run).collect()
    }

    fn scene(self, setting: Setting) -> Scene {
        let scene = Scene::new(setting);
        self.history.iter().for_each(|&step| _ = scene.take(step));
        scene
    }
}

/// Every merge of the threads' steps.
fn orders(threads: &[&[Step]]) -> Vec<Order> {
    let mut all = Vec::new();
    for (thread, steps) in threads.iter().enumerate() {
        let Some((&last, earlier)) = steps.split_last() else { continue };
        let mut rest = threads.to_vec();
        rest[thread] = earlier;
        all.extend(orders(&rest).into_iter().map(|order| [order, vec![(thread, last)]].concat()));
    }
    if all.is_empty() { vec![Vec::new()] } else { all }
}
