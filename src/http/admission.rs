use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Waker};

use tokio::runtime::Handle;

use crate::policy::{Reserved, Verdict};
use crate::store::KeyStore;

/// Takes the true cost, or `None` for a refund.
type Correct = Box<dyn FnOnce(Option<u64>) + Send>;

/// A handler's view of the decision on its request, and the means to correct the cost once.
///
/// [`RateLimitLayer::with_admission`](super::RateLimitLayer::with_admission) puts one in the extensions
/// of each request that it lets through. Clones can outlive the request, so a streamed body can
/// settle when it ends, even from its `Drop`. If nobody settles, the cost stands.
#[derive(Clone)]
pub struct Admission(Arc<Shared>);

struct Shared {
    verdict: Verdict,
    correct: Mutex<Option<Correct>>,
}

impl Admission {
    pub(super) fn new<S: KeyStore>(reserved: Reserved<S>) -> Self {
        let (verdict, runtime) = (reserved.verdict().clone(), Handle::try_current().ok());
        let correct = move |actual| {
            // The policy counts a store's failure, and nobody is left to tell.
            let mut work = Box::pin(async move {
                let _ = match actual {
                    Some(actual) => reserved.settle(actual).await,
                    None => reserved.refund().await,
                };
            });
            let _entered = runtime.as_ref().map(Handle::enter);
            if work.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending()
                && let Some(runtime) = &runtime
            {
                runtime.spawn(work);
            }
        };
        Self(Arc::new(Shared { verdict, correct: Mutex::new(Some(Box::new(correct))) }))
    }

    /// The decision, with each limit's own figures.
    pub fn verdict(&self) -> &Verdict {
        &self.0.verdict
    }

    /// Makes `actual` the request's cost, as [`Reserved::settle`] does. It never blocks: the memory
    /// store is corrected on return, and a remote one by a task of its own.
    ///
    /// Only the first call on any clone, to this or to [`refund`](Self::refund), does anything and
    /// returns `true`.
    pub fn settle(&self, actual: u64) -> bool {
        self.correct(Some(actual))
    }

    /// Gives everything back, as if the request had never come. See [`settle`](Self::settle).
    pub fn refund(&self) -> bool {
        self.correct(None)
    }

    fn correct(&self, actual: Option<u64>) -> bool {
        let correct = self.0.correct.lock().unwrap_or_else(PoisonError::into_inner).take();
        correct.map(|correct| correct(actual)).is_some()
    }
}

impl fmt::Debug for Admission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admission").field("verdict", self.verdict()).finish_non_exhaustive()
    }
}
