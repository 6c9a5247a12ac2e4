//! How to reach a server: its address, credentials and certificates.

use redis::io::tcp::TcpSettings;
use redis::{
    Client, ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo, RedisConnectionInfo,
    RedisError, ServerErrorKind, TlsCertificates,
};

use crate::store::StoreError;

/// A host and a port.
pub(super) type Address = (String, u16);

/// The settings of a server, which also serve for those that it points to.
#[derive(Clone)]
pub(in crate::redis) struct Dial(ConnectionInfo);

impl Dial {
    pub(in crate::redis) fn new(url: &str, tls: &TlsCertificates) -> Result<Self, StoreError> {
        // The URL may hold a password, so messages leave it out.
        let info = url.trim().into_connection_info().map_err(|cause| {
            StoreError::misconfigured(format!(
                "cannot read the Redis URL ({cause}); write redis://[user:password@]host[:port][/db], or rediss:// for TLS, and percent-encode the password"
            ))
        })?;
        let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        if matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
            // rustls panics if it was built with several providers and none is chosen. This fails,
            // and changes nothing, if the program has chosen one.
            #[allow(deprecated, reason = "the other provider needs a heavier C toolchain")]
            let _ = rustls::crypto::ring::default_provider().install_default();
        }
        if tls.root_cert.is_none() && tls.client_tls.is_none() {
            return Ok(Self(info));
        }
        let client =
            Client::build_with_tls(info, tls.clone()).map_err(StoreError::misconfigured)?;
        Ok(Self(client.get_connection_info().clone()))
    }

    fn edit(&self, edit: impl FnOnce(RedisConnectionInfo) -> RedisConnectionInfo) -> Self {
        Self(self.0.clone().set_redis_settings(edit(self.0.redis_settings().clone())))
    }

    pub(in crate::redis) fn logging_in_as(&self, user: &str, password: &str) -> Self {
        self.edit(|settings| settings.set_username(user).set_password(password))
    }

    /// A sentinel has no databases.
    pub(in crate::redis) fn for_sentinel(&self) -> Self {
        self.edit(|settings| settings.set_db(0))
    }

    /// These settings for another server. An empty host is this one's.
    pub(super) fn at(&self, (to_host, to_port): &Address) -> Self {
        let mut address = self.0.addr().clone();
        match &mut address {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                *port = *to_port;
                if !to_host.is_empty() {
                    host.clone_from(to_host);
                }
            }
            _ => address = ConnectionAddr::Tcp(to_host.clone(), *to_port),
        }
        Self(self.0.clone().set_addr(address))
    }

    pub(super) fn address(&self) -> &ConnectionAddr {
        self.0.addr()
    }

    pub(super) fn client(&self) -> Result<Client, RedisError> {
        Client::open(self.0.clone())
    }

    /// Names the server, and sorts out the errors that waiting will not mend.
    pub(super) fn blame(&self, error: &RedisError) -> StoreError {
        let message = format!("Redis at {}: {error}", self.address());
        if error.kind() == ErrorKind::AuthenticationFailed
            || matches!(error.code(), Some("NOAUTH" | "WRONGPASS"))
        {
            return StoreError::misconfigured(format!("{message}; check the user and password"));
        }
        let wrong_setting = matches!(
            error.kind(),
            ErrorKind::InvalidClientConfig
                | ErrorKind::Server(ServerErrorKind::NoPerm | ServerErrorKind::CrossSlot)
        );
        // The client hands these on as text only.
        let texts =
            ["invalid peer certificate", "received fatal alert", "refused to switch database"];
        if wrong_setting || texts.iter().any(|text| message.contains(text)) {
            StoreError::misconfigured(message)
        } else {
            StoreError::unavailable(message)
        }
    }
}
