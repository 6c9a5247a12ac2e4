//! Any text is refused with a message, or is a rule that parses back and that a limiter can keep.
#![no_main]

use keypace::{FakeClock, Keyless, Rule};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let rule = match text.parse::<Rule>() {
        Ok(rule) => rule,
        Err(error) => return assert!(!error.to_string().is_empty()),
    };
    assert_eq!(rule.to_string().parse(), Ok(rule));
    assert_eq!(text.to_ascii_uppercase().parse(), Ok(rule));

    let limiter = Keyless::with_clock(rule, FakeClock::new());
    assert!(limiter.allow_n(rule.capacity()).is_allowed());
    assert!(!limiter.allow().is_allowed());
});
