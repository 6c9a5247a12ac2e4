//! The responses that the layer gives itself.

use std::fmt;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode};

use super::fields::{Fields, seconds};
use crate::policy::Verdict;
use crate::store::StoreError;

const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
const GRPC_MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const GRPC_PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");
const RESOURCE_EXHAUSTED: u16 = 8;
const INTERNAL: u16 = 13;
const UNAVAILABLE: u16 = 14;

/// Why a request did not reach the inner service. It is in the response's extensions too, for logs.
///
/// It displays as a message that is fit for the client.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(clippy::large_enum_variant, reason = "the large variant is the common one")]
pub enum Refusal {
    /// A limit refused it: 429, or `RESOURCE_EXHAUSTED` in gRPC.
    Limited(Verdict),
    /// The store had no answer: 503, or `UNAVAILABLE`.
    StoreFailed(StoreError),
    /// A limit is by address and the server gives none: 500, or `INTERNAL`.
    NoPeerAddress,
}

impl Refusal {
    /// The HTTP status.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Limited(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::StoreFailed(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::NoPeerAddress => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    /// The seconds in `Retry-After`: rounded up and never 0. `None` if waiting cannot help.
    pub fn retry_after_secs(&self) -> Option<u64> {
        let Self::Limited(verdict) = self else { return None };
        Some(seconds(verdict.decision().retry_after()?).max(1))
    }

    pub(super) fn into_response<B: Default>(
        self,
        protocol: Protocol,
        respond: &impl Respond<B>,
        legacy: bool,
    ) -> Response<B> {
        let mut response = match protocol {
            Protocol::Grpc(content_type) => self.grpc(content_type),
            Protocol::Http => {
                let mut response = respond.respond(&self);
                *response.status_mut() = self.status();
                response
            }
        };
        if let Some(seconds) = self.retry_after_secs() {
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        if let Self::Limited(verdict) = &self {
            Fields::new(verdict.limits(), legacy).write(response.headers_mut());
        }
        response.extensions_mut().insert(self);
        response
    }

    /// A "trailers-only" response: status 200, no body, and the gRPC status among the headers.
    fn grpc<B: Default>(&self, content_type: HeaderValue) -> Response<B> {
        let mut response = Response::new(B::default());
        let headers = response.headers_mut();
        let code = match self {
            Self::Limited(verdict) => {
                // A negative pushback tells the client not to retry.
                let wait = verdict.decision().retry_after();
                let millis = wait.map_or(-1, |wait| wait.as_nanos().div_ceil(1_000_000) as i64);
                headers.insert(GRPC_PUSHBACK, millis.into());
                RESOURCE_EXHAUSTED
            }
            Self::StoreFailed(_) => UNAVAILABLE,
            Self::NoPeerAddress => INTERNAL,
        };
        headers.insert(CONTENT_TYPE, content_type);
        headers.insert(GRPC_STATUS, code.into());
        // Every message is printable ASCII with no `%`, which gRPC takes as it is.
        headers.extend(HeaderValue::try_from(self.to_string()).map(|text| (GRPC_MESSAGE, text)));
        response
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.retry_after_secs()) {
            (Self::Limited(_), Some(wait)) => write!(f, "Too many requests. Retry in {wait} s."),
            (Self::Limited(_), None) => f.write_str("This request costs more than its limit allows."),
            (Self::StoreFailed(_), _) => f.write_str("The rate limiter is unavailable."),
            (Self::NoPeerAddress, _) => f.write_str(
                "keypace limits this request by address, but the server gave it no peer address. \
                 With axum, turn on keypace's `axum` feature and serve \
                 `app.into_make_service_with_connect_info::<SocketAddr>()`. With tonic, turn on the \
                 `tonic` feature. Otherwise put the peer's `SocketAddr` in the request's extensions, \
                 or call `RateLimitLayer::peer_address`.",
            ),
        }
    }
}

/// The form in which a client expects a refusal.
pub(super) enum Protocol {
    Http,
    /// With the request's content type, which tells gRPC from gRPC-Web.
    Grpc(HeaderValue),
}

impl Protocol {
    pub(super) fn of<B>(request: &Request<B>) -> Self {
        let is_grpc = |content_type: &&HeaderValue| {
            request.method() == Method::POST
                && content_type.as_bytes().starts_with(b"application/grpc")
        };
        request.headers().get(CONTENT_TYPE).filter(is_grpc).cloned().map_or(Self::Http, Self::Grpc)
    }
}

/// Makes the response to a [`Refusal`], with a body of type `B`. The layer then sets its status and
/// its rate limit headers. Any closure from `&Refusal` to `Response<B>` is one.
pub trait Respond<B>: Clone + Send + Sync + 'static {
    /// The response. gRPC refusals have no body and do not come here.
    fn respond(&self, refusal: &Refusal) -> Response<B>;
}

impl<B, F: Fn(&Refusal) -> Response<B> + Clone + Send + Sync + 'static> Respond<B> for F {
    fn respond(&self, refusal: &Refusal) -> Response<B> {
        self(refusal)
    }
}

/// Responds with the refusal's message as plain text. This is the default.
#[derive(Clone, Copy, Debug)]
pub struct TextBody;

impl<B: From<String>> Respond<B> for TextBody {
    fn respond(&self, refusal: &Refusal) -> Response<B> {
        let mut response = Response::new(format!("{refusal}\n").into());
        let plain = HeaderValue::from_static("text/plain; charset=utf-8");
        response.headers_mut().insert(CONTENT_TYPE, plain);
        response
    }
}

/// Responds with an empty body, for body types that cannot be made from text, such as tonic's.
#[derive(Clone, Copy, Debug)]
pub struct NoBody;

impl<B: Default> Respond<B> for NoBody {
    fn respond(&self, _refusal: &Refusal) -> Response<B> {
        Response::default()
    }
}
