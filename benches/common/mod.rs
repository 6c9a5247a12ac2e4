//! The contenders and the workloads, shared by `compare` and `micro`.

pub(crate) mod baselines;
pub(crate) mod contenders;
pub(crate) mod entrant;
pub(crate) mod keys;
pub(crate) mod load;
pub(crate) mod matrix;
