//! Stands in for `map.rs` under loom, which cannot see into papaya.
//!
//! It gives what the table relies on papaya for and no more: each key has one slot, which is
//! changed by a CAS on the node's identity. Nodes are freed with the map, so pins do nothing.

use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::sync::{Mutex, OnceLock, atomic};
use std::{array, ptr};

use super::hashing::Hashing;
use crate::cell::Node;
use crate::sync::{Latest, Ordering};

/// The most that a model may use, of distinct keys and of nodes.
const KEYS: usize = 3;
const NODES: usize = 24;
const EMPTY: usize = usize::MAX;

pub(super) struct Guard<'a>(PhantomData<&'a Domain>);

pub(super) struct Domain;

impl Domain {
    pub(super) fn new() -> Self {
        Self
    }

    pub(super) fn pin(&self) -> Guard<'_> {
        Guard(PhantomData)
    }
}

pub(super) fn flush(_guard: &Guard<'_>) {}

/// Only `slots` is visible to loom; the rest is bookkeeping that orders nothing.
pub(super) struct Map<T, S> {
    /// Each is `EMPTY` or an index into `nodes`.
    slots: [Latest<usize>; KEYS],
    /// The hash of each slot's key, in order of first use.
    owners: Mutex<Vec<u64>>,
    nodes: Box<[OnceLock<Node<T>>]>,
    nodes_made: atomic::AtomicUsize,
    hashing: Hashing<S>,
}

impl<T: Hash + Eq + Send + 'static, S: BuildHasher> Map<T, S> {
    pub(super) fn new(_domain: &Domain, hashing: Hashing<S>, _capacity: usize) -> Self {
        Self {
            slots: array::from_fn(|_| Latest::new(EMPTY)),
            owners: Mutex::default(),
            nodes: (0..NODES).map(|_| OnceLock::new()).collect(),
            nodes_made: atomic::AtomicUsize::new(0),
            hashing,
        }
    }

    pub(super) fn get<'g>(
        &'g self,
        hash: u64,
        is: impl Fn(&T) -> bool,
        _guard: &'g Guard<'_>,
    ) -> Option<&'g Node<T>> {
        self.node_in(self.slot(hash)).filter(|node| is(&node.key))
    }

    pub(super) fn insert(&self, node: Node<T>, _guard: &Guard<'_>) -> bool {
        self.swap(self.hashing.of(&node.key), EMPTY, self.keep(node))
    }

    pub(super) fn replace(&self, old: &Node<T>, new: Node<T>, _guard: &Guard<'_>) -> bool {
        self.swap(self.hashing.of(&new.key), self.index_of(old), self.keep(new))
    }

    pub(super) fn remove(&self, hash: u64, old: &Node<T>, _guard: &Guard<'_>) -> bool {
        self.swap(hash, self.index_of(old), EMPTY)
    }

    pub(super) fn len(&self) -> usize {
        KEYS
    }

    pub(super) fn nodes<'g>(&'g self, _guard: &'g Guard<'_>) -> impl Iterator<Item = &'g Node<T>> {
        self.slots.iter().filter_map(|slot| self.node_in(slot))
    }

    pub(super) fn grow_to(&self, _total: usize, _guard: &Guard<'_>) {}

    fn slot(&self, hash: u64) -> &Latest<usize> {
        let mut owners = self.owners.lock().unwrap();
        let position = owners.iter().position(|owner| *owner == hash).unwrap_or_else(|| {
            owners.push(hash);
            owners.len() - 1
        });
        &self.slots[position]
    }

    fn node_in(&self, slot: &Latest<usize>) -> Option<&Node<T>> {
        self.nodes.get(slot.get())?.get()
    }

    fn swap(&self, hash: u64, old: usize, new: usize) -> bool {
        self.slot(hash).compare_and_swap(old, new) == old
    }

    fn keep(&self, node: Node<T>) -> usize {
        let index = self.nodes_made.fetch_add(1, Ordering::Relaxed);
        self.nodes[index].get_or_init(|| node);
        index
    }

    fn index_of(&self, node: &Node<T>) -> usize {
        let is_it = |kept: &OnceLock<_>| kept.get().is_some_and(|kept| ptr::eq(kept, node));
        self.nodes.iter().position(is_it).expect("the node came from this map")
    }
}
