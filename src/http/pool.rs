//! Header values that are sent with every response, kept for good.
//!
//! Cloning any other value counts references, on a cache line that all threads would fight over.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use http::HeaderValue;

/// The pool is never freed, so it stops growing here: about 256 KiB at most.
const MAX_VALUES: usize = 1024;
const MAX_LENGTH: usize = 200;

static POOL: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());

/// `value`, in a form that is free to clone if the pool has it or has room.
pub(super) fn intern(value: HeaderValue) -> HeaderValue {
    let Ok(text) = value.to_str() else { return value };
    let mut pool = POOL.lock().unwrap_or_else(PoisonError::into_inner);
    if text.len() <= MAX_LENGTH && pool.len() < MAX_VALUES && !pool.contains(text) {
        pool.insert(Box::leak(text.into()));
    }
    pool.get(text).copied().map_or(value, HeaderValue::from_static)
}
