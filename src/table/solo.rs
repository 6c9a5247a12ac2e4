//! The home of a limiter that has no keys.

use std::ops::Deref;
use std::ptr;
use std::sync::Arc;

use crate::algorithm::Request;
use crate::cell::{self, Birth, Call, Era, Home, NoRoom, Node, Ruling, State, Verdict};
use crate::clock::{Now, Source};
use crate::rule::Rule;
use crate::sync::{ArcSwapOption, AtomicU32, Ordering};

/// The first node lives as long as the limiter, so calls on it need no pin. Its successors, after a
/// reset, a block or a new rule, are counted references.
#[repr(C, align(64))]
pub(crate) struct Solo {
    first: Node<()>,
    later: ArcSwapOption<Node<()>>,
    births: AtomicU32,
}

pub(crate) enum Handle<'a> {
    First(&'a Node<()>),
    Later(Arc<Node<()>>),
}

impl Deref for Handle<'_> {
    type Target = Node<()>;

    fn deref(&self) -> &Node<()> {
        match self {
            Self::First(node) => node,
            Self::Later(node) => node,
        }
    }
}

impl Solo {
    pub(crate) fn new(rule: Rule) -> Self {
        let first = Node::new((), State::unused(Era::new(rule), Birth::new(0)));
        Self { first, later: ArcSwapOption::empty(), births: AtomicU32::new(1) }
    }

    #[inline(always)]
    pub(crate) fn try_once(
        &self,
        request: Request,
        now: Option<Now>,
        clock: &impl Source,
    ) -> Option<Verdict> {
        self.first.cell().try_once(request, now, Ruling::Own, clock)
    }

    pub(crate) fn run(&self, call: Call, clock: &impl Source) -> Result<Verdict, NoRoom> {
        // Borrowing the successor spares its count, which all cores would write.
        if call.birth.is_none()
            && let Some(node) = self.later.load().as_ref()
            && let Some(verdict) =
                node.cell().try_once(call.request, Some(call.now), Ruling::Own, clock)
        {
            return Ok(verdict);
        }
        cell::run(&self, call, Ruling::Own, clock)
    }

    pub(crate) fn rule(&self) -> Rule {
        self.node().cell().era().rule
    }

    /// Converts at once: a chain of eras would be kept alive for ever by the first node.
    pub(crate) fn set_rule(&self, rule: Rule, clock: &dyn Source) {
        let era = Era::new(rule);
        loop {
            let node = self.node();
            if node.cell().era().rule == rule
                || cell::renew(&self, &node, Ruling::Given(&era), Some(clock), |state| state)
            {
                return;
            }
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>() + self.node().cell().heap_bytes()
    }

    fn node(&self) -> Handle<'_> {
        self.later.load_full().map_or(Handle::First(&self.first), Handle::Later)
    }
}

impl<'a> Home for &'a Solo {
    type Key = ();
    type Handle = Handle<'a>;

    fn find(&self) -> Option<Self::Handle> {
        Some(self.node())
    }

    fn miss(&self, _ruling: Ruling<'_>, _now: u64) -> Result<Birth, NoRoom> {
        Err(NoRoom)
    }

    fn create(&self, _state: State) -> Result<bool, NoRoom> {
        Err(NoRoom)
    }

    fn replace(&self, old: &Self::Handle, state: State) -> bool {
        let old = match old {
            Handle::First(_) => None,
            Handle::Later(node) => Some(Arc::clone(node)),
        };
        let found = self.later.compare_and_swap(&old, Some(Arc::new(Node::new((), state))));
        let address = |node: &Option<Arc<Node<()>>>| node.as_ref().map_or(ptr::null(), Arc::as_ptr);
        address(&found) == address(&old)
    }

    fn remove(&self, old: &Self::Handle) -> bool {
        self.replace(old, State::unused(old.cell().freeze().era, self.new_birth()))
    }

    fn new_birth(&self) -> Birth {
        Birth::new(self.births.fetch_add(1, Ordering::Relaxed))
    }
}
