//! Every public way in, and the peers' counterparts.

use std::fmt;
use std::hint::black_box;
use std::num::NonZeroU32;
use std::sync::{Arc, LazyLock};

use governor::DefaultDirectRateLimiter;
use keypace::{Claims, Composite, Keyless, Limiter, RateLimiter};
use tokio::runtime::Runtime;

use crate::common::contenders::{
    Contender, Governor, Who, count, governor_quota, prime, rate_net, rate_net_builder,
};
use crate::common::entrant::Entrant;
use crate::common::keys::{BenchKey, Keys};
use crate::common::load::{Load, ONE, Traffic};

pub(crate) const BATCH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    Allow,
    Peek,
    Batch,
    Keyless,
    Dyn,
    /// Of two limiters.
    Composite,
    /// On two limiters.
    Claims,
    /// Then commit.
    Reserve,
    Wait,
    WaitAsync,
}

impl Way {
    pub(crate) const ALL: [Self; 10] = [
        Self::Allow,
        Self::Peek,
        Self::Batch,
        Self::Keyless,
        Self::Dyn,
        Self::Composite,
        Self::Claims,
        Self::Reserve,
        Self::Wait,
        Self::WaitAsync,
    ];

    /// `None` if `who` has no such way in, or if it makes no sense under this load.
    pub(crate) fn enter<'a, K: BenchKey>(
        self,
        who: Who,
        keys: &'a Keys<K>,
        load: &Load,
    ) -> Option<Entrant<'a>> {
        let setup = Setup { keys, load };
        match (self, who) {
            (Self::Keyless, _) if keys.distinct.len() > 1 => None,
            // The time would be that of the wait.
            (Self::Wait | Self::WaitAsync, _) if load.traffic != Traffic::Allowed => None,
            (_, Who::Keypace) => Some(setup.keypace(self)),
            (Self::Allow, _) => Entrant::plain(who, keys, load),
            (_, Who::Governor) => setup.governor(self),
            (_, Who::RateNet) => setup.rate_net(self),
            _ => None,
        }
    }
}

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Allow => "allow",
            Self::Peek => "peek",
            Self::Batch => "batch",
            Self::Keyless => "keyless",
            Self::Dyn => "dyn",
            Self::Composite => "composite of two",
            Self::Claims => "two claims",
            Self::Reserve => "reserve and commit",
            Self::Wait => "wait",
            Self::WaitAsync => "async wait",
        })
    }
}

/// Each of `lanes` that can run the load.
pub(crate) fn field<'a, K: BenchKey>(
    lanes: impl IntoIterator<Item = (Who, Way)>,
    keys: &'a Keys<K>,
    load: &Load,
) -> Vec<((Who, Way), Entrant<'a>)> {
    let enter = |(who, way): (Who, Way)| Some(((who, way), way.enter(who, keys, load)?));
    lanes.into_iter().filter_map(enter).collect()
}

pub(crate) struct Setup<'a, 'l, K> {
    pub(crate) keys: &'a Keys<K>,
    pub(crate) load: &'l Load,
}

