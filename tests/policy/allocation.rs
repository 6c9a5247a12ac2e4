//! `Policy::check` does not allocate for a known key.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use keypace::policy::{KeyBy, Route, RuleTable};

use crate::support::*;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call is passed on to the system's allocator unchanged.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_known_key_allocates_nothing() {
    let mut table = RuleTable::builder();
    let names = ["r0", "r1", "r2", "r3", "r4", "r5", "r6", "r7"];
    let key_types = [KeyBy::Key, KeyBy::Address, KeyBy::KeyAndAddress, KeyBy::Global];
    for (name, by) in names.into_iter().zip(key_types.into_iter().cycle()) {
        table = table
            .rule(limit(name, "3/min", by).with_per_route(name != "r0").with_shadow(name == "r7"));
    }
    let table = table
        .route(Route::new("/{*rest}").rules(["r0"]))
        .route(Route::new("/users/{*rest}").rules(["r1", "r2"]))
        .route(Route::new("/users/{id}/posts").rules(names));

    let long = "k".repeat(500);
    for path in ["/", "/users/7", "/users/7/posts", "/Users//%37/posts/"] {
        let request = address("2001:db8::1").with_key(&long).with_endpoint(path);
        let policy = frozen(table.clone().build().unwrap());
        assert!(policy.check(&request).is_allowed());
        let before = ALLOCATIONS.get();
        assert_eq!(allowed(&policy, &request, 5), 2);
        assert_eq!(ALLOCATIONS.get() - before, 0, "{path}");
    }
}
