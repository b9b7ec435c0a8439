//! The Rust in docs/, as doctests.
#![cfg_attr(doctest, doc = include_str!(concat!(env!("OUT_DIR"), "/manual.md")))]
