//! Where time comes from.

mod fake;
mod system;
mod timer;
#[cfg(feature = "tokio")]
mod tokio;

use std::time::Duration;

#[cfg(feature = "tokio")]
pub use self::tokio::TokioClock;
pub use fake::FakeClock;
pub use system::SystemClock;
pub(crate) use timer::{LATEST_TIME, Moment, Now, Source, Timer};

/// A source of time, and the way to wait for it.
///
/// A clock that steps back counts as no time passed, and the lost span is not credited twice.
pub trait Clock: Send + Sync + 'static {
    /// Nanoseconds since this clock's zero, from which windows are aligned. Time stands still for
    /// a limiter once readings pass 255 years.
    fn now(&self) -> u64;

    /// Whether readings never decrease, on any thread. If so, limiters skip the shared atomic that
    /// holds the latest reading.
    fn is_monotonic(&self) -> bool {
        false
    }

    /// Blocks the thread until [`now`](Self::now) reaches `deadline`.
    fn sleep_until(&self, deadline: u64) {
        std::thread::sleep(Duration::from_nanos(deadline.saturating_sub(self.now())));
    }

    /// Completes when [`now`](Self::now) reaches `deadline`.
    #[cfg(feature = "tokio")]
    fn sleep_until_async(&self, deadline: u64) -> impl Future<Output = ()> + Send
    where
        Self: Sized,
    {
        ::tokio::time::sleep(Duration::from_nanos(deadline.saturating_sub(self.now())))
    }

    /// Whether this is the process-wide clock, one reading of which can serve several limiters.
    #[doc(hidden)]
    fn is_system(&self) -> bool {
        false
    }
}
