//! The limiter with no keys, which keeps its one cell without a map.

use loom_tests::Step::*;
use loom_tests::{Model, PERIOD};

#[test]
fn the_last_token_goes_to_one_caller() {
    Model::limit(1).keyless().race(&[&[Allow(1)], &[Allow(1)]]);
}

#[test]
fn a_refill_or_a_window_turn_in_mid_call() {
    Model::limit(2).keyless().given(&[Allow(1)]).race(&[&[Allow(1)], &[Tick(PERIOD), Allow(1)]]);
}

#[test]
fn reset_against_allow() {
    Model::limit(2).keyless().given(&[Allow(1)]).race(&[&[Reset], &[Allow(1), Allow(1)]]);
}

#[test]
fn a_later_reset_against_a_refund() {
    Model::limit(2).keyless().given(&[Reset, Reserve(1)]).race(&[&[Reset, Allow(1)], &[Refund]]);
}

#[test]
fn a_new_limit_against_allow() {
    Model::limit(2).keyless().given(&[Allow(1)]).race(&[&[SetLimit(3)], &[Allow(1), Allow(1)]]);
}

#[test]
fn a_new_algorithm_against_allow() {
    Model::limit(2).keyless().given(&[Allow(1)]).race(&[&[SwitchAlgorithm], &[Allow(1)]]);
}

#[test]
fn a_new_rule_against_reset() {
    Model::limit(2).keyless().given(&[Allow(1)]).race(&[&[SetLimit(3)], &[Reset]]);
}

#[test]
fn a_block_against_allow() {
    Model::limit(2).keyless().given(&[Allow(1)]).race(&[&[BlockFor(2)], &[Allow(1)]]);
}

#[test]
fn a_stalled_change_backdates_no_use() {
    Model::limit(2)
        .keyless()
        .given(&[Allow(1)])
        .race(&[&[SwitchAlgorithm], &[Tick(PERIOD / 2), Allow(1)]]);
}
