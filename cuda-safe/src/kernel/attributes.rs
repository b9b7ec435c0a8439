//! The optional parts of a launch, which `cuLaunchKernelEx` takes as attributes.
#![allow(unsafe_code)]

use std::ptr;

use cuda_sys::driver::*;
use smallvec::SmallVec;

use super::Function;
use crate::context::Context;
use crate::device::Limit;
use crate::error::{Error, ErrorKind, Result};
use crate::raw::driver;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Attributes {
    pub(super) cluster: Option<[u32; 3]>,
    pub(super) cooperative: bool,
    pub(super) dependent: bool,
    pub(super) priority: Option<i32>,
    /// The address and the size of the bytes that should persist in the L2 cache.
    pub(super) window: Option<(CUdeviceptr, usize)>,
}

impl Attributes {
    pub(super) const NONE: Self =
        Self { cluster: None, cooperative: false, dependent: false, priority: None, window: None };

    /// Returns the driver's form. It fails for an attribute that the driver would silently ignore.
    pub(super) fn for_driver(
        &self,
        function: &Function,
    ) -> Result<SmallVec<[CUlaunchAttribute; 2]>> {
        let mut all = SmallVec::new();
        let mut add = |id, set: &dyn Fn(&mut CUlaunchAttributeValue)| {
            let mut attribute = CUlaunchAttribute { id, ..Default::default() };
            set(&mut attribute.value);
            all.push(attribute);
        };
        if self.cooperative {
            add(CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &|value| value.cooperative = 1);
        }
        if let Some([x, y, z]) = self.cluster {
            add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &|value| {
                (value.clusterDim.x, value.clusterDim.y, value.clusterDim.z) = (x, y, z);
            });
        }
        if self.dependent {
            check_can_wait(function)?;
            add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, &|value| {
                value.programmaticStreamSerializationAllowed = 1;
            });
        }
        if let Some(priority) = self.priority {
            add(CU_LAUNCH_ATTRIBUTE_PRIORITY, &|value| value.priority = priority);
        }
        if let Some((address, bytes)) = self.window {
            let window = access_policy(function.context(), address, bytes)?;
            add(CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW, &|value| {
                value.accessPolicyWindow = window
            });
        }
        Ok(all)
    }
}

/// Code for an older architecture runs on a newer GPU too, but it cannot wait for the kernel ahead.
fn check_can_wait(function: &Function) -> Result<()> {
    match function.get(CU_FUNC_ATTRIBUTE_PTX_VERSION)? {
        90.. => Ok(()),
        older => Err(Error::refused(
            ErrorKind::Unsupported,
            format!(
                "a dependent launch needs a GPU of compute capability 9.0 or later, and a kernel that \
                 was compiled for one; this GPU has {}, and runs the kernel's code for sm_{older}",
                function.context().device().compute_capability()?
            ),
        )),
    }
}

fn access_policy(
    ctx: &Context,
    address: CUdeviceptr,
    bytes: usize,
) -> Result<CUaccessPolicyWindow> {
    let largest =
        ctx.device().attribute(CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE.into())?;
    if largest == 0 {
        let text = "keeping a window in the L2 cache needs compute capability 8.0 or later";
        return Err(Error::refused(ErrorKind::Unsupported, text));
    }
    if bytes > largest as usize {
        return Err(Error::invalid(format!(
            "the window for the L2 cache has {bytes} bytes, and this GPU allows {largest}; pass a slice"
        )));
    }
    match ctx.limit(Limit::PERSISTING_L2_CACHE_SIZE)? {
        0 => Err(Error::invalid(
            "no L2 cache is set aside for the window; first call \
             `Context::set_limit(Limit::PERSISTING_L2_CACHE_SIZE, bytes)`",
        )),
        set_aside => Ok(CUaccessPolicyWindow {
            base_ptr: ptr::without_provenance_mut(address as usize),
            num_bytes: bytes,
            // With a higher ratio the window's lines would evict each other.
            hitRatio: (set_aside as f32 / bytes as f32).min(1.0),
            hitProp: CU_ACCESS_PROPERTY_PERSISTING,
            missProp: CU_ACCESS_PROPERTY_STREAMING,
        }),
    }
}

impl Context {
    /// Turns what earlier launches have [kept in the L2 cache](crate::Launch::persist_in_l2) into
    /// ordinary cache lines. It takes effect at once, and does not wait for those launches.
    ///
    /// # Errors
    ///
    /// The driver refuses the call before compute capability 8.0.
    #[doc(alias("cuCtxResetPersistingL2Cache", "cudaCtxResetPersistingL2Cache"))]
    #[track_caller]
    pub fn reset_persisting_l2(&self) -> Result<()> {
        // SAFETY: it takes no arguments.
        self.scope(|| unsafe { driver!(cuCtxResetPersistingL2Cache()) })
    }
}
