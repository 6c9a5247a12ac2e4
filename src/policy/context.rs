use std::borrow::Cow;
use std::net::IpAddr;

/// What a [`Policy`](super::Policy) knows about a request. Every part is optional.
///
/// ```
/// use keypace::policy::RequestContext;
///
/// let request = RequestContext::new().with_key("alice").with_tier("paid").with_endpoint("/search");
/// assert_eq!(request.key(), Some("alice"));
/// ```
#[must_use]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RequestContext<'a> {
    key: Option<Cow<'a, str>>,
    tier: Option<&'a str>,
    endpoint: Option<&'a str>,
    method: Option<&'a str>,
    address: Option<IpAddr>,
    cost: Option<u64>,
}

impl<'a> RequestContext<'a> {
    /// A request about which nothing is known.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Who is asking: a user, a tenant, an API key. Empty text is no key.
    ///
    /// Authenticate it first. A client that can make keys up gets a new allowance with each.
    #[inline]
    pub fn with_key(mut self, key: impl Into<Cow<'a, str>>) -> Self {
        self.key = unless_empty(key.into());
        self
    }

    /// The key's tier.
    #[inline]
    pub fn with_tier(mut self, tier: &'a str) -> Self {
        self.tier = Some(tier);
        self
    }

    /// The path, as the client spelled it.
    #[inline]
    pub fn with_endpoint(mut self, endpoint: &'a str) -> Self {
        self.endpoint = Some(endpoint);
        self
    }

    /// The HTTP method.
    #[inline]
    pub fn with_method(mut self, method: &'a str) -> Self {
        self.method = Some(method);
        self
    }

    /// The client's address.
    #[inline]
    pub fn with_address(mut self, address: IpAddr) -> Self {
        self.address = Some(address);
        self
    }

    /// The units that the request costs. Without this it costs what its route says, or else 1.
    #[inline]
    pub fn with_cost(mut self, cost: u64) -> Self {
        self.cost = Some(cost);
        self
    }

    /// The [key](Self::with_key).
    #[inline]
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// The [tier](Self::with_tier).
    #[inline]
    pub fn tier(&self) -> Option<&'a str> {
        self.tier
    }

    /// The [path](Self::with_endpoint).
    #[inline]
    pub fn endpoint(&self) -> Option<&'a str> {
        self.endpoint
    }

    /// The [method](Self::with_method).
    #[inline]
    pub fn method(&self) -> Option<&'a str> {
        self.method
    }

    /// The [address](Self::with_address), as it was given.
    #[inline]
    pub fn address(&self) -> Option<IpAddr> {
        self.address
    }

    /// The [cost](Self::with_cost), if one was given.
    #[inline]
    pub fn cost(&self) -> Option<u64> {
        self.cost
    }

    /// In one step, which spares the copies that a chain of `with_` calls makes.
    #[cfg(feature = "tower")]
    #[inline(always)]
    pub(crate) fn of_http(
        method: &'a str,
        endpoint: &'a str,
        address: Option<IpAddr>,
        key: Option<&'a str>,
    ) -> Self {
        let key = key.map(Cow::Borrowed).and_then(unless_empty);
        Self {
            key,
            tier: None,
            endpoint: Some(endpoint),
            method: Some(method),
            address,
            cost: None,
        }
    }

    /// The parts that keys and costs are made from, free of the request.
    pub(super) fn detached(&self) -> RequestContext<'static> {
        let key = self.key().map(|key| Cow::Owned(key.to_owned()));
        RequestContext { key, address: self.address, cost: self.cost, ..Default::default() }
    }
}

#[inline(always)]
fn unless_empty(key: Cow<'_, str>) -> Option<Cow<'_, str>> {
    Some(key).filter(|key| !key.is_empty())
}
