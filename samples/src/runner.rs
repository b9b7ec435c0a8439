//! Chooses samples, starts their processes, and counts how they ended.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::mpsc;

use anyhow::{Context as _, Result, bail, ensure};

use crate::Cli;
use crate::samples::{ALL, Run, Sample, Skip};

/// The exit status of a sample that was skipped, as in Automake.
const SKIPPED: u8 = 77;

pub(crate) fn main(cli: &Cli) -> Result<ExitCode> {
    if cli.list {
        ALL.iter().for_each(|sample| println!("{:24}{}", sample.usage(), sample.about));
        return Ok(ExitCode::SUCCESS);
    }
    let chosen = choose(cli)?;
    choose_device(cli)?;
    if cli.in_process {
        let run = || run(&chosen[0], &cli.args.iter().map(Path::new).collect::<Vec<_>>());
        let outcome = match chosen[0].machine().filter(|_| cuda_sim::is_installed()) {
            Some(config) => cuda_sim::Machine::new(config).run(run),
            None => cli.trace.as_deref().map_or_else(run, |file| traced(file, run)),
        };
        return match outcome {
            Ok(()) => Ok(ExitCode::SUCCESS),
            Err(error) => {
                println!("skipped: {}", error.downcast::<Skip>()?);
                Ok(SKIPPED.into())
            }
        };
    }
    let device = if cuda_sim::is_installed() { "--sim" } else { "--require-gpu" };

    let (mut passed, mut failed, mut skipped) = (0, 0, 0);
    for sample in chosen {
        println!("== {}", sample.name);
        let mut child = Command::new(env::current_exe()?);
        child.args(
            cli.trace
                .iter()
                .map(|file| OsString::from_iter(["--trace=".as_ref(), file.as_os_str()])),
        );
        let status =
            child.args([device, "--in-process", "--", sample.name]).args(&cli.args).status()?;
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
    let (most, given) = (sample.usage().split(' ').count() - 1, cli.args.len());
    let amount = if given > most { "many" } else { "few" };
    ensure!(
        [0, most].contains(&given),
        "Too {amount} arguments. The usage is `{}`.",
        sample.usage()
    );
    Ok(std::slice::from_ref(sample))
}

fn choose_device(cli: &Cli) -> Result<()> {
    const SIMULATOR: &str =
        "the samples use the simulator: results are checked, and nothing is timed.";
    if cli.sim {
        cuda_sim::install();
        if !cli.in_process {
            println!("As asked, {SIMULATOR}\n");
        }
    } else if let Some(why) = cuda_sim::install_if_no_gpu() {
        ensure!(!cli.require_gpu && cli.trace.is_none(), "A GPU is required, but {why}.");
        println!("Since {why}, {SIMULATOR}\n");
    }
    Ok(())
}

fn traced(file: &Path, run: impl FnOnce() -> Result<()>) -> Result<()> {
    let (outcome, timeline) = cuda_safe::cupti::trace(file, run)?;
    println!("\n{timeline}\nwrote {}", file.display());
    outcome
}

/// A destructor's failure fails the sample too.
fn run(sample: &Sample, files: &[&Path]) -> Result<()> {
    let (failures, failed) = mpsc::channel();
    cuda_safe::set_drop_hook(move |error| _ = failures.send(error.to_string()));
    match sample.run {
        Run::Plain(run) | Run::OnHopper(run) => run()?,
        Run::WithFile(run) => run(files.first().copied())?,
        Run::WithPictures(run) => run(files.try_into().ok())?,
    }
    failed.try_recv().map_or(Ok(()), |error| bail!("while dropping: {error}"))
}

#[test]
fn failing_any_one_call_of_a_sample_gives_an_error_and_no_finding() {
    use cuda_safe::sys::driver::CUDA_ERROR_UNKNOWN;
    use cuda_sim::Machine;

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, [7; 1000]).unwrap();
    for sample in ALL {
        let files = if sample.name == "checksum" { &[file.path()][..] } else { &[] };
        for nth in 1.. {
            let machine = Machine::new(sample.machine().unwrap_or_default());
            machine.fail_call(nth, CUDA_ERROR_UNKNOWN);
            let mut outcome = Ok(());
            let calls = machine.calls_during(|| outcome = machine.run(|| run(sample, files)));
            if outcome.as_ref().is_err_and(|error| error.is::<Skip>()) && calls.is_empty() {
                break;
            }
            let Some(failed) = calls.get(nth - 1) else {
                assert!(outcome.is_ok() && nth > 10, "{}: {outcome:?}", sample.name);
                break;
            };
            // Staging falls back to the plain call if it cannot pin.
            if outcome.is_ok() && ["cuMemHostAlloc", "cuMemHostRegister"].contains(&failed.function)
            {
                continue;
            }
            let said = outcome.err().map(|error| error.to_string()).unwrap_or_default();
            let expected = format!("{} failed with", failed.function);
            assert!(
                said.contains(&expected),
                "{}, call {nth}: no `{expected}` in `{said}`",
                sample.name
            );
        }
    }
}
