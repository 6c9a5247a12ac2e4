//! `block_for` loses no use, and no call slips past it.

use loom_tests::Step::*;
use loom_tests::{Model, PERIOD};

#[test]
fn against_allow() {
    Model::limit(2).given(&[Allow(1)]).race(&[&[BlockFor(2)], &[Allow(1)]]);
}

#[test]
fn against_the_first_call_on_a_key() {
    Model::limit(2).race(&[&[BlockFor(2)], &[Allow(1)]]);
}

#[test]
fn against_a_longer_block() {
    Model::limit(2).given(&[Allow(1)]).race(&[&[BlockFor(2)], &[BlockFor(6)]]);
}

#[test]
fn against_reset() {
    Model::limit(2).race(&[&[BlockFor(2)], &[Peek(1), Reset]]);
}

#[test]
fn against_eviction() {
    Model::limit(2).given(&[Allow(1), Tick(3 * PERIOD)]).race(&[&[BlockFor(2)], &[Evict]]);
}
