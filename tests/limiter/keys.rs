//! What can be a key, and that no two keys are ever taken for one.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::net::IpAddr;
use std::sync::Arc;

use keypace::{DefaultHasher, Key, Lookup, RateLimiter};

use crate::support::*;

fn once_each<K: Key>() -> Fake<K> {
    builder(rule("1/h")).max_keys(10_000).build()
}

/// Every key gets an allowance of its own, is found again, and can be reset alone.
#[track_caller]
fn assert_distinct<K: Key, Q: Lookup<K, Via> + ?Sized, Via>(limiter: &Fake<K>, keys: &[&Q]) {
    let round = || admitted(keys.len() as u64, |key| limiter.allow(keys[key as usize]));
    assert_eq!((round(), round()), (keys.len() as u64, 0));
    assert_eq!(limiter.len(), keys.len());
    limiter.reset(keys[keys.len() / 2]);
    assert_eq!(round(), 1);
}

/// For each length, a run of `filler`, and that run with each one byte changed.
fn near_misses(filler: char) -> Vec<String> {
    let of_length = |length| {
        (0..=length)
            .map(move |odd| (0..length).map(|at| if at == odd { 'x' } else { filler }).collect())
    };
    (0..=50).flat_map(of_length).collect()
}

#[test]
fn text_of_every_length_is_told_apart_by_every_byte() {
    for texts in ['\0', 'a'].map(near_misses) {
        let strs: Vec<_> = texts.iter().map(String::as_str).collect();
        let bytes: Vec<_> = texts.iter().map(String::as_bytes).collect();
        assert_distinct(&once_each::<String>(), &strs);
        assert_distinct(&once_each::<Box<str>>(), &strs);
        assert_distinct(&once_each::<Arc<str>>(), &strs);
        assert_distinct(&once_each::<Vec<u8>>(), &bytes);
    }
}

#[test]
fn huge_keys_are_told_apart_by_one_byte() {
    let huge = [0, 255, 256, 32_768, 65_535]
        .map(|odd| format!("{}x{}", "a".repeat(odd), "a".repeat(65_535 - odd)));
    let strs = huge.each_ref().map(String::as_str);
    assert_distinct(&once_each::<String>(), &strs);
    assert_distinct(&once_each::<Arc<str>>(), &strs);
    assert_distinct(&once_each::<(String, u8)>(), &strs.map(|text| (text, 1)).each_ref());
}

#[test]
fn owned_and_borrowed_forms_are_one_key_at_every_length() {
    let (texts, pairs) = (once_each::<String>(), once_each::<(String, u16)>());
    let shared = once_each::<Arc<str>>();
    for text in (0..300).map(|length| "é".repeat(length / 2) + &"e".repeat(length % 2)) {
        texts.reserve(text.as_str(), 1).unwrap().refund();
        assert!(texts.allow(&text).is_allowed() && !texts.allow(text.as_str()).is_allowed());
        pairs.reserve(&(text.as_str(), 1), 1).unwrap().refund();
        assert!(pairs.allow(&(text.clone(), 1)).is_allowed());
        assert!(!pairs.allow(&(text.as_str(), 1)).is_allowed());
        assert!(shared.allow(&Arc::<str>::from(text.as_str())).is_allowed());
        assert!(!shared.allow(text.as_str()).is_allowed());
    }
}

#[test]
fn a_tuple_is_found_by_any_choice_of_borrowed_parts() {
    let limiter = builder::<(String, String, Vec<u8>)>(rule("100/h")).build();
    let (a, b, c) = (|| "a".to_owned(), || "b".to_owned(), || b"c".to_vec());
    let bytes = &b"c"[..];
    let remaining = [
        limiter.allow(&(a(), b(), c())),
        limiter.allow(&("a", b(), c())),
        limiter.allow(&(a(), "b", c())),
        limiter.allow(&(a(), b(), bytes)),
        limiter.allow(&("a", "b", c())),
        limiter.allow(&("a", b(), bytes)),
        limiter.allow(&(a(), "b", bytes)),
        limiter.allow(&("a", "b", bytes)),
    ];
    assert_eq!(remaining.map(|decision| decision.remaining()), [99, 98, 97, 96, 95, 94, 93, 92]);
}

