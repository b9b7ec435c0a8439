//! Setting every element to one value.
#![allow(unsafe_code)]

use cuda_sys::driver::CUDA_MEMSET_NODE_PARAMS;

use crate::error::Result;
use crate::memory::{MemoryMut, Region};
use crate::raw::driver;
use crate::stream::Stream;
use crate::track::{Capture, NodeParams};

impl Stream {
    /// Queues setting every element of `dst` to `value`.
    ///
    /// It is one driver call if the value's bytes repeat every 1, 2 or 4. Any other value is
    /// [copied](Self::copy) in once and then doubled, which takes one call for each doubling.
    /// In pinned memory those are copies on the host, so they wait for the stream's earlier work.
    ///
    /// # Errors
    ///
    /// It fails only if the stream [cannot use the
    /// memory](crate::Error#failures-of-calls-that-queue-work), or as [any call
    /// can](crate::Error#failures-that-every-call-shares).
    #[doc(alias(
        "cuMemsetD8Async",
        "cuMemsetD32Async",
        "cudaMemset",
        "cudaMemsetAsync",
        "hipMemset"
    ))]
    #[doc(alias("cuMemsetD16Async", "hipMemsetAsync"))]
    #[track_caller]
    pub fn fill<M: MemoryMut>(&self, dst: &mut M, value: M::Item) -> Result<()> {
        let dst = dst.view_mut().0.region;
        if dst.bytes == 0 {
            return self.note_empty([dst.access(true)]);
        }
        self.fill_bytes(dst, bytemuck::bytes_of(&value))
    }

    #[track_caller]
    fn fill_bytes(&self, dst: Region<'_>, value: &[u8]) -> Result<()> {
        let (address, bytes) = (dst.address(), dst.bytes);
        let word = [1, 2, 4].into_iter().find_map(|width: usize| {
            let word = value.get(..width)?;
            let fits = address % width as u64 == 0 && value.chunks(width).all(|next| next == word);
            fits.then_some(word)
        });
        let Some(word) = word else {
            self.copy_in(value, dst.part(0, value.len()))?;
            // SAFETY: each call stays inside `dst`, which is live until the work has run.
            return self.submit([dst.overwrite()], &[], |raw| unsafe {
                let mut done = value.len();
                while done < bytes {
                    let more = done.min(bytes - done);
                    driver!(cuMemcpyAsync(address + done as u64, address, more, raw))?;
                    done += more;
                }
                Ok(())
            });
        };
        let fill = || {
            NodeParams::Fill(CUDA_MEMSET_NODE_PARAMS {
                dst: address,
                pitch: 0,
                value: word.iter().rev().fold(0, |value, byte| value << 8 | u32::from(*byte)),
                elementSize: word.len() as _,
                width: bytes / word.len(),
                height: 1,
            })
        };
        if let Some(recorder) = self.recorder()
            && Capture::of(&recorder).record_as_node(dst.overwrite().as_slice(), fill)?
        {
            return Ok(());
        }
        // SAFETY: it stays inside `dst`, which is live until the work has run.
        self.submit([dst.overwrite()], &[], |raw| unsafe { fill().queue(raw) })
    }
}
