//! The cost of one item must not grow with the number of items. It is counted in looks at interval
//! structures, and in calls to the driver.

use cuda_sim::{Config, Machine};

use crate::context::Context;
use crate::error::Result;
use crate::graph::Graph;
use crate::kernel::{Launch, Module};
use crate::memory::{Buffer, ViewMut};
use crate::stream::Stream;
use crate::track::steps_during;

const PTX: &str = ".version 8.0\n.target sm_75\n.address_size 64\n.entry k(.param .u64 p) { ret; }";

/// `work` is given a stream, and a buffer with two elements for each item.
#[track_caller]
fn assert_linear(work: impl Fn(&Stream, &mut Buffer<u32>) -> Result<()>) {
    cuda_sim::install();
    let [few, many] = [200, 2000].map(|items| {
        let machine = Machine::new(Config::new());
        machine.run(|| {
            let stream = Context::primary(0).unwrap().new_stream().unwrap();
            let (mut buffer, mut steps) = (stream.zeros(2 * items).unwrap(), 0);
            let calls = machine
                .calls_during(|| steps = steps_during(|| work(&stream, &mut buffer).unwrap()));
            (steps + calls.len()) as f64 / items as f64
        })
    });
    assert!(many <= 1.5 * few, "an item costs {few} among few, and {many} among many");
}

/// Every other element, so that no two ranges can be joined.
fn pages(buffer: &mut Buffer<u32>) -> impl Iterator<Item = ViewMut<'_, u32>> {
    buffer.chunks_mut(1).unwrap().step_by(2)
}

#[test]
fn fills_of_views_on_two_streams() {
    assert_linear(|stream, buffer| {
        let streams = [stream.clone(), stream.fork()?];
        pages(buffer).zip(streams.iter().cycle()).try_for_each(|(mut page, s)| s.fill(&mut page, 1))
    });
}

#[test]
fn a_capture_over_views_with_branches_and_its_replay() {
    assert_linear(|stream, buffer| {
        let (graph, ()) = stream.capture(|origin| {
            let branches = [origin.clone(), origin.fork()?];
            pages(buffer)
                .zip(branches.iter().cycle())
                .try_for_each(|(mut page, s)| s.fill(&mut page, 1))
        })?;
        stream.replay(&graph)
    });
}

#[test]
fn a_batch_over_views_and_buffers_that_change_stream() {
    assert_linear(|stream, buffer| {
        let sources = (0..buffer.len() / 2).map(|_| stream.zeros(1)).collect::<Result<Vec<_>>>()?;
        stream.fork()?.copy_batch(sources.iter().zip(pages(buffer)))
    });
}

#[test]
fn nodes_that_write_a_page_and_then_read_all_the_pages() {
    assert_linear(|stream, buffer| {
        let (mut graph, mut all) = (stream.context().new_graph()?, stream.zeros(buffer.len())?);
        for page in (0..buffer.len()).step_by(2) {
            graph.add(&[], |s| s.fill(&mut buffer.slice_mut(page..=page)?, 1))?;
            graph.add(&[], |s| s.copy(buffer, &mut all))?;
        }
        Ok(())
    });
}

#[test]
fn independent_nodes_and_a_chain_whose_every_kernel_is_changed() {
    assert_linear(|stream, buffer| {
        let kernel = Module::from_ptx(stream.context(), PTX)?.kernel::<(*mut u32,)>("k")?;
        let launch = |s: &Stream, view: ViewMut<'_, u32>| unsafe {
            kernel.launch(s, Launch::new(1, 1), (view,))
        };
        let ([mut wide, mut chain], mut nodes): ([Graph; 2], _) =
            ([stream.context().new_graph()?, stream.context().new_graph()?], Vec::new());
        for page in (0..buffer.len()).step_by(2) {
            let apart = wide.add(&[], |s| launch(s, buffer.slice_mut(page..=page)?))?;
            nodes.push((page, apart, chain.add(&[], |s| launch(s, buffer.slice_mut(..)?))?));
        }
        nodes.into_iter().try_for_each(|(page, apart, linked)| {
            wide.set_kernel(apart, |s| launch(s, buffer.slice_mut(page..page + 2)?))?;
            chain.set_kernel(linked, |s| launch(s, buffer.slice_mut(1..)?))
        })
    });
}
