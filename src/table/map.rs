//! One shard's map, on papaya. Nodes are papaya's keys, so that each is one flat allocation.

use std::hash::{BuildHasher, Hash, Hasher};
use std::ptr;
use std::sync::Arc;

use papaya::{Compute, Equivalent, Guard as _, HashMap, Operation, ResizeMode};
use seize::Collector;

use super::hashing::{Hashing, Unhashed};
use crate::cell::Node;

/// Keeps every node that was found under it alive.
pub(super) type Guard<'a> = papaya::LocalGuard<'a>;

/// Each handover of retired nodes interrupts every core, so they go in large batches.
const RETIRE_BATCH: usize = 1024;

/// Reclaims the nodes of all the shards of a table, so that one pin covers them.
pub(super) struct Domain(Arc<Collector>);

impl Domain {
    pub(super) fn new() -> Self {
        Self(Arc::new(Collector::new().batch_size(RETIRE_BATCH)))
    }

    #[inline(always)]
    pub(super) fn pin(&self) -> Guard<'_> {
        self.0.enter()
    }
}

/// Has what this thread retired freed as soon as the guards now alive are gone.
pub(super) fn flush(guard: &Guard<'_>) {
    guard.flush();
}

pub(super) struct Map<T, S>(HashMap<Entry<T>, (), Hashing<S>>);

impl<T: Hash + Eq + Send + 'static, S: BuildHasher> Map<T, S> {
    pub(super) fn new(domain: &Domain, hashing: Hashing<S>, capacity: usize) -> Self {
        // A shard is small, so the call that starts a resize can finish it. One left half done would
        // slow every read.
        let builder = HashMap::builder().resize_mode(ResizeMode::Blocking).capacity(capacity);
        Self(builder.hasher(hashing).shared_collector(Arc::clone(&domain.0)).build())
    }

    #[inline(always)]
    pub(super) fn get<'g>(
        &self,
        hash: u64,
        is: impl Fn(&T) -> bool,
        guard: &'g Guard<'_>,
    ) -> Option<&'g Node<T>> {
        let probe = Probe { hash, is: |node: &Node<T>| is(&node.key) };
        self.0.get_key_value(&probe, guard).map(|(entry, ())| &entry.0)
    }

    /// False if the key has a node already.
    #[inline]
    pub(super) fn insert(&self, node: Node<T>, guard: &Guard<'_>) -> bool {
        self.0.try_insert(Entry(node), (), guard).is_ok()
    }

    /// False if `old` is no longer in the map.
    pub(super) fn replace(&self, old: &Node<T>, new: Node<T>, guard: &Guard<'_>) -> bool {
        let swap = |found: Option<(&Entry<T>, &())>| match found {
            Some((entry, ())) if ptr::eq(&entry.0, old) => Operation::Insert(()),
            _ => Operation::Abort(()),
        };
        matches!(self.0.compute(Entry(new), swap, guard), Compute::Updated { .. })
    }

    /// False if `old` is no longer in the map.
    pub(super) fn remove(&self, hash: u64, old: &Node<T>, guard: &Guard<'_>) -> bool {
        let probe = Probe { hash, is: |node: &Node<T>| ptr::eq(node, old) };
        // papaya asks again if the slot changes under it, but compares keys only the first time.
        matches!(self.0.remove_if(&probe, |entry, ()| ptr::eq(&entry.0, old), guard), Ok(Some(_)))
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn nodes<'g>(&self, guard: &'g Guard<'_>) -> impl Iterator<Item = &'g Node<T>>
    where
        T: 'g,
    {
        self.0.keys(guard).map(|entry| &entry.0)
    }

    /// Grows the table to `slots`, a power of two.
    pub(super) fn grow_to(&self, slots: usize, guard: &Guard<'_>) {
        // papaya gives this many slots to between 3/8 and 3/4 as many keys. The middle leaves room for
        // inserts that race with this.
        self.0.reserve((slots / 16 * 9).saturating_sub(self.0.len()), guard);
    }
}

#[repr(transparent)]
struct Entry<T>(Node<T>);

impl<T: Eq> PartialEq for Entry<T> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0.key == other.0.key
    }
}

impl<T: Eq> Eq for Entry<T> {}

impl<T: Hash> Hash for Entry<T> {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        Unhashed(&self.0.key).hash(state);
    }
}

/// A lookup whose hash is known.
struct Probe<F> {
    hash: u64,
    is: F,
}

impl<F> Hash for Probe<F> {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl<T, F: Fn(&Node<T>) -> bool> Equivalent<Entry<T>> for Probe<F> {
    #[inline(always)]
    fn equivalent(&self, entry: &Entry<T>) -> bool {
        (self.is)(&entry.0)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::cell::{Birth, Era, State};
    use crate::key::DefaultHasher;

    thread_local! {
        static HASHES: Cell<u64> = const { Cell::new(0) };
    }

    #[derive(PartialEq, Eq)]
    struct Counted(u64);

    impl Hash for Counted {
        fn hash<H: Hasher>(&self, state: &mut H) {
            HASHES.set(HASHES.get() + 1);
            self.0.hash(state);
        }
    }

    fn node(key: u64) -> Node<Counted> {
        Node::new(Counted(key), State::unused(Era::new("1/s".parse().unwrap()), Birth::new(0)))
    }

    #[test]
    fn a_node_is_replaced_or_removed_only_while_it_is_the_key_s() {
        let (domain, hashing) = (Domain::new(), Hashing(DefaultHasher::default()));
        let (hash, map, guard) = (hashing.of(&7u64), Map::new(&domain, hashing, 0), &domain.pin());
        assert!(map.insert(node(7), guard));
        let old = map.get(hash, |_| true, guard).unwrap();
        assert!(map.replace(old, node(7), guard));
        assert!(!map.replace(old, node(7), guard) && !map.remove(hash, old, guard));
    }

    #[test]
    fn a_map_that_has_grown_moves_no_key_until_it_is_full() {
        let domain = Domain::new();
        let (map, guard) = (Map::new(&domain, Hashing(DefaultHasher::default()), 0), &domain.pin());
        map.grow_to(4_096, guard);
        assert!((0..2_100).all(|key| map.insert(node(key), guard)));
        assert_eq!((HASHES.take(), map.len()), (2_100, 2_100));
    }
}