impl<'a, K: BenchKey> Setup<'a, '_, K> {
    pub(crate) fn primed<C: Contender<K>>(&self, limiter: C) -> C {
        prime(&limiter, self.keys, self.load);
        limiter
    }

    pub(crate) fn each(&self, is_allowed: impl Fn(&K) -> bool + Sync + 'a) -> Entrant<'a> {
        self.all(move |keys| count(keys, &is_allowed))
    }

    fn all(&self, count_allowed: impl Fn(&[K]) -> usize + Sync + 'a) -> Entrant<'a> {
        Entrant::new(self.keys, self.load.traffic, count_allowed)
    }

    fn plain(&self, limiter: impl Contender<K> + 'a) -> Entrant<'a> {
        let (limiter, cost) = (self.primed(limiter), self.load.cost);
        self.all(move |keys| limiter.count_allowed(keys, cost))
    }

    pub(crate) fn batch(&self) -> Entrant<'a> {
        let limiter = self.primed(Limiter::<K>::new(self.load.rule()));
        let cost = u64::from(self.load.cost.get());
        self.all(move |keys| {
            let mut allowed = 0;
            for batch in keys.chunks(BATCH) {
                let requests = batch.iter().map(|key| (key.borrowed(), cost));
                limiter.allow_batch_with(requests, |it| allowed += usize::from(it.is_allowed()));
            }
            allowed
        })
    }

    fn keypace(&self, way: Way) -> Entrant<'a> {
        let (rule, cost) = (self.load.rule(), u64::from(self.load.cost.get()));
        let new = || self.primed(Limiter::<K>::new(rule));
        match way {
            Way::Allow => self.plain(Limiter::<K>::new(rule)),
            Way::Keyless => self.plain(Keyless::new(rule)),
            Way::Peek => {
                let limiter = new();
                self.each(move |key| limiter.peek(key.borrowed(), cost).is_allowed())
            }
            Way::Batch => self.batch(),
            Way::Dyn => {
                let limiter: Arc<dyn RateLimiter<K::Borrowed>> = black_box(Arc::new(new()));
                self.each(move |key| limiter.allow_n(key.borrowed(), cost).is_allowed())
            }
            Way::Composite => {
                let both = Composite::of([new(), new()]);
                self.each(move |key| both.allow_n(key.borrowed(), cost).is_allowed())
            }
            Way::Claims => {
                let (first, second) = (new(), new());
                self.each(move |key| {
                    let claims = Claims::new().and(&first, key.borrowed(), cost);
                    claims.and(&second, key.borrowed(), cost).allow().is_allowed()
                })
            }
            Way::Reserve => {
                let limiter = new();
                // In real code, work comes before the commit, so the reservation must exist.
                self.each(move |key| {
                    limiter
                        .reserve(key.borrowed(), cost)
                        .map(|held| black_box(held).commit())
                        .is_ok()
                })
            }
            Way::Wait => {
                let limiter = new();
                self.each(move |key| limiter.wait(key.borrowed(), cost).is_ok())
            }
            Way::WaitAsync => {
                let limiter = new();
                self.all(move |keys| {
                    count_async(keys, async |key| {
                        limiter.wait_async(key.borrowed(), cost).await.is_ok()
                    })
                })
            }
        }
    }

    fn governor(&self, way: Way) -> Option<Entrant<'a>> {
        let (quota, cost) = (governor_quota(self.load)?, self.load.cost);
        let new = || self.primed(Governor::<K>::keyed(quota));
        match way {
            Way::Keyless => Some(self.plain(DefaultDirectRateLimiter::direct(quota))),
            Way::Composite => {
                let both = [new(), new()];
                Some(if cost == ONE {
                    self.each(move |key| both.iter().all(|it| it.check_key(key).is_ok()))
                } else {
                    let allows =
                        move |it: &Governor<K>, key: &K| it.check_key_n(key, cost) == Ok(Ok(()));
                    self.each(move |key| both.iter().all(|it| allows(it, key)))
                })
            }
            Way::WaitAsync => {
                let limiter = new();
                Some(self.all(move |keys| {
                    count_async(keys, async |key| {
                        limiter.until_key_n_ready(key, cost).await.is_ok()
                    })
                }))
            }
            _ => None,
        }
    }

    fn rate_net(&self, way: Way) -> Option<Entrant<'a>> {
        match way {
            Way::Keyless => Some(self.plain(rate_net_builder(self.load)?.build_direct())),
            Way::Peek => {
                let limiter = self.primed(rate_net(self.load, self.keys.distinct.len())?);
                let cost = self.load.cost.get();
                Some(self.each(move |key| {
                    key.with_bytes(|bytes| limiter.peek_bytes(bytes).remaining() >= cost)
                }))
            }
            _ => None,
        }
    }
}

fn count_async<K>(keys: &[K], is_allowed: impl AsyncFn(&K) -> bool) -> usize {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("tokio starts"));
    RUNTIME.block_on(async {
        let mut allowed = 0;
        for key in keys {
            allowed += usize::from(is_allowed(key).await);
        }
        allowed
    })
}

impl<K> Contender<K> for Keyless {
    fn count_allowed(&self, keys: &[K], cost: NonZeroU32) -> usize {
        if cost == ONE {
            count(keys, |_| self.allow().is_allowed())
        } else {
            count(keys, |_| self.allow_n(cost.get().into()).is_allowed())
        }
    }
}

impl<K> Contender<K> for DefaultDirectRateLimiter {
    fn count_allowed(&self, keys: &[K], cost: NonZeroU32) -> usize {
        if cost == ONE {
            count(keys, |_| self.check().is_ok())
        } else {
            count(keys, |_| matches!(self.check_n(cost), Ok(Ok(()))))
        }
    }
}

impl<K> Contender<K> for rate_net::DirectLimiter {
    fn count_allowed(&self, keys: &[K], cost: NonZeroU32) -> usize {
        count(keys, |_| self.check_n(cost.get()).is_allow())
    }
}
