//! Tests that need the crate's inside, and span its layers.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

#[cfg(unix)]
mod fork;
mod growth;
mod model;
