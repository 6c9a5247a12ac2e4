//! A thread that stops after freezing a cell holds nobody up.
//!
//! With one preemption, loom stops the first thread at each point where the second could tell, and
//! does not resume it until the second has finished. Nothing in keypace yields, so a call that waited
//! would spin until loom failed the model. `scripts/loom-faults` shows that it does.

use loom_tests::Step::{self, *};
use loom_tests::{Model, PERIOD};

const OTHERS: &[Step] = &[Allow(1), BlockFor(2), Reset];

fn stopping() -> Model {
    Model::limit(3).preemptions(1)
}

#[test]
fn a_stopped_reset() {
    stopping().given(&[Allow(1)]).race(&[&[Reset], OTHERS]);
}

#[test]
fn a_stopped_eviction() {
    stopping().given(&[Allow(1), Tick(3 * PERIOD)]).race(&[&[Evict], OTHERS]);
}

#[test]
fn a_stopped_block() {
    stopping().given(&[Allow(1)]).race(&[&[BlockFor(6)], OTHERS]);
}

#[test]
fn a_stopped_conversion_to_a_new_rule() {
    stopping().given(&[Allow(1), SetLimit(4)]).race(&[&[Allow(1)], OTHERS]);
}

/// On a log, this freezes the ring.
#[test]
fn a_stopped_refund() {
    stopping().given(&[Reserve(1)]).race(&[&[Refund], OTHERS]);
}

#[test]
fn a_stopped_keyless_rule_change() {
    stopping().keyless().given(&[Allow(1)]).race(&[&[SetLimit(4)], OTHERS]);
}
