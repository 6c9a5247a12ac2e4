//! A stream that keeps to a rule.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use pin_project_lite::pin_project;

use super::Limiter;
use crate::clock::Clock;
use crate::decision::{Denied, Granted};
use crate::key::{Key, KeyHasher, Lookup, Whole};

type Turn = Pin<Box<dyn Future<Output = Result<Granted, Denied>> + Send>>;

pin_project! {
    /// The stream that [`Limiter::pace`] returns.
    #[must_use = "streams do nothing unless polled"]
    pub struct Paced<St: Stream> {
        #[pin]
        stream: St,
        next_turn: Box<dyn Fn() -> Turn + Send + Sync>,
        waiting: Option<(St::Item, Turn)>,
        ended: bool,
    }
}

impl<K: Key, C: Clock, S: KeyHasher> Limiter<K, C, S> {
    /// Yields the items of `stream` no faster than the rule allows for `key`, at a cost of 1 each.
    ///
    /// An item is fetched first and then waits for its turn, so an idle stream takes nothing. The
    /// stream ends if the rule's limit is 0, as no item can ever pass.
    pub fn pace<Q: Lookup<K, Via> + ?Sized, Via, St: Stream>(
        &self,
        key: &Q,
        stream: St,
    ) -> Paced<St> {
        let (limiter, key) = (self.clone(), key.to_key());
        let next_turn = move || -> Turn {
            let (limiter, key) = (limiter.clone(), key.clone());
            Box::pin(async move { limiter.wait_async::<K, Whole>(&key, 1).await })
        };
        Paced { stream, next_turn: Box::new(next_turn), waiting: None, ended: false }
    }
}

impl<St: Stream> Stream for Paced<St> {
    type Item = St::Item;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<St::Item>> {
        let this = self.project();
        if !*this.ended && this.waiting.is_none() {
            *this.waiting =
                ready!(this.stream.poll_next(context)).map(|item| (item, (this.next_turn)()));
        }
        *this.ended = match this.waiting {
            Some((_, turn)) => ready!(turn.as_mut().poll(context)).is_err(),
            None => true,
        };
        Poll::Ready(this.waiting.take().filter(|_| !*this.ended).map(|(item, _)| item))
    }
}

impl<St: Stream> fmt::Debug for Paced<St> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Paced").field("waiting", &self.waiting.is_some()).finish_non_exhaustive()
    }
}
