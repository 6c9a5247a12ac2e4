//! Loom models of keypace.
