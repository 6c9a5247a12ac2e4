//! What calls do when a cell is missing, frozen or outdated, wherever it is kept.

use std::ops::Deref;

use super::{Birth, Call, Node, Ruling, State, Verdict};
use crate::algorithm::Op;
use crate::clock::{LATEST_TIME, Now, Source};
use crate::decision::Decision;

/// The place where one key's node lives.
pub(crate) trait Home {
    type Key;
    /// Keeps a node alive, so that its address is its identity.
    type Handle: Deref<Target = Node<Self::Key>>;

    fn find(&self) -> Option<Self::Handle>;
    /// Notes a miss, which may set off some eviction. The birth for a new node, if there is room.
    fn miss(&self, ruling: Ruling<'_>, now: u64) -> Result<Birth, NoRoom>;
    /// Adds a node. False if the key has got one meanwhile.
    fn create(&self, state: State) -> Result<bool, NoRoom>;
    /// Puts a successor in place of `old`, which is frozen. False if `old` is gone already.
    fn replace(&self, old: &Self::Handle, state: State) -> bool;
    /// Takes away `old`, which is frozen. False if it is gone already.
    fn remove(&self, old: &Self::Handle) -> bool;
    fn new_birth(&self) -> Birth;
}

/// The key has no cell and cannot get one.
pub(crate) struct NoRoom;

/// Carries out `call`, making, thawing or converting the cell as needed.
pub(crate) fn run<H: Home>(
    home: &H,
    call: Call,
    ruling: Ruling<'_>,
    clock: &dyn Source,
) -> Result<Verdict, NoRoom> {
    loop {
        if let Some(node) = &home.find() {
            if let Some(verdict) = node.cell().apply(call, ruling, clock) {
                return Ok(verdict);
            }
            renew(home, node, ruling, Some(clock), |state| state);
        } else if let Op::Refund(_) = call.request.op {
            return Ok(Verdict::without_cell(Decision::UNLIMITED, call.now));
        } else {
            let birth = home.miss(ruling, call.now.nanos)?;
            let era = ruling.current().ok_or(NoRoom)?;
            if call.request.makes_key(&era.rule) {
                home.create(State::unused(era, birth))?;
            } else if home.find().is_none() && !ruling.outdates(&era) {
                // Asked again: the key may have been used before this rule began.
                return Ok(Verdict::without_cell(era.judge_unused(call), call.now));
            }
        }
    }
}

/// Replaces `node` by `edit` of its state under the rule in force. False if another successor won.
pub(crate) fn renew<H: Home>(
    home: &H,
    node: &H::Handle,
    ruling: Ruling<'_>,
    clock: Option<&dyn Source>,
    edit: impl FnOnce(State) -> State,
) -> bool {
    let state = ruling.catch_up(node.cell().freeze(), clock, || home.new_birth());
    home.replace(node, edit(state))
}

/// Forgets the key.
pub(crate) fn reset(home: &impl Home) {
    while let Some(node) = home.find() {
        node.cell().freeze();
        if home.remove(&node) {
            return;
        }
    }
}

/// Denies the key for `span` from `now`, unless it is blocked for longer already.
pub(crate) fn block(
    home: &impl Home,
    ruling: Ruling<'_>,
    now: Now,
    span: u64,
) -> Result<(), NoRoom> {
    let until = now.nanos.saturating_add(span).min(LATEST_TIME);
    let extend = |state: State| State { blocked_until: state.blocked_until.max(until), ..state };
    loop {
        if let Some(node) = home.find() {
            if node.cell().terms().blocked_until >= until
                || renew(home, &node, ruling, None, extend)
            {
                return Ok(());
            }
        } else {
            let birth = home.miss(ruling, now.nanos)?;
            if home.create(extend(State::unused(ruling.current().ok_or(NoRoom)?, birth)))? {
                return Ok(());
            }
        }
    }
}
