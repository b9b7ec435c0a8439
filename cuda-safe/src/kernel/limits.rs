//! Works out why a launch was refused. Nothing here runs unless one was, or is being captured.

use cuda_sys::driver::{
    CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
    CUfunction,
};

use super::Function;
use super::attributes::Attributes;
use super::config::Shape;
use super::submit::Target;
use crate::device::Attribute;
use crate::error::{Error, Result};
use crate::stream::Stream;

pub(super) enum Verdict {
    /// The kernel had only to be allowed more shared memory, and now is.
    TryAgain,
    Broke(String),
    Unknown,
}

/// Returns the kernel's handle, unless the launch is over a limit. For an ordinary launch, only the
/// size of its block can be.
pub(super) fn check(kernel: &dyn Target, stream: &Stream, shape: &Shape) -> Result<CUfunction> {
    let function = || kernel.function(stream).map(|function| function.on(stream));
    if let Shape {
        grid: [_, 1, 1],
        block: [x, y, 1],
        shared_bytes: 0,
        attributes: Attributes { cluster: None, cooperative: false, .. },
    } = *shape
    {
        let ask = |f: Function| Ok((f.as_raw(), f.get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?));
        let (raw, max_threads) =
            kernel.known_function().map_or_else(|| ask(function()?), Ok::<_, Error>)?;
        if (1..=max_threads).contains(&x.saturating_mul(y)) {
            return Ok(raw);
        }
    }
    let function = function()?;
    examine(&function, shape)?.into_result().map(|()| function.as_raw())
}

impl Verdict {
    pub(super) fn into_result(self) -> Result<()> {
        if let Self::Broke(limit) = self { Err(Error::invalid(limit)) } else { Ok(()) }
    }
}

pub(super) fn examine(function: &Function, shape: &Shape) -> Result<Verdict> {
    let device = function.context().device();
    let limit = |attribute: Attribute| device.attribute(attribute).map(|value| value as u32);
    let broke = |text: String| Ok(Verdict::Broke(text));
    let (kernel, Shape { grid, block, attributes, .. }) = (function.attributes()?, *shape);

    let threads: u128 = block.iter().map(|size| u128::from(*size)).product();
    if threads == 0 || threads > kernel.max_threads.into() {
        return broke(format!(
            "a block has {threads} threads, and this kernel takes from 1 to {}",
            kernel.max_threads
        ));
    }
    for (what, size, attribute) in [
        ("block's depth", block[2], Attribute::MAX_BLOCK_DIM_Z),
        ("grid's height", grid[1], Attribute::MAX_GRID_DIM_Y),
        ("grid's depth", grid[2], Attribute::MAX_GRID_DIM_Z),
    ] {
        if size > limit(attribute)? {
            return broke(format!("the {what} is {size}, and the limit is {}", limit(attribute)?));
        }
    }

    let shared = shape.shared_bytes as usize;
    let room = (limit(Attribute::MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize)
        .saturating_sub(kernel.static_shared_bytes);
    if shared > room {
        return broke(format!(
            "it asks for {shared} bytes of dynamic shared memory, and this kernel has room for {room}"
        ));
    }
    if shared > kernel.max_dynamic_shared_bytes {
        // All the room at once, so that threads that race here cannot lower it for each other.
        function.set_max_dynamic_shared_bytes(room)?;
    }

    if let Some(cluster) = attributes.cluster {
        if limit(Attribute::CLUSTER_LAUNCH)? == 0 {
            return broke("this GPU has no clusters, which start at compute capability 9.0".into());
        }
        if grid.iter().zip(cluster).any(|(blocks, size)| blocks.checked_rem(size) != Some(0)) {
            return broke(format!(
                "the grid {grid:?} is not a whole number of clusters of {cluster:?}"
            ));
        }
        if cluster.iter().map(|size| u128::from(*size)).product::<u128>() > 8
            && function.get(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED)? == 0
        {
            return broke(format!(
                "a cluster of {cluster:?} has more than 8 blocks, the portable limit"
            ));
        }
    }
    if attributes.cooperative {
        let resident = function.resident_blocks(threads as u32, shared)?;
        let blocks = grid.map(u64::from).iter().product::<u64>();
        if blocks > resident.into() {
            return broke(format!(
                "a cooperative grid must be resident all at once: it has {blocks} blocks, and {resident} fit"
            ));
        }
    }
    // This thread or another may have raised the limit since the launch was refused.
    Ok(if shared > 0 { Verdict::TryAgain } else { Verdict::Unknown })
}
