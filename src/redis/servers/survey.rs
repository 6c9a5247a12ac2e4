//! Finding out which server holds which keys.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use redis::cluster_routing::Slot;
use redis::{Cmd, ErrorKind, ParsingError, ServerErrorKind, Value, from_redis_value};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::dial::Address;
use super::node::{CONNECT_TIMEOUT, Failure, Node, Role};
use super::{Dial, Topology};
use crate::store::StoreError;

/// The least time between surveys.
const PAUSE: Duration = Duration::from_millis(200);
/// A primary that the sentinels have replaced may go on answering, so they are asked this often.
const SENTINEL_POLL: Duration = Duration::from_secs(1);

pub(super) enum Routes {
    Unknown(StoreError),
    One(Arc<Node>),
    Cluster { owners: HashMap<Slot, Arc<Node>>, nodes: Vec<Arc<Node>> },
}

impl Routes {
    pub(super) fn nodes(&self) -> &[Arc<Node>] {
        match self {
            Self::Unknown(_) => &[],
            Self::One(node) => std::slice::from_ref(node),
            Self::Cluster { nodes, .. } => nodes,
        }
    }
}

pub(super) struct Survey {
    pub(super) routes: ArcSwap<Routes>,
    /// Raised when a call suggests that the routes are out of date.
    pub(super) doubt: Notify,
    seeds: Vec<Arc<Node>>,
    /// The name by which sentinels know the primary, and how to reach it.
    primary: Option<(String, Dial)>,
    /// Data nodes, so that each has one connection.
    known: Mutex<Vec<Weak<Node>>>,
    /// Nodes that redirects have named. One that is importing its first slot is in no route yet.
    redirected: Mutex<Vec<Arc<Node>>>,
    timeout: Duration,
}

impl Survey {
    pub(super) fn new(topology: Topology, timeout: Duration) -> Self {
        let Topology { seeds, primary } = topology;
        let role = if primary.is_some() { Role::Sentinel } else { Role::Data };
        let seeds: Vec<_> = seeds.into_iter().map(|dial| Node::open(dial, role, timeout)).collect();
        let known = seeds.iter().filter(|_| role == Role::Data).map(Arc::downgrade).collect();
        Self {
            routes: ArcSwap::from_pointee(Routes::Unknown(StoreError::unavailable(
                "not connected",
            ))),
            doubt: Notify::new(),
            seeds,
            primary,
            known: Mutex::new(known),
            redirected: Mutex::default(),
            timeout,
        }
    }

    fn node(&self, dial: Dial) -> Arc<Node> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        known.retain(|node| node.strong_count() > 0);
        let same = |node: &Arc<Node>| node.dial().address() == dial.address();
        known.iter().filter_map(Weak::upgrade).find(same).unwrap_or_else(|| {
            let node = Node::open(dial, Role::Data, self.timeout);
            known.push(Arc::downgrade(&node));
            node
        })
    }

    /// The node that `from` has sent a call on to.
    pub(super) fn redirect(&self, from: &Node, to: &Address) -> Arc<Node> {
        let node = self.node(from.dial().at(to));
        let mut redirected = self.redirected.lock().unwrap_or_else(PoisonError::into_inner);
        if !redirected.iter().any(|other| Arc::ptr_eq(other, &node)) {
            redirected.push(Arc::clone(&node));
        }
        node
    }

    pub(super) async fn keep_up(self: Arc<Self>) {
        for round in 1.. {
            sleep(PAUSE).await;
            if self.primary.is_some() {
                let _ = timeout(SENTINEL_POLL, self.doubt.notified()).await;
            } else if !self.routes.load().nodes().is_empty() {
                self.doubt.notified().await;
            }
            self.run(round).await;
        }
    }

    /// Asks until one server answers, starting from another one each `round` in case some are cut
    /// off from the rest. Without an answer the routes stand.
    pub(super) async fn run(&self, round: usize) {
        let mut witnesses = self.seeds.clone();
        if self.primary.is_none() {
            witnesses.extend_from_slice(self.routes.load().nodes());
        }
        let mut errors = Vec::new();
        for witness in witnesses.iter().cycle().skip(round % witnesses.len()).take(witnesses.len())
        {
            match self.ask(witness).await {
                Ok(routes) => return self.adopt(routes),
                Err(error) => errors.push(error),
            }
        }
        let telling =
            errors.into_iter().max_by_key(|error| matches!(error, StoreError::Misconfigured(_)));
        if let Some(error) = telling.filter(|_| self.routes.load().nodes().is_empty()) {
            self.routes.store(Arc::new(Routes::Unknown(error)));
        }
    }

    fn adopt(&self, routes: Routes) {
        self.routes.store(Arc::new(routes));
        self.redirected
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .retain(|node| !node.is_down());
    }

    async fn ask(&self, witness: &Arc<Node>) -> Result<Routes, StoreError> {
        witness.settled().await?;
        let garbled = |error: ParsingError| witness.dial().blame(&error.into());
        if let Some((name, dial)) = &self.primary {
            let reply =
                query(witness, redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name))
                    .await;
            let address = match reply {
                Err(failure) if is_unsupported(&failure) => None,
                reply => from_redis_value(reply.map_err(|failure| witness.explain(failure))?)
                    .map_err(garbled)?,
            };
            let address = address.ok_or_else(|| {
                let at = witness.dial().address();
                StoreError::misconfigured(format!(
                    "no sentinel at {at} watches a primary named {name:?}"
                ))
            })?;
            return Ok(Routes::One(self.node(dial.at(&address))));
        }
        match query(witness, redis::cmd("CLUSTER").arg("SLOTS")).await {
            Ok(reply) => self.cluster(witness, reply).map_err(garbled),
            Err(failure) if !is_unsupported(&failure) => Err(witness.explain(failure)),
            Err(_) if self.seeds.len() == 1 => Ok(Routes::One(Arc::clone(witness))),
            Err(_) => Err(StoreError::misconfigured(format!(
                "several URLs were given, but {} is not in a cluster; for sentinels, name the primary",
                witness.dial().address()
            ))),
        }
    }

    fn cluster(&self, witness: &Node, reply: Value) -> Result<Routes, ParsingError> {
        let (mut owners, mut nodes) = (HashMap::new(), Vec::new());
        for range in from_redis_value::<Vec<Vec<Value>>>(reply)? {
            let (first, last, owner): (u16, u16, Vec<Value>) = leading(range, 3)?;
            let (host, port): (Option<String>, u16) = leading(owner, 2)?;
            let node = self.node(witness.dial().at(&(host.unwrap_or_default(), port)));
            owners
                .extend((first..=last).filter_map(Slot::new).map(|slot| (slot, Arc::clone(&node))));
            if !nodes.iter().any(|other| Arc::ptr_eq(other, &node)) {
                nodes.push(node);
            }
        }
        Ok(Routes::Cluster { owners, nodes })
    }
}

async fn query(node: &Node, command: &Cmd) -> Result<Value, Failure> {
    node.call(command, false, Instant::now() + CONNECT_TIMEOUT).await
}

/// Whether the server is not of the kind that takes the command, or keeps it from this user.
fn is_unsupported(failure: &Failure) -> bool {
    use ServerErrorKind::{NoPerm, ResponseError};
    matches!(failure, Failure::Refused(error) if matches!(error.kind(), ErrorKind::Server(ResponseError | NoPerm)))
}

/// The first `count` of `values`, as a tuple.
fn leading<T: redis::FromRedisValue>(
    mut values: Vec<Value>,
    count: usize,
) -> Result<T, ParsingError> {
    values.truncate(count);
    from_redis_value(Value::Array(values))
}
