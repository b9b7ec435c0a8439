//! Safe functions over launchers. Each takes its length and its grid from its own arguments, so no
//! caller can send the kernel out of bounds.
#![allow(unsafe_code)]

use cuda_safe::{Error, Launch, Memory, MemoryMut, Result, Stream};

use crate::unchecked;

/// Queues setting every element of `x` to `value`.
///
/// # Errors
///
/// It fails with `WrongContext` if `x` belongs to another context than the stream, and otherwise only
/// as [any call can](cuda_safe::Error).
#[track_caller]
pub fn fill(stream: &Stream, x: &mut impl MemoryMut<Item = f32>, value: f32) -> Result<()> {
    let x = x.view_mut();
    let n = x.len();
    // SAFETY: the kernel writes `n` elements, which is the length of `x`.
    unsafe { unchecked::fill(stream, Launch::linear(n.div_ceil(4)), x, value, n) }
}

/// Queues adding `a * x` to `y`.
///
/// # Errors
///
/// It fails with `InvalidArgument` if the lengths differ.
#[track_caller]
pub fn axpy(
    stream: &Stream,
    a: f32,
    x: &impl Memory<Item = f32>,
    y: &mut impl MemoryMut<Item = f32>,
) -> Result<()> {
    let (x, y) = (x.view(), y.view_mut());
    let (n, of_y) = (x.len(), y.len());
    if n != of_y {
        return Err(Error::invalid_argument(format!(
            "x has {n} elements, and y has {of_y}; they must be equally long"
        )));
    }
    // SAFETY: the kernel touches `n` elements of each, and the borrows keep them apart.
    unsafe { unchecked::axpy(stream, Launch::linear(n.div_ceil(4)), a, x, y, n) }
}

/// Queues setting `total` to the sum of `x`.
///
/// Every addition is in `f64`. Their order varies, so the last bits may differ between runs.
///
/// # Errors
///
/// It fails with `InvalidArgument` unless `total` has one element.
#[track_caller]
pub fn sum(
    stream: &Stream,
    x: &impl Memory<Item = f32>,
    total: &mut impl MemoryMut<Item = f64>,
) -> Result<()> {
    let (x, mut total) = (x.view(), total.view_mut());
    let (n, totals) = (x.len(), total.len());
    if totals != 1 {
        return Err(Error::invalid_argument(format!(
            "the total has {totals} elements, and should have 1"
        )));
    }
    stream.fill(&mut total, 0.0)?;
    // SAFETY: the kernel reads `n` elements and adds to one, and `linear` makes whole warps.
    unsafe { unchecked::sum(stream, Launch::linear(n.div_ceil(64)), x, n, total) }
}
