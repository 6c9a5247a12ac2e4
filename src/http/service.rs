//! One request's way through the layer.
//!
//! If the store answers at once, the inner service is called at once and nothing is boxed. Only a
//! remote store, a queue's delay or an [`Admission`] needs a future that owns the request.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::request::Parts;
use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::fields::Fields;
use super::refusal::Protocol;
use super::{Admission, RateLimitLayer, Refusal, Respond, TextBody};
use crate::policy::{Resolved, Verdict};
use crate::store::{KeyStore, MemoryStore};

/// The service that a [`RateLimitLayer`] makes.
pub struct RateLimit<Inner, S = MemoryStore, R = TextBody> {
    pub(super) inner: Inner,
    pub(super) layer: Arc<RateLimitLayer<S, R>>,
}

/// Why a request cannot go on at once.
#[allow(clippy::large_enum_variant, reason = "it lives on the stack for one call")]
enum Held {
    /// It was refused, or has a turn to wait for.
    Decided(Verdict),
    Undecided(Resolved),
    NoPeerAddress,
}

impl<S: KeyStore, R> RateLimitLayer<S, R> {
    /// The fields for a request that can go on at once. For any other, `held` says why not.
    #[inline(always)]
    fn admit_now(&self, request: &Parts, held: &mut Option<Box<Held>>) -> Fields {
        let context = self.options.context(request);
        self.policy.resolve(&context, |selection| {
            let mut hold = |why| {
                *held = Some(Box::new(why));
                Fields::default()
            };
            if context.address().is_none()
                && selection.limits().any(|limit| {
                    limit.by().uses_address(&context) && !limit.named_rule().is_shadow()
                })
            {
                return hold(Held::NoPeerAddress);
            }
            if !self.options.admission
                && let Some(answer) = self.policy.check_now(selection, &context)
            {
                if answer.decision().is_allowed() && answer.decision().delay().is_zero() {
                    let limits = selection.limits().zip(answer.parts().iter().copied());
                    return Fields::new(limits, self.options.legacy_headers);
                }
                return hold(Held::Decided(Verdict::new(selection, answer)));
            }
            hold(Held::Undecided(selection.detach(&context)))
        })
    }

    /// Waits for the store and for any turn.
    async fn admit(&self, held: Box<Held>) -> Result<(Fields, Option<Admission>), Refusal> {
        let (verdict, admission) = match *held {
            Held::NoPeerAddress => return Err(Refusal::NoPeerAddress),
            Held::Decided(verdict) => (verdict, None),
            Held::Undecided(resolved) if self.options.admission => {
                let reserved =
                    self.policy.reserve_resolved(&resolved).await.map_err(Refusal::StoreFailed)?;
                (reserved.verdict().clone(), Some(Admission::new(reserved)))
            }
            Held::Undecided(resolved) => {
                (self.policy.check_resolved(&resolved).await.map_err(Refusal::StoreFailed)?, None)
            }
        };
        if !verdict.is_allowed() {
            return Err(Refusal::Limited(verdict));
        }
        let delay = verdict.decision().delay();
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        Ok((Fields::new(verdict.limits(), self.options.legacy_headers), admission))
    }
}

impl<Inner, S, R, RequestBody, Body> Service<Request<RequestBody>> for RateLimit<Inner, S, R>
where
    Inner: Service<Request<RequestBody>, Response = Response<Body>> + Clone + Send + 'static,
    Inner::Future: Send,
    S: KeyStore,
    R: Respond<Body>,
    RequestBody: Send + 'static,
    Body: Default,
{
    type Response = Response<Body>;
    type Error = Inner::Error;
    type Future = ResponseFuture<Inner::Future>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        let (parts, body) = request.into_parts();
        let mut held = None;
        let fields = self.layer.admit_now(&parts, &mut held);
        let mut request = Request::from_parts(parts, body);
        let Some(held) = held else {
            return ResponseFuture {
                state: State::Direct { inner: self.inner.call(request), fields },
            };
        };

        // The instance that was polled ready goes with the request.
        let fresh = self.inner.clone();
        let (mut inner, layer) =
            (std::mem::replace(&mut self.inner, fresh), Arc::clone(&self.layer));
        let whole = Box::pin(async move {
            let fields = match layer.admit(held).await {
                Ok((fields, admission)) => {
                    if let Some(admission) = admission {
                        request.extensions_mut().insert(admission);
                    }
                    fields
                }
                Err(refusal) => {
                    let (protocol, legacy) = (Protocol::of(&request), layer.options.legacy_headers);
                    return Ok(refusal.into_response(protocol, &layer.respond, legacy));
                }
            };
            let mut response = inner.call(request).await?;
            fields.write(response.headers_mut());
            Ok(response)
        });
        ResponseFuture { state: State::Boxed { whole } }
    }
}

pin_project! {
    /// The response of a [`RateLimit`] service.
    pub struct ResponseFuture<F: Future> {
        #[pin]
        state: State<F>,
    }
}

pin_project! {
    #[project = StateRef]
    enum State<F: Future> {
        Direct { #[pin] inner: F, fields: Fields },
        Boxed { whole: Pin<Box<dyn Future<Output = F::Output> + Send>> },
    }
}

impl<F: Future<Output = Result<Response<Body>, E>>, Body, E> Future for ResponseFuture<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().state.project() {
            StateRef::Direct { inner, fields } => {
                let mut result = ready!(inner.poll(cx));
                if let Ok(response) = &mut result {
                    std::mem::take(fields).write(response.headers_mut());
                }
                Poll::Ready(result)
            }
            StateRef::Boxed { whole } => whole.as_mut().poll(cx),
        }
    }
}

impl<F: Future> fmt::Debug for ResponseFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

impl<Inner: Clone, S, R> Clone for RateLimit<Inner, S, R> {
    #[inline]
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), layer: Arc::clone(&self.layer) }
    }
}

impl<Inner: fmt::Debug, S, R> fmt::Debug for RateLimit<Inner, S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimit").field("inner", &self.inner).field("layer", &self.layer).finish()
    }
}
