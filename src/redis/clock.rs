use crate::clock::{Clock, FakeClock, SystemClock};

/// Times what stays in the process. Only spans are read from it, unless it is a test's.
#[derive(Clone)]
pub(super) enum LocalClock {
    System(SystemClock),
    Fake(FakeClock),
}

impl LocalClock {
    /// The time that Redis is to use in place of its own.
    pub(super) fn injected(&self) -> Option<u64> {
        matches!(self, Self::Fake(_)).then(|| self.now())
    }
}

impl Clock for LocalClock {
    #[inline]
    fn now(&self) -> u64 {
        match self {
            Self::System(clock) => clock.now(),
            Self::Fake(clock) => clock.now(),
        }
    }

    fn is_monotonic(&self) -> bool {
        matches!(self, Self::System(_))
    }

    async fn sleep_until_async(&self, deadline: u64) {
        match self {
            Self::System(clock) => clock.sleep_until_async(deadline).await,
            Self::Fake(clock) => clock.sleep_until_async(deadline).await,
        }
    }
}
