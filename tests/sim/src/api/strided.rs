//! The driver's copies in three dimensions.

use cuda_sys::driver::*;

use super::memory::address;
use super::of;
use crate::world::{Result, World, fail, invalid};

/// One end of a copy.
struct End {
    kind: CUmemorytype,
    host: u64,
    device: u64,
    origin: [usize; 3],
    pitch: usize,
    rows: usize,
}

impl End {
    /// The address of each row.
    fn rows(&self, [width, height, depth]: [usize; 3]) -> Result<Vec<u64>> {
        let [x, y, z] = self.origin;
        let start = match self.kind {
            CU_MEMORYTYPE_HOST => self.host,
            CU_MEMORYTYPE_DEVICE | CU_MEMORYTYPE_UNIFIED => self.device,
            _ => return fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator has no arrays"),
        };
        if self.pitch < x + width || self.pitch > i32::MAX as usize || self.rows < y + height {
            return invalid("a pitch or a height does not suit the extent");
        }
        let row = |index: usize| (z + index / height) * self.rows + y + index % height;
        Ok((0..height * depth).map(|index| start + (row(index) * self.pitch + x) as u64).collect())
    }
}

/// The two descriptions have these fields in common.
macro_rules! copy {
    ($world:ident, $what:ident, $copy:ident, $stream:ident) => {{
        let Some(c) = $copy.as_ref() else { return invalid("the description is null") };
        let to = End {
            kind: c.dstMemoryType,
            host: address(c.dstHost),
            device: c.dstDevice,
            origin: [c.dstXInBytes, c.dstY, c.dstZ],
            pitch: c.dstPitch,
            rows: c.dstHeight,
        };
        let from = End {
            kind: c.srcMemoryType,
            host: address(c.srcHost),
            device: c.srcDevice,
            origin: [c.srcXInBytes, c.srcY, c.srcZ],
            pitch: c.srcPitch,
            rows: c.srcHeight,
        };
        copy($world, $what, [to, from], [c.WidthInBytes, c.Height, c.Depth], $stream)
    }};
}

fn copy(world: &mut World, what: &str, ends: [End; 2], extent: [usize; 3], on: CUstream) -> Result {
    let stream = world.stream(on)?;
    if extent.contains(&0) {
        return Ok(());
    }
    world.copy_rows(what, stream, [ends[0].rows(extent)?, ends[1].rows(extent)?], extent[0])
}

functions! { driver, CUresult, |w, what|
    cuMemcpy3DAsync(description: *const CUDA_MEMCPY3D, s: CUstream) on of(s) => copy!(w, what, description, s);
    cuMemcpy3DPeerAsync(description: *const CUDA_MEMCPY3D_PEER, s: CUstream) on of(s) => copy!(w, what, description, s);
}
