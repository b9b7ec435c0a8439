//! `doctor`: what is installed, and whether the parts fit together. It downloads nothing.

use std::fmt::Display;
use std::process::{self, Command};
use std::{env, fs};

use cuda_sys_toolkit::{HostCompiler, Search, Toolkit};

use crate::gpu::{self, Driver};

#[derive(Default)]
struct Report {
    problems: usize,
}

impl Report {
    /// Prints one row, and passes on what was found.
    fn row<T>(
        &mut self,
        label: &str,
        found: Result<T, impl Display>,
        describe: impl Fn(&T) -> String,
    ) -> Option<T> {
        let text = match &found {
            Ok(value) => describe(value),
            Err(why) => {
                self.problems += 1;
                format!("PROBLEM: {why}")
            }
        };
        println!("{label:15}{}", text.trim_end().replace('\n', &format!("\n{:15}", "")));
        found.ok()
    }
}

/// Whether all is well. A machine without a GPU can still build, so that is no problem.
pub(crate) fn report() -> bool {
    let search = Search::from_env().fetch(false);
    let mut report = Report::default();
    let toolkit = report.row("toolkit", search.toolkit(), |toolkit| {
        format!("CUDA {} in {} ({})", toolkit.version(), toolkit.root().display(), toolkit.origin())
    });
    let libclang = report.row("libclang", search.libclang(), |libclang| {
        format!("{} ({})", libclang.path().display(), libclang.origin())
    });
    let compiler =
        report.row("host compiler", search.host_compiler(), |compiler| compiler.banner().into());
    if let (Some(toolkit), Some(compiler)) = (&toolkit, &compiler) {
        report.row("nvcc", compiles(toolkit, compiler), |()| {
            "compiles a kernel with that compiler".into()
        });
    }

    let architectures = match search.architectures() {
        Some((name, list)) => format!("{list} ({name})"),
        None => "each major one that nvcc offers; set CUDAARCHS to build fewer".into(),
    };
    println!("{:15}{architectures}", "architectures");

    let driver = gpu::probe();
    match &driver {
        Ok(driver) => check_driver(&mut report, driver, toolkit.as_ref()),
        Err(why) => println!("{:15}none: {why}", "devices"),
    }

    println!();
    match (report.problems, driver) {
        (0, Ok(_)) => println!("Everything fits together."),
        (0, Err(_)) => {
            println!("This machine can build. With no GPU, samples and tests use the simulator.")
        }
        (count, _) => println!("Problems: {count}."),
    }
    if toolkit.is_none() || libclang.is_none() {
        println!("`cargo xtask setup` downloads a missing toolkit or libclang.");
    }
    report.problems == 0
}

fn check_driver(report: &mut Report, driver: &Driver, toolkit: Option<&Toolkit>) {
    let fit = match toolkit.map(Toolkit::version) {
        Some(needed) if needed.major() > driver.version.major() => Err(format!(
            "it runs CUDA {}, and the toolkit is {needed}.\n\
             To mend it: update the driver{}",
            driver.version,
            match driver.version.major() {
                major @ 12.. => format!(", or set CUDA_HOME to a CUDA {major} toolkit"),
                _ => String::new(),
            },
        )),
        Some(needed) if needed > driver.version => {
            Ok(", so it runs this toolkit's machine code but not its PTX")
        }
        _ => Ok(""),
    };
    report.row("driver", fit, |caveat| format!("for CUDA {}{caveat}", driver.version));

    let oldest = toolkit.and_then(oldest_architecture).unwrap_or(0);
    for (index, device) in driver.devices.iter().enumerate() {
        let text = format!("{}, sm_{}", device.name, device.architecture);
        let fit = if device.architecture >= oldest {
            Ok(text)
        } else {
            Err(format!(
                "{text}; this toolkit starts at sm_{oldest}.\nTo mend it: set CUDA_HOME to an older toolkit"
            ))
        };
        report.row(&format!("device {index}"), fit, String::clone);
    }
}

fn oldest_architecture(toolkit: &Toolkit) -> Option<i32> {
    let listing = Command::new(toolkit.nvcc()).arg("--list-gpu-code").output().ok()?.stdout;
    let listing = String::from_utf8_lossy(&listing);
    listing.split_whitespace().filter_map(|code| code.strip_prefix("sm_")?.parse().ok()).min()
}

/// nvcc refuses compilers that are newer than it knows, and only trying will tell.
fn compiles(toolkit: &Toolkit, compiler: &HostCompiler) -> Result<(), String> {
    let folder = env::temp_dir().join(format!("cuda-doctor-{}", process::id()));
    fs::create_dir(&folder)
        .map_err(|error| format!("cannot create {}: {error}", folder.display()))?;
    let output = fs::write(folder.join("k.cu"), "__global__ void k(int *p) { *p = 1; }\n")
        .and_then(|()| {
            let mut nvcc = Command::new(toolkit.nvcc());
            nvcc.arg("-ccbin")
                .arg(compiler.program())
                .args(["-c", "k.cu"])
                .current_dir(&folder)
                .output()
        });
    _ = fs::remove_dir_all(&folder);
    match output {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => Err(format!(
            "{}\nTo mend it: set NVCC_CCBIN to a C++ compiler that this nvcc supports",
            String::from_utf8_lossy(&output.stderr).trim()
        )),
        Err(error) => Err(format!("it does not run: {error}")),
    }
}
