//! The borrowed forms by which a key can be looked up.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;

/// A borrowed form of the key `K`. The compiler works out `Via`; you never name it.
///
/// | key                     | look it up by                                        |
/// |-------------------------|------------------------------------------------------|
/// | any `K`                 | `&K`                                                 |
/// | `String`, `Vec<u8>`     | `&str`, `&[u8]`                                      |
/// | `Box<str>`, `Arc<str>`  | `&str`                                               |
/// | a pair or a triple      | one with any parts borrowed, such as `&("alice", 7)` |
///
/// ```
/// use keypace::Limiter;
///
/// let limiter: Limiter<(String, u16)> = Limiter::new("1/min".parse()?);
/// assert!(limiter.allow(&("alice", 443)).is_allowed());
/// assert!(!limiter.allow(&("alice".to_owned(), 443)).is_allowed());
/// # Ok::<(), keypace::RuleError>(())
/// ```
pub trait Lookup<K, Via>: Hash {
    /// Whether this stands for `key`. If so, the two hash alike.
    fn matches(&self, key: &K) -> bool;

    /// The key that this stands for.
    fn to_key(&self) -> K;
}

#[allow(unreachable_pub, reason = "markers are inferred, never named")]
mod via {
    pub enum Whole {}
    pub enum Pointee {}
    pub enum Owned {}
    pub enum Borrowed {}
}
pub(crate) use via::Whole;
use via::{Borrowed, Owned, Pointee};

impl<Q: Hash + Eq + ToOwned + ?Sized> Lookup<Q::Owned, Whole> for Q {
    #[inline(always)]
    fn matches(&self, key: &Q::Owned) -> bool {
        self == key.borrow()
    }

    #[inline]
    fn to_key(&self) -> Q::Owned {
        self.to_owned()
    }
}

macro_rules! lookup_by_str {
    ($($key:ty),*) => {$(
        impl Lookup<$key, Pointee> for str {
            #[inline]
            fn matches(&self, key: &$key) -> bool {
                self == &**key
            }

            fn to_key(&self) -> $key {
                self.into()
            }
        }
    )*};
}
lookup_by_str!(Box<str>, Arc<str>);

macro_rules! part {
    (type Owned $part:ident) => {
        $part
    };
    (type Borrowed $part:ident) => {
        &$part
    };
    (get Owned $value:expr) => {
        &$value
    };
    (get Borrowed $value:expr) => {
        $value
    };
}

/// One impl for each choice of borrowed parts. The tuple that owns all of them is a `Whole`.
macro_rules! lookup_by_parts {
    ($([$($index:tt $part:ident $how:ident $(?$relaxed:ident)?),*])*) => {$(
        impl<$($part: Hash + Eq + ToOwned $(+ ?$relaxed)?),*> Lookup<($($part::Owned),*), ($($how),*)>
            for ($(part!(type $how $part)),*)
        {
            #[inline]
            fn matches(&self, key: &($($part::Owned),*)) -> bool {
                $(<$part as Lookup<_, Whole>>::matches(part!(get $how self.$index), &key.$index))&&*
            }

            fn to_key(&self) -> ($($part::Owned),*) {
                ($($part::to_owned(part!(get $how self.$index))),*)
            }
        }
    )*};
}
lookup_by_parts! {
    [0 A Borrowed ?Sized, 1 B Owned]
    [0 A Owned, 1 B Borrowed ?Sized]
    [0 A Borrowed ?Sized, 1 B Borrowed ?Sized]
    [0 A Borrowed ?Sized, 1 B Owned, 2 C Owned]
    [0 A Owned, 1 B Borrowed ?Sized, 2 C Owned]
    [0 A Owned, 1 B Owned, 2 C Borrowed ?Sized]
    [0 A Borrowed ?Sized, 1 B Borrowed ?Sized, 2 C Owned]
    [0 A Borrowed ?Sized, 1 B Owned, 2 C Borrowed ?Sized]
    [0 A Owned, 1 B Borrowed ?Sized, 2 C Borrowed ?Sized]
    [0 A Borrowed ?Sized, 1 B Borrowed ?Sized, 2 C Borrowed ?Sized]
}
