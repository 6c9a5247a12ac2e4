use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use redis::{ClientTlsConfig, TlsCertificates};

use super::RedisStore;
use super::clock::LocalClock;
use super::keys::Keys;
use super::remote::Remote;
use super::servers::{Dial, Topology};
use crate::clock::{FakeClock, SystemClock};
use crate::store::StoreError;

const LONGEST_TIMEOUT: Duration = Duration::from_secs(3_600);

/// Sets up a [`RedisStore`].
///
/// ```no_run
/// # async fn run() -> Result<(), keypace::store::StoreError> {
/// let store = keypace::redis::RedisStore::builder("redis://sentinel-1:26379", 50)
///     .seed("redis://sentinel-2:26379")
///     .seed("redis://sentinel-3:26379")
///     .sentinel("limits")
///     .credentials("default", "the primary's password")
///     .connect()
///     .await?;
/// # Ok(())
/// # }
/// ```
#[must_use = "a builder does nothing until `connect` is called"]
#[derive(Clone)]
pub struct RedisBuilder {
    urls: Vec<String>,
    fleet_size: u32,
    primary: Option<String>,
    credentials: Option<(String, String)>,
    tls: TlsCertificates,
    timeout: Duration,
    denial_lifetime: Duration,
    prefix: String,
    secret: Vec<u8>,
    clock: Option<FakeClock>,
}

impl RedisBuilder {
    pub(super) fn new(url: &str, fleet_size: u32) -> Self {
        Self {
            urls: vec![url.into()],
            fleet_size,
            primary: None,
            credentials: None,
            tls: TlsCertificates { client_tls: None, root_cert: None },
            timeout: Duration::from_millis(50),
            denial_lifetime: Duration::from_millis(250),
            prefix: "keypace".into(),
            secret: Vec::new(),
            clock: None,
        }
    }

    /// Adds another node of the cluster, or another sentinel, to start from.
    pub fn seed(mut self, url: &str) -> Self {
        self.urls.push(url.into());
        self
    }

    /// Takes the URLs as those of sentinels, which know the primary as `name`. The primary is
    /// reached with the first URL's scheme, credentials and database.
    pub fn sentinel(self, name: &str) -> Self {
        Self { primary: Some(name.into()), ..self }
    }

    /// Logs in to the servers that hold the keys as `user`, whatever the URLs say. Sentinels keep
    /// the credentials in their URLs. A server with only a password has the user `default`.
    pub fn credentials(self, user: &str, password: &str) -> Self {
        Self { credentials: Some((user.into(), password.into())), ..self }
    }

    /// Trusts these PEM certificates for `rediss://`, in place of the system's.
    pub fn root_certificates(mut self, pem: &[u8]) -> Self {
        self.tls.root_cert = Some(pem.into());
        self
    }

    /// Shows this PEM certificate chain, with its PEM key, to servers that ask for one.
    pub fn client_certificate(mut self, chain: &[u8], key: &[u8]) -> Self {
        self.tls.client_tls =
            Some(ClientTlsConfig { client_cert: chain.into(), client_key: key.into() });
        self
    }

    /// The longest that a call waits for Redis before the rules' [`Outage`](crate::store::Outage)
    /// settings decide. The default is 50 ms, and the bound an hour.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The longest that a denial is repeated without asking Redis, and so the longest before this
    /// server notices another's refund or reset. The default is 250 ms; zero turns it off.
    pub fn remember_denials(self, longest: Duration) -> Self {
        Self { denial_lifetime: longest, ..self }
    }

    /// Starts every Redis key, so that several services can share a server. The default is
    /// `keypace`. It can have up to 64 bytes, and no braces.
    pub fn prefix(self, prefix: &str) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Mixes `secret` into the digests in Redis keys, so that nobody can work out a key's cluster
    /// slot or test guesses against a dump. Every server of the fleet needs the same one.
    pub fn key_secret(self, secret: &[u8]) -> Self {
        Self { secret: secret.into(), ..self }
    }

    /// For tests: decides at this clock's time, to the microsecond, in place of the Redis server's.
    /// Keys then last an hour longer, as the clock may stand still.
    pub fn clock(self, clock: FakeClock) -> Self {
        Self { clock: Some(clock), ..self }
    }

    /// Makes the store, after a first attempt to reach Redis. If Redis is down, the store starts in
    /// an outage and goes on trying.
    ///
    /// # Errors
    /// [`StoreError::Misconfigured`] if a setting is out of range, a URL or a certificate cannot be
    /// read, or a server refuses the credentials.
    ///
    /// # Panics
    /// Outside a tokio runtime that has I/O and time enabled. The store's tasks run on it.
    pub async fn connect(self) -> Result<RedisStore, StoreError> {
        if self.fleet_size == 0 {
            return Err(StoreError::misconfigured(
                "the fleet size is 0; give the number of servers that share the limits",
            ));
        }
        if self.timeout.is_zero() || self.timeout > LONGEST_TIMEOUT {
            let timeout = self.timeout;
            return Err(StoreError::misconfigured(format!(
                "the timeout is {timeout:?}; it must be above zero and at most an hour"
            )));
        }
        let (keys, topology) = (Keys::new(&self.prefix, &self.secret)?, self.topology()?);
        let clock =
            self.clock.map_or_else(|| LocalClock::System(SystemClock::new()), LocalClock::Fake);
        let remote = Remote::open(topology, clock, self.timeout, self.fleet_size).await?;
        Ok(RedisStore::new(Arc::new(remote), keys, self.denial_lifetime))
    }

    fn topology(&self) -> Result<Topology, StoreError> {
        let dials = self.urls.iter().map(|url| Dial::new(url, &self.tls));
        let dials = dials.collect::<Result<Vec<_>, _>>()?;
        let for_data = |dial: &Dial| match &self.credentials {
            Some((user, password)) => dial.logging_in_as(user, password),
            None => dial.clone(),
        };
        Ok(match self.primary.clone().zip(dials.first().map(for_data)) {
            None => Topology { seeds: dials.iter().map(for_data).collect(), primary: None },
            primary => Topology { seeds: dials.iter().map(Dial::for_sentinel).collect(), primary },
        })
    }
}

/// Leaves out the URLs, which may hold passwords.
impl fmt::Debug for RedisBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisBuilder")
            .field("fleet_size", &self.fleet_size)
            .field("timeout", &self.timeout)
            .field("prefix", &self.prefix)
            .finish_non_exhaustive()
    }
}
