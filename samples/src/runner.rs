//! Chooses samples, starts their processes, and counts how they ended.

use std::env;
use std::process::{Command, ExitCode};

use anyhow::{Context as _, Result, bail, ensure};
use cuda_safe::{Device, ErrorKind};

use crate::Cli;
use crate::samples::{ALL, Run, Sample, Skip};

/// The exit status of a sample that was skipped, as in Automake.
const SKIPPED: u8 = 77;

pub(crate) fn main(cli: &Cli) -> Result<ExitCode> {
    if cli.list {
        ALL.iter().for_each(|sample| println!("{:18}{}", sample.usage(), sample.about));
        return Ok(ExitCode::SUCCESS);
    }
    let chosen = choose(cli)?;
    if cli.in_process {
        return run_here(&chosen[0], cli);
    }
    require_gpu()?;

    let (mut passed, mut failed, mut skipped) = (0, 0, 0);
    for sample in chosen {
        println!("== {}", sample.name);
        let mut child = Command::new(env::current_exe()?);
        let status = child.args(["--in-process", "--", sample.name]).args(&cli.args).status()?;
        match status.code() {
            Some(0) => passed += 1,
            Some(code) if code == i32::from(SKIPPED) => skipped += 1,
            _ => {
                println!("{} failed ({status})", sample.name);
                failed += 1;
            }
        }
        println!();
    }
    println!("{passed} passed, {failed} failed, {skipped} skipped");
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn choose(cli: &Cli) -> Result<&'static [Sample]> {
    let Some(name) = &cli.name else { return Ok(ALL) };
    let sample = ALL.iter().find(|sample| sample.name == name).with_context(|| {
        let names: Vec<&str> = ALL.iter().map(|sample| sample.name).collect();
        format!("There is no sample `{name}`. The samples are {}.", names.join(", "))
    })?;
    let most = usize::from(matches!(sample.run, Run::WithFile(_)));
    ensure!(cli.args.len() <= most, "Too many arguments. The usage is `{}`.", sample.usage());
    Ok(std::slice::from_ref(sample))
}

fn require_gpu() -> Result<()> {
    let Err(error) = Device::new(0) else { return Ok(()) };
    match error.kind() {
        ErrorKind::NoDriver => {
            bail!("The samples need an NVIDIA GPU, and this machine has no NVIDIA driver.")
        }
        ErrorKind::NoDevice => bail!("The samples need an NVIDIA GPU, and the driver finds none."),
        _ => bail!("The samples need an NVIDIA GPU, and the driver did not start: {error}"),
    }
}

fn run_here(sample: &Sample, cli: &Cli) -> Result<ExitCode> {
    let outcome = match sample.run {
        Run::Plain(run) => run(),
        Run::WithFile(run) => run(cli.args.first().map(AsRef::as_ref)),
    };
    match outcome {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(error) => {
            println!("skipped: {}", error.downcast::<Skip>()?);
            Ok(SKIPPED.into())
        }
    }
}
