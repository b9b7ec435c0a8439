//! Model checks of the tracker, its fast path and the graph-launch lock.
//!
//! The real code runs on the simulator, which reports any two operations that are left unordered.
//! shuttle chooses which thread goes on at every lock, and before every operation's driver call.

use std::sync::Arc;

use cuda_sim::{Config, Machine};
use shuttle::thread;

use crate::context::Context;
use crate::error::Result;
use crate::flag::Until;
use crate::memory::{Buffer, Memory};
use crate::raw::{driver, model};
use crate::stream::Stream;
use crate::track::FOREIGN_DEPTH;

const SCHEDULES: usize = 1000;

type Job = Box<dyn FnOnce() -> Result<()> + Send>;

/// Runs the jobs that `setup` returns on a thread each, under many schedules. `check` is given the
/// driver calls that they made.
fn explore(setup: fn(&Context) -> Result<Vec<Job>>, check: fn(&[&str])) {
    cuda_sim::install();
    let scheduler = shuttle::scheduler::RandomScheduler::new_from_seed(1, SCHEDULES);
    let mut config = shuttle::Config::new();
    (config.stack_size, config.failure_persistence) = (1 << 20, shuttle::FailurePersistence::None);
    shuttle::Runner::new(scheduler, config).run(move || {
        let machine = Machine::new(Config::new());
        machine.run(|| {
            let ctx = Context::primary(0).unwrap();
            let jobs = setup(&ctx).unwrap();
            model::CHECKING.set(true);
            let calls = machine.calls_during(|| {
                let threads: Vec<_> = jobs.into_iter().map(thread::spawn).collect();
                threads.into_iter().for_each(|thread| thread.join().unwrap().unwrap());
            });
            model::CHECKING.set(false);
            ctx.synchronize().unwrap();
            check(&calls.iter().map(|call| call.function).collect::<Vec<_>>());
        });
    });
}

/// Lets other threads run. They share this one's thread-local state.
fn pause() {
    let depth = FOREIGN_DEPTH.take();
    model::wait_until(|| true);
    FOREIGN_DEPTH.set(depth);
}

/// Writes the buffers with no `&mut`, as a graph can.
fn write(stream: &Stream, buffers: &[&Buffer<u8>]) -> Result<()> {
    let accesses: Vec<_> = buffers.iter().filter_map(|x| x.view().region.access(true)).collect();
    stream.submit([], &accesses, |raw| {
        pause();
        buffers.iter().try_for_each(|x| unsafe { driver!(cuMemsetD8Async(x.as_raw(), 1, 1, raw)) })
    })
}

fn buffers<const N: usize>(stream: &Stream) -> Arc<[Buffer<u8>; N]> {
    Arc::new([(); N].map(|()| stream.zeros(1).unwrap()))
}

#[test]
fn writers_that_take_two_buffers_in_opposite_orders_are_ordered_and_do_not_deadlock() {
    let setup = |ctx: &Context| {
        let all = buffers::<2>(&ctx.new_stream()?);
        let job = |[first, second]: [usize; 2]| -> Result<Job> {
            let (stream, all) = (ctx.new_stream()?, Arc::clone(&all));
            Ok(Box::new(move || {
                (0..2).try_for_each(|_| write(&stream, &[&all[first], &all[second]]))
            }))
        };
        [[0, 1], [1, 0], [1, 1]].into_iter().map(job).collect()
    };
    explore(setup, |calls| assert!(calls.contains(&"cuStreamWaitEvent")));
}

#[test]
fn a_reader_follows_the_fast_path_of_a_launch_and_of_a_replay() {
    let setup = |ctx: &Context| -> Result<Vec<Job>> {
        let (own, other) = (ctx.new_stream()?, ctx.new_stream()?);
        let mut x = own.zeros::<u8>(1)?;
        let (graph, ()) = ctx.capture(|s| s.fill(&mut x, 2))?;
        own.replay(&graph)?;
        let (x, same) = (Arc::new(x), own.clone());
        let read = Arc::clone(&x);
        Ok(vec![
            Box::new(move || (0..3).try_for_each(|_| write(&own, &[&x]))),
            Box::new(move || (0..2).try_for_each(|_| same.replay(&graph))),
            Box::new(move || (0..2).try_for_each(|_| other.upload(&*read).map(drop))),
        ])
    };
    explore(setup, |calls| assert!(calls.contains(&"cuGraphLaunch")));
}

#[test]
fn a_foreign_call_is_ordered_and_no_graph_is_launched_in_the_middle_of_it() {
    let setup = |ctx: &Context| -> Result<Vec<Job>> {
        let (own, other) = (ctx.new_stream()?, ctx.new_stream()?);
        let (all, mut y) = (buffers::<1>(&own), own.zeros::<u8>(1)?);
        let (graph, ()) = ctx.capture(|s| s.fill(&mut y, 2))?;
        let (same, theirs) = (own.clone(), Arc::clone(&all));
        let twice = move || {
            let (x, access) = (&all[0], all[0].view().region.access(true));
            own.submit_foreign(access.as_slice(), &mut |raw| unsafe {
                driver!(cuStreamGetFlags(raw, &mut 0))?;
                pause();
                driver!(cuMemsetD8Async(x.as_raw(), 1, 1, raw))?;
                driver!(cuStreamGetPriority(raw, &mut 0))
            })
        };
        Ok(vec![
            Box::new(twice),
            Box::new(move || same.replay(&graph)),
            // Reading `y` closes the foreign call's segment without conflicting with that call.
            Box::new(move || other.upload(&y).and_then(|_| write(&other, &[&theirs[0]]))),
        ])
    };
    explore(setup, |calls| {
        let at = |name| calls.iter().position(|call| *call == name).unwrap();
        assert!(
            !(at("cuStreamGetFlags")..at("cuStreamGetPriority")).contains(&at("cuGraphLaunch"))
        );
    });
}

#[test]
fn a_producer_passes_its_consumer_whenever_the_flag_is_written() {
    let setup = |ctx: &Context| -> Result<Vec<Job>> {
        let [consumer, producer, opener] = [(); 3].map(|()| ctx.new_stream().unwrap());
        let (ready, all) = (Arc::new(ctx.new_flag::<u32>()?), buffers::<1>(&producer));
        let (awaited, theirs) = (Arc::clone(&ready), Arc::clone(&all));
        Ok(vec![
            Box::new(move || {
                consumer
                    .wait_value(&awaited, Until::AtLeast(1))
                    .and_then(|()| write(&consumer, &[&theirs[0]]))
            }),
            Box::new(move || (0..3).try_for_each(|_| write(&producer, &[&all[0]]))),
            Box::new(move || opener.write_value(&ready, 1)),
        ])
    };
    explore(setup, |calls| assert!(calls.contains(&"cuStreamBatchMemOp")));
}
