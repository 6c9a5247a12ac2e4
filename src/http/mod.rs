//! A [`Policy`](crate::policy::Policy) as tower middleware, for axum, hyper and tonic.
//!
//! Start from [`RateLimitLayer`].

mod admission;
mod fields;
mod forwarded;
mod layer;
mod peer;
mod pool;
mod refusal;
mod service;

pub use admission::Admission;
pub use forwarded::TrustedProxies;
pub use layer::RateLimitLayer;
pub use refusal::{NoBody, Refusal, Respond, TextBody};
pub use service::{RateLimit, ResponseFuture};
