//! Getting a call to the right server, once.
//!
//! The `redis` crate's cluster client sends a call again when its reply is lost, which would take a
//! cost twice. So routing is done here, over plain connections, and a call is repeated only after an
//! error that says it did not run.

mod dial;
mod node;
mod survey;

use std::sync::Arc;
use std::time::Duration;

use redis::cluster_routing::Slot;
use redis::{Cmd, ErrorKind, RedisError, ServerErrorKind, Value};
use tokio::time::{Instant, sleep};

pub(super) use self::dial::Dial;
use self::node::{Failure, Node};
use self::survey::{Routes, Survey};
use super::keys::RedisKey;
use super::script;
use super::task::Task;
use crate::store::StoreError;

/// The pause before asking again for keys that are on their way to another node.
const MIGRATION_PAUSE: Duration = Duration::from_millis(2);

/// Where to start looking.
pub(super) struct Topology {
    /// A lone server, nodes of a cluster, or sentinels. There is at least one.
    pub(super) seeds: Vec<Dial>,
    /// If the seeds are sentinels: their name for the primary, and its settings.
    pub(super) primary: Option<(String, Dial)>,
}

pub(super) struct Servers {
    survey: Arc<Survey>,
    _surveyor: Task,
}

impl Servers {
    /// Makes a first attempt to reach every server, and goes on trying in the background.
    pub(super) async fn open(topology: Topology, timeout: Duration) -> (Self, Vec<StoreError>) {
        let survey = Arc::new(Survey::new(topology, timeout));
        survey.run(0).await;
        let (routes, mut errors) = (survey.routes.load_full(), Vec::new());
        if let Routes::Unknown(error) = &*routes {
            errors.push(error.clone());
        }
        for node in routes.nodes() {
            errors.extend(node.settled().await.err());
        }
        (Self { _surveyor: Task::spawn(Arc::clone(&survey).keep_up()), survey }, errors)
    }

    /// Equal for keys that one call can touch.
    pub(super) fn slot(&self, key: &RedisKey) -> Option<Slot> {
        (!matches!(**self.survey.routes.load(), Routes::One(_)))
            .then(|| Slot::for_key(key.as_str()))
    }

    fn owner(&self, key: &RedisKey) -> Result<Arc<Node>, StoreError> {
        match &**self.survey.routes.load() {
            Routes::Unknown(error) => Err(error.clone()),
            Routes::One(node) => Ok(Arc::clone(node)),
            Routes::Cluster { owners, .. } => {
                owners.get(&Slot::for_key(key.as_str())).cloned().ok_or_else(|| {
                    StoreError::unavailable("no node of the Redis cluster serves the key's slot")
                })
            }
        }
    }

    /// Runs the script where `key` lives.
    pub(super) async fn call(
        &self,
        key: &RedisKey,
        command: &Cmd,
        deadline: Instant,
    ) -> Result<Value, StoreError> {
        let reply = self.follow(key, command, deadline).await;
        reply.inspect_err(|_| self.survey.doubt.notify_one())
    }

    async fn follow(
        &self,
        key: &RedisKey,
        command: &Cmd,
        deadline: Instant,
    ) -> Result<Value, StoreError> {
        let (mut node, mut asking) = (self.owner(key)?, false);
        loop {
            let refusal = match node.call(command, asking, deadline).await {
                Ok(reply) => return Ok(reply),
                Err(Failure::Refused(refusal)) => refusal,
                Err(Failure::Lost(error)) => return Err(error),
            };
            match (refusal.kind(), redirect(&refusal)) {
                (kind, Some(address)) => {
                    asking = kind == ErrorKind::Server(ServerErrorKind::Ask);
                    node = self.survey.redirect(&node, &address);
                    if !asking {
                        self.survey.doubt.notify_one();
                    }
                }
                (ErrorKind::Server(ServerErrorKind::NoScript), _) => {
                    let loaded = node.call(&script::load(), false, deadline).await;
                    loaded.map_err(|failure| node.explain(failure))?;
                }
                (ErrorKind::Server(ServerErrorKind::TryAgain), _)
                    if Instant::now() + MIGRATION_PAUSE < deadline =>
                {
                    sleep(MIGRATION_PAUSE).await;
                    (node, asking) = (self.owner(key)?, false);
                }
                _ => return Err(node.dial().blame(&refusal)),
            }
        }
    }
}

fn redirect(refusal: &RedisError) -> Option<dial::Address> {
    let (host, port) = refusal.redirect_node()?.0.rsplit_once(':')?;
    Some((host.into(), port.parse().ok()?))
}
