//! Month boundaries in UTC.

use crate::rule::DAY;

/// The first instant of the month after the one that holds `time`, in nanoseconds since 1970.
#[cold]
pub(super) fn end_of_month(time: u64) -> u64 {
    let today = time / DAY;
    // At most one year short, for any time that a clock can give.
    let mut year = 1970 + today / 366;
    let mut end = 365 * (year - 1970) + leap_years_before(year) - leap_years_before(1970);
    loop {
        let february = 28 + leap_years_before(year + 1) - leap_years_before(year);
        for days in [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31] {
            end += days;
            if end > today {
                return end * DAY;
            }
        }
        year += 1;
    }
}

fn leap_years_before(year: u64) -> u64 {
    (year - 1) / 4 - (year - 1) / 100 + (year - 1) / 400
}