#[test]
fn the_parts_of_a_tuple_never_run_together() {
    let long = "z".repeat(300);
    let (longer, after) = (format!("{long}b"), format!("b{long}"));
    let keys = [
        ("ab", "c"),
        ("a", "bc"),
        ("abc", ""),
        ("", "abc"),
        ("a:b", "c"),
        ("a", "b:c"),
        ("a\0", "b"),
        ("a", "\0b"),
        (&longer, &long),
        (&long, &after),
    ];
    assert_distinct(&once_each::<(String, String)>(), &keys.each_ref());
}

#[test]
fn numbers_addresses_and_static_text_are_keys() {
    let addresses =
        ["1.2.3.4", "1.2.3.5", "::1", "2001:db8::1"].map(|text| text.parse::<IpAddr>().unwrap());
    assert_distinct(&once_each::<IpAddr>(), &addresses.each_ref());
    assert_distinct(&once_each::<u8>(), &[&0, &1, &255]);
    assert_distinct(&once_each::<i64>(), &[&i64::MIN, &-1, &0]);
    assert_distinct(&once_each::<u128>(), &[&0, &1, &(1 << 64)]);
    assert_distinct(&once_each::<(u32, bool)>(), &[&(1, true), &(1, false), &(2, true)]);
    assert_distinct(&once_each::<&'static str>(), &[&"a", &"b", &""]);
}

/// Hashes its tenant alone, which `Hash` permits.
#[derive(Clone, PartialEq, Eq)]
struct Member<Name> {
    tenant: u32,
    name: Name,
}

impl<Name> Hash for Member<Name> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.tenant.hash(state);
    }
}

fn members<Name>(tenants: u32, each: u32, name: fn(u32) -> Name) -> Vec<Member<Name>> {
    (0..tenants * each).map(|n| Member { tenant: n % tenants, name: name(n) }).collect()
}

#[test]
fn own_types_whose_hashes_collide_are_told_apart_by_eq() {
    let (plain, owning) = (members(200, 6, |n| n), members(200, 6, |n| n.to_string()));
    assert_distinct(&once_each(), &plain.iter().collect::<Vec<_>>());
    assert_distinct(&once_each(), &owning.iter().collect::<Vec<_>>());
}

#[test]
fn a_batch_tells_apart_keys_whose_hashes_collide() {
    let (limiter, crowd) = (once_each(), members(1, 6, |n| n));
    crowd.iter().for_each(|member| limiter.charge(member, 1));
    limiter.clock().advance(100 * HOUR);
    for allowed in [true, false] {
        assert!(limiter.allow_batch(&crowd).iter().all(|it| it.is_allowed() == allowed));
    }
}

#[test]
fn any_number_of_keys_with_one_hash_stay_limited() {
    let (limiter, crowd) = (once_each(), members(1, 1_000, |n| n));
    let round = || admitted(1_000, |member| limiter.allow(&crowd[member as usize]));
    // Those that the table has no place for share a cell, as they would past the cap.
    assert_eq!((round(), round()), (limiter.len() as u64 + 1, 0));
    assert!(!limiter.peek(&crowd[999], 1).is_allowed());
    assert!(limiter.allow(&Member { tenant: 1, name: 0 }).is_allowed());
}

#[test]
fn the_default_hasher_is_seeded_anew_each_time() {
    assert_ne!(DefaultHasher::default().hash_one(7), DefaultHasher::default().hash_one(7));
}

#[test]
fn the_hasher_can_be_replaced() {
    let limiter = builder::<u64>(rule("1/h")).hasher(RandomState::new()).build();
    assert_eq!(admitted(20_000, |call| limiter.allow(&(call % 10_000))), 10_000);
}

#[test]
fn a_limiter_is_a_trait_object_over_the_borrowed_key() {
    let limiter: Arc<dyn RateLimiter<str>> = Arc::new(once_each::<String>());
    limiter.reserve("alice", 1).unwrap().refund();
    assert!(limiter.allow("alice").is_allowed());
    limiter.charge("bob", 1);
    limiter.reset("alice");
    assert_eq!(["alice", "bob"].map(|key| limiter.peek(key, 1).is_allowed()), [true, false]);
}
