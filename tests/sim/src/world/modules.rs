//! Modules, loaded or linked in, and launching their kernels.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;

use cuda_sys::driver::*;
use cuda_sys::linked::Unit;

use super::linked::Linked;
use super::work::Work;
use super::{Id, Kind, Result, World, bad_handle, fail, invalid, views};
use crate::exec::{Launch, Shape};
use crate::ptx::syntax::Slot;
use crate::ptx::{self, Program};

pub(crate) const MOST_THREADS: usize = 1024;
/// Shared memory that any kernel may have.
pub(crate) const MOST_SHARED_BYTES: usize = 48 << 10;
/// One block is resident on each.
pub(crate) const MULTIPROCESSORS: u32 = 16;

pub(super) struct Module {
    pub(super) context: Id,
    pub(super) program: Arc<Program>,
    /// Of each variable. Those in shared memory get theirs at each launch.
    addresses: Vec<u64>,
    linked: Option<&'static Unit>,
    /// The limits on dynamic shared memory that have been set, by kernel.
    allowed: BTreeMap<usize, usize>,
}

impl Module {
    pub(super) fn is_users(&self) -> bool {
        self.linked.is_none()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Function {
    module: Id,
    kernel: usize,
}

pub(crate) struct Facts {
    pub(crate) name: String,
    pub(crate) architecture: u32,
    pub(crate) max_threads: usize,
    pub(crate) registers: usize,
    pub(crate) local_bytes: usize,
    pub(crate) static_shared: usize,
    pub(crate) max_dynamic_shared: usize,
}

/// The newest PTX that a driver reads: 12.4 reads 8.4, and 13.0 reads 9.0.
fn newest_ptx(driver_version: u32) -> u32 {
    (driver_version / 1000).saturating_sub(4) * 10 + driver_version % 1000 / 10
}

impl World {
    pub(crate) fn load_module(&mut self, image: &[u8]) -> Result<Id> {
        let context = self.current()?;
        if image.starts_with(b"\x7fELF") || image.starts_with(&[0x50, 0xed, 0x55, 0xba]) {
            return fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator runs PTX, and not machine code");
        }
        let text = String::from_utf8_lossy(image);
        let code = if text.contains(".version") {
            CUDA_ERROR_INVALID_PTX
        } else {
            CUDA_ERROR_INVALID_IMAGE
        };
        let program = ptx::compile(&text).or_else(|error| fail(code, error.to_string()))?;
        if program.version > newest_ptx(self.config.driver_version) {
            let (major, minor) = (program.version / 10, program.version % 10);
            return fail(
                CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
                format!("PTX {major}.{minor} is newer than this driver"),
            );
        }
        if self.config.architecture.is_some_and(|own| own < program.architecture) {
            return fail(
                CUDA_ERROR_NO_BINARY_FOR_GPU,
                format!("the PTX is for sm_{}", program.architecture),
            );
        }
        self.instantiate(context, Arc::new(program), None)
    }

    fn instantiate(
        &mut self,
        context: Id,
        program: Arc<Program>,
        linked: Option<&'static Unit>,
    ) -> Result<Id> {
        let mut addresses = Vec::new();
        for variable in &program.variables {
            let made_by =
                |world: &mut Self| world.host_op(&format!("the variable `{}`", variable.name));
            let address = if variable.is_shared {
                Ok(0)
            } else {
                self.place(context, Kind::Variable, variable.size.max(1), made_by)
            };
            addresses.push(address.inspect_err(|_| self.free_variables(&addresses))?);
        }
        for (variable, address) in program.variables.iter().zip(&addresses) {
            if let Some(storage) =
                self.memory.allocations.get_mut(address).and_then(|a| a.storage.as_mut())
            {
                let bytes = variable.initial_bytes(&addresses);
                storage.bytes(0..bytes.len()).copy_from_slice(&bytes);
            }
        }
        let id = self.new_id();
        self.modules
            .insert(id, Module { context, program, addresses, linked, allowed: BTreeMap::new() });
        Ok(id)
    }

    fn free_variables(&mut self, addresses: &[u64]) {
        let op = self.host_op("cuModuleUnload");
        addresses.iter().for_each(|address| self.mark_freed(*address, &op, true));
    }

    fn module(&self, id: Id) -> Result<&Module> {
        let module = self.modules.get(&id).ok_or_else(|| bad_handle("module"))?;
        self.context(module.context).map(|_| module)
    }

    /// It does not wait for the module's kernels.
    pub(crate) fn unload_module(&mut self, id: Id) -> Result {
        self.free_variables(&self.module(id)?.addresses.clone());
        self.modules.remove(&id);
        self.functions.retain(|_, function| function.module != id);
        Ok(())
    }

    pub(crate) fn module_function(&mut self, module: Id, name: &str) -> Result<Id> {
        let function = Function {
            module,
            kernel: self.module(module)?.program.kernel(name).ok_or(CUDA_ERROR_NOT_FOUND)?,
        };
        let known = self.functions.iter().find(|(_, known)| **known == function).map(|(id, _)| *id);
        let id = known.unwrap_or_else(|| self.new_id());
        self.functions.insert(id, function);
        Ok(id)
    }

    /// Its address and size.
    pub(crate) fn module_variable(&self, module: Id, name: &str) -> Result<(u64, usize)> {
        let module = self.module(module)?;
        let mut variables = module.program.variables.iter().zip(&module.addresses);
        let (variable, address) =
            variables.find(|(v, _)| v.name == name && !v.is_shared).ok_or(CUDA_ERROR_NOT_FOUND)?;
        Ok((*address, variable.size))
    }

    pub(crate) fn function(&self, id: Id) -> Result<Function> {
        self.functions.get(&id).copied().ok_or_else(|| bad_handle("kernel"))
    }

    /// The module and the device name of a linked kernel or variable.
    ///
    /// Loads its file into the current context, if this is the first use there.
    pub(crate) fn linked(&mut self, host_address: usize) -> Result<(Id, &'static str)> {
        let (linked, name) = Linked::at(host_address)?;
        let (context, program) = (self.current()?, linked.program(self.config.architecture)?);
        let loaded = self
            .modules
            .iter()
            .find(|(_, m)| m.context == context && Arc::ptr_eq(&m.program, &program));
        let module = loaded
            .map(|(id, _)| *id)
            .map_or_else(|| self.instantiate(context, program, Some(linked.unit)), Ok)?;
        Ok((module, name))
    }

    pub(crate) fn linked_function(&mut self, host_address: usize) -> Result<Id> {
        self.linked(host_address).and_then(|(module, name)| self.module_function(module, name))
    }

    pub(crate) fn kernel_names(&self, module: Id) -> Result<Vec<String>> {
        let functions = self.module(module)?.program.functions.iter();
        Ok(functions
            .filter(|function| function.layout.is_kernel)
            .map(|kernel| kernel.name.clone())
            .collect())
    }

    pub(crate) fn facts(&self, function: Id) -> Result<Facts> {
        let Function { module, kernel } = self.function(function)?;
        let module = self.module(module)?;
        let static_shared = module.program.lay_out_shared(kernel, &mut module.addresses.clone());
        let ptx::program::Function { name, layout, .. } = &module.program.functions[kernel];
        Ok(Facts {
            name: name.clone(),
            architecture: module.program.architecture,
            max_threads: layout.max_threads.unwrap_or(MOST_THREADS).min(MOST_THREADS),
            // PTX has virtual registers. With this many real ones, a block of any size would fit.
            registers: layout.registers.min(64),
            local_bytes: layout.frame_bytes,
            static_shared,
            max_dynamic_shared: module
                .allowed
                .get(&kernel)
                .copied()
                .unwrap_or(MOST_SHARED_BYTES.saturating_sub(static_shared)),
        })
    }

    pub(crate) fn allow_shared(&mut self, function: Id, bytes: usize) -> Result {
        if self.facts(function)?.static_shared.saturating_add(bytes)
            > self.config.most_shared_bytes()
        {
            return invalid("a block cannot have that much shared memory");
        }
        let Function { module, kernel } = self.function(function)?;
        self.modules.entry(module).and_modify(|module| _ = module.allowed.insert(kernel, bytes));
        Ok(())
    }

    pub(crate) fn params(&self, function: Function) -> Result<&[Slot]> {
        Ok(&self.module(function.module)?.program.functions[function.kernel].layout.params)
    }

    /// # Safety
    ///
    /// `args` must be null, or hold a pointer to a value for each of the kernel's parameters.
    pub(crate) unsafe fn launch(
        &mut self,
        function: Id,
        shape: Shape,
        stream: Id,
        args: *mut *mut c_void,
    ) -> Result {
        // SAFETY: the caller's promise.
        let (what, work) =
            unsafe { self.prepare_launch(function, shape, self.queue(stream).context, args)? };
        self.enqueue(stream, &what, work);
        Ok(())
    }

    /// Checks a launch, and returns its name and its work.
    ///
    /// # Safety
    ///
    /// As for [`Self::launch`].
    pub(crate) unsafe fn prepare_launch(
        &mut self,
        handle: Id,
        mut shape: Shape,
        context: Id,
        args: *mut *mut c_void,
    ) -> Result<(String, Work)> {
        if let Some(workspace) = &mut shape.workspace {
            if shape.grid.into_iter().fold(1, u32::saturating_mul) > MULTIPROCESSORS {
                let why = format!("{MULTIPROCESSORS} blocks can be resident here");
                return fail(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, why);
            }
            *workspace = self
                .place(context, Kind::Variable, 8, |world| world.host_op("a cooperative launch"))?;
        }
        let (facts, function) = (self.facts(handle)?, self.function(handle)?);
        let module = self.module(function.module)?;
        if module.context != context {
            return fail(
                CUDA_ERROR_INVALID_HANDLE,
                "the kernel and the stream are of different contexts",
            );
        }
        let kernel = &module.program.functions[function.kernel];
        let Shape { grid, block, dynamic_shared, .. } = shape;
        let threads = block.iter().map(|size| u128::from(*size)).product::<u128>();
        let most = facts.max_threads;
        if threads == 0 || threads > most as u128 || block[2] > 64 {
            return invalid(format!(
                "a block of {block:?} threads is empty or too large: this kernel takes {most}"
            ));
        }
        if grid.contains(&0) || grid[0] > i32::MAX as u32 || grid[1].max(grid[2]) > 65535 {
            return invalid(format!("a grid of {grid:?} blocks is empty or too large"));
        }
        let mut addresses = module.addresses.clone();
        let shared_bytes = module
            .program
            .lay_out_shared(function.kernel, &mut addresses)
            .saturating_add(dynamic_shared);
        if dynamic_shared > facts.max_dynamic_shared || facts.static_shared > MOST_SHARED_BYTES {
            return invalid(format!(
                "{shared_bytes} bytes of shared memory are more than this kernel may have"
            ));
        }
        let mut params = Vec::new();
        for (index, slot) in kernel.layout.params.iter().enumerate() {
            if args.is_null() {
                return invalid("the kernel has parameters, and there are no arguments");
            }
            params.resize(slot.offset + slot.size, 0);
            // SAFETY: the caller's promise.
            unsafe {
                params[slot.offset..]
                    .as_mut_ptr()
                    .copy_from(args.add(index).read().cast(), slot.size)
            };
        }
        let what = format!("kernel `{}`", kernel.demangled());
        let names =
            Vec::from_iter(module.linked.iter().flat_map(|unit| unit.parameters(&kernel.name)));
        let views = views::take(&params, &kernel.layout.params, &names);
        let launch =
            Launch { kernel: function.kernel, shape, params, addresses, shared_bytes, views };
        Ok((
            what,
            Work::Launch {
                module: function.module,
                function: handle,
                launch,
                pointers: Vec::new(),
            },
        ))
    }
}
