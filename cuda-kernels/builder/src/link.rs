//! Builds all the files of one [`Build`], links them into the crate, and writes the Rust for them.

use std::path::PathBuf;
use std::{env, fs};

use crate::cache::Trace;
use crate::libclang::Libclang;
use crate::names::identifier;
use crate::nvcc::{self, Nvcc};
use crate::placement::file_names;
use crate::signature::Unit;
use crate::symbols::Symbols;
use crate::unit::Job;
use crate::{Build, Result, glue, in_parallel, rust};

impl Build {
    pub(crate) fn link(&self, name: &str) -> Result<()> {
        if name.is_empty() || identifier(name) != name.replace('-', "_") {
            return Err(format!("`{name}` must be made of letters, digits, `-` and `_`").into());
        }
        if self.device_only && self.relocatable {
            return Err(
                "`device_only` files cannot be `relocatable`: put the files that call each \
                        other in a `Build` of their own"
                    .into(),
            );
        }
        let (sources, nvcc) = self.start()?;
        let [package, version] = ["CARGO_PKG_NAME", "CARGO_PKG_VERSION"].map(env::var);
        let library = identifier(&format!("{}_{}_{name}", package?, version?));
        let units = self.units(&library, &sources, &nvcc)?;

        let symbols = Symbols::read(&library, &units)?;
        let rust = rust::Output {
            name,
            library: &library,
            units: &units,
            symbols: &symbols,
            nvcc: &nvcc,
            relocatable: self.relocatable,
        };
        fs::write(nvcc.out_dir().join(format!("{name}.rs")), rust.generate()?)?;

        let renamed = in_parallel(units.len(), |index| {
            (!units[index].device_only)
                .then(|| symbols.rename(index, &|| nvcc.objcopy()))
                .transpose()
        });
        let mut objects: Vec<PathBuf> = renamed?.into_iter().flatten().collect();
        if self.relocatable {
            if let Some(unit) = units.iter().find(|unit| unit.device_only) {
                let source = unit.source.display();
                return Err(format!("{source} is `relocatable`, so it needs its host pass").into());
            }
            let joined = nvcc.out_dir().join(format!("{library}_device_link.o"));
            nvcc.device_link(&objects, &joined)?;
            objects.push(joined);
        }
        objects.extend(glue::compile(&library, &units, &symbols, nvcc.out_dir())?);
        // cuda-sys supplies cudart, of which a process must have just one.
        cc::Build::new().cpp(true).objects(objects).try_compile(&library)?;
        if self.relocatable {
            println!("cargo::rustc-link-lib=static=cudadevrt");
        }
        Ok(())
    }

    fn units(&self, library: &str, sources: &[PathBuf], nvcc: &Nvcc) -> Result<Vec<Unit>> {
        let (libclang, names) = (Libclang::load()?, file_names(sources));
        let units = in_parallel(sources.len(), |index| {
            let job = Job {
                source: &sources[index],
                name: identifier(&format!("{library}_{}_cu", names[index])),
                instances: &self.instances,
                device_only: self.device_only,
                nvcc,
                libclang: &libclang,
            };
            let mut trace = Trace::default();
            job.run(&mut trace).inspect(|_| nvcc::report(&trace))
        })?;
        // Only now, so that nvcc has had its say about a source that does not compile.
        let is_made = |wanted: &&String| units.iter().any(|unit| unit.instances.contains(wanted));
        if let Some(missing) = self.instances.iter().find(|wanted| !is_made(wanted)) {
            return Err(format!(
                "no file has a kernel template of which `{missing}` is an instance"
            )
            .into());
        }
        Ok(units)
    }
}
