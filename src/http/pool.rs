//! The labels that are sent with every response, kept for good.
//!
//! Any other has to be counted or copied for each response, and all threads would fight over the count.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use http::HeaderValue;

use crate::policy::Label;

/// The pool is never freed, so it stops growing here: about 300 KiB at most.
const MAX_LABELS: usize = 1024;
const MAX_LENGTH: usize = 200;

static POOL: Mutex<BTreeMap<&str, &Label>> = Mutex::new(BTreeMap::new());

/// `label`, from the pool if that has it or has room.
pub(super) fn intern(label: Label) -> Cow<'static, Label> {
    let Ok(text) = label.item.to_str() else { return Cow::Owned(label) };
    let mut pool = POOL.lock().unwrap_or_else(PoisonError::into_inner);
    if text.len() <= MAX_LENGTH && pool.len() < MAX_LABELS && !pool.contains_key(text) {
        let text = Box::leak(text.into());
        let item = HeaderValue::from_static(text);
        pool.insert(text, Box::leak(Box::new(Label { item, ..label })));
    }
    pool.get(text).copied().map_or(Cow::Owned(label), Cow::Borrowed)
}
