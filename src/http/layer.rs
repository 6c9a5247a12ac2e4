use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use http::request::Parts;
use http::{Extensions, HeaderMap, HeaderName, Method, Response, Uri};
use tower_layer::Layer;

use super::{NoBody, RateLimit, Refusal, TextBody, TrustedProxies, peer};
use crate::policy::{KeyBy, Limit, Policy, RequestContext};
use crate::rule::Rule;
use crate::store::{KeyStore, MemoryStore};

pub(super) type Describe =
    dyn for<'r> Fn(&'r Parts, RequestContext<'r>) -> RequestContext<'r> + Send + Sync;
type FindPeer = dyn Fn(&Extensions) -> Option<IpAddr> + Send + Sync;

/// Puts a [`Policy`] in front of an HTTP or gRPC service.
///
/// A refused request gets 429 and `Retry-After`, or `RESOURCE_EXHAUSTED` in gRPC. Every response
/// gets `RateLimit` and `RateLimit-Policy`. A request with a turn in a leaky queue is held until then.
/// The inner service's response and error types stay as they are.
///
/// ```no_run
/// use axum::{Router, routing::get};
/// use keypace::http::RateLimitLayer;
/// use std::net::SocketAddr;
///
/// # async fn serve() -> Result<(), Box<dyn std::error::Error>> {
/// let app = Router::new()
///     .route("/", get(|| async { "hello" }))
///     .layer(RateLimitLayer::by_address("100/min".parse()?));
/// let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
/// axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
/// # Ok(()) }
/// ```
#[must_use = "a layer does nothing until it wraps a service"]
pub struct RateLimitLayer<S = MemoryStore, R = TextBody> {
    pub(super) policy: Policy<S>,
    pub(super) respond: R,
    pub(super) options: Options,
}

#[derive(Clone, Default)]
pub(super) struct Options {
    key_header: Option<HeaderName>,
    pub(super) describe: Option<Arc<Describe>>,
    find_peer: Option<Arc<FindPeer>>,
    proxies: Option<TrustedProxies>,
    pub(super) legacy_headers: bool,
    pub(super) admission: bool,
}

impl RateLimitLayer {
    /// One rule, named `default`, for each client address.
    pub fn by_address(rule: Rule) -> Self {
        Self::new(Policy::new(Limit::new("default", rule, KeyBy::Address)))
    }
}

impl<S: KeyStore> RateLimitLayer<S> {
    /// A layer that tells `policy` each request's path, method and client address. Keep a clone of
    /// the policy to reload its rules.
    pub fn new(policy: Policy<S>) -> Self {
        Self { policy, respond: TextBody, options: Options::default() }
    }
}

impl<S: KeyStore, R> RateLimitLayer<S, R> {
    /// Takes the key from the header `name`. If that is missing or not ASCII, there is no key.
    ///
    /// Unless an outer layer has authenticated it, a client gets a new allowance with each key that
    /// it makes up; a rule by address bounds that.
    pub fn key_header(mut self, name: HeaderName) -> Self {
        self.options.key_header = Some(name);
        self
    }

    /// Lets `describe` add to what the layer has found, or change it: the key, the tier, the cost.
    ///
    /// ```
    /// # use keypace::http::RateLimitLayer;
    /// #[derive(Clone)]
    /// struct User { id: String, plan: &'static str }
    ///
    /// # let layer = RateLimitLayer::by_address("1/s".parse().unwrap());
    /// let layer = layer.context(|request, context| match request.extensions.get::<User>() {
    ///     Some(user) => context.with_key(&user.id).with_tier(user.plan),
    ///     None => context,
    /// });
    /// ```
    pub fn context(
        mut self,
        describe: impl for<'r> Fn(&'r Parts, RequestContext<'r>) -> RequestContext<'r>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.options.describe = Some(Arc::new(describe));
        self
    }

    /// Takes the client's address from a header when the peer is one of `proxies`. By default no
    /// header is believed.
    pub fn trusted_proxies(mut self, proxies: TrustedProxies) -> Self {
        self.options.proxies = Some(proxies);
        self
    }

    /// Finds the peer's address with `find`. By default the layer looks for axum's
    /// `ConnectInfo<SocketAddr>` (feature `axum`), tonic's `TcpConnectInfo` (feature `tonic`) and a
    /// plain `SocketAddr`.
    pub fn peer_address(
        mut self,
        find: impl Fn(&Extensions) -> Option<IpAddr> + Send + Sync + 'static,
    ) -> Self {
        self.options.find_peer = Some(Arc::new(find));
        self
    }

    /// Also sets `X-RateLimit-Limit`, `-Remaining` and `-Reset` (in seconds from now), for the limit
    /// that refused or has the least left.
    pub fn with_legacy_headers(mut self) -> Self {
        self.options.legacy_headers = true;
        self
    }

    /// Gives handlers an [`Admission`](super::Admission), in the request's extensions, to read the
    /// decision and settle the true cost. Each request is then a reservation, which allocates.
    pub fn with_admission(mut self) -> Self {
        self.options.admission = true;
        self
    }

    /// Makes the response to a refusal with `respond`. The layer sets its status and its rate limit
    /// headers afterwards.
    pub fn respond_with<B, F>(self, respond: F) -> RateLimitLayer<S, F>
    where
        F: Fn(&Refusal) -> Response<B> + Clone + Send + Sync + 'static,
    {
        RateLimitLayer { policy: self.policy, respond, options: self.options }
    }

    /// Refuses with an empty body. A tonic server needs this, as its body cannot hold text.
    pub fn without_body(self) -> RateLimitLayer<S, NoBody> {
        RateLimitLayer { policy: self.policy, respond: NoBody, options: self.options }
    }
}

impl Options {
    /// What the layer finds out by itself.
    #[inline(always)]
    pub(super) fn context<'r>(
        &self,
        method: &'r Method,
        uri: &'r Uri,
        headers: &'r HeaderMap,
        extensions: &'r Extensions,
    ) -> RequestContext<'r> {
        let peer = match &self.find_peer {
            Some(find) => find(extensions),
            None => peer::address(extensions),
        };
        let address = match (peer, &self.proxies) {
            (Some(peer), Some(proxies)) => Some(proxies.client(peer, headers)),
            _ => peer,
        };
        let key = self.key_header.as_ref().and_then(|name| headers.get(name)?.to_str().ok());
        RequestContext::of_http(method.as_str(), peer::path(uri, extensions), address, key)
    }
}

impl<Inner, S, R: Clone> Layer<Inner> for RateLimitLayer<S, R> {
    type Service = RateLimit<Inner, S, R>;

    fn layer(&self, inner: Inner) -> Self::Service {
        RateLimit { inner, layer: Arc::new(self.clone()) }
    }
}

impl<S, R: Clone> Clone for RateLimitLayer<S, R> {
    fn clone(&self) -> Self {
        let Self { policy, respond, options } = self;
        Self { policy: policy.clone(), respond: respond.clone(), options: options.clone() }
    }
}

impl<S, R> fmt::Debug for RateLimitLayer<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitLayer")
            .field("key_header", &self.options.key_header)
            .field("trusted_proxies", &self.options.proxies)
            .finish_non_exhaustive()
    }
}
