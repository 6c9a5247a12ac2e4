//! The measurements, one module each.

mod matrix;

use crate::race::Effort;
use crate::report::Report;

pub(crate) struct Section {
    /// What selects it on the command line.
    pub(crate) name: &'static str,
    pub(crate) title: &'static str,
    pub(crate) run: fn(Effort) -> Report,
}

pub(crate) const SECTIONS: &[Section] =
    &[Section { name: "matrix", title: "Known keys", run: matrix::run }];
