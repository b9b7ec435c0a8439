//! The buffer that changes its length in place.

use cuda_safe::virtual_memory::Growable;
use cuda_safe::{DevicePtr, ErrorKind, Result, Stream};
use cuda_tests::{STALL_MS, gpu, kernels, stall};

use crate::{assert_refused, bump, one, random_bytes};

#[test]
fn it_keeps_its_address_and_contents_and_new_elements_are_zero() -> Result<()> {
    let gpu = gpu();
    let (mut buffer, mut model) = (gpu.ctx.growable::<[u8; 3]>(1 << 36)?, Vec::new());
    let address = buffer.as_raw();
    for (len, stream) in [0, 5, 2, 9, 800_000, 799_999, 1_500_000, 1, 700_000, 0, 3]
        .into_iter()
        .zip([&gpu.a, &gpu.b].repeat(6))
    {
        stream.resize(&mut buffer, len)?;
        model.resize(len, [0; 3]);
        assert!(gpu.a.download(&buffer)? == model && buffer.as_raw() == address, "at {len}");
        assert!(buffer.mapped_bytes() >= 3 * len && (len > 0 || buffer.mapped_bytes() == 0));
        model = cuda_safe::bytemuck::cast_slice(&random_bytes(3 * len)).to_vec();
        gpu.b.copy(&model, &mut buffer)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a real GPU"]
fn growing_from_one_gibibyte_to_two_keeps_the_address_and_the_contents() -> Result<()> {
    let (gpu, data) = (gpu(), random_bytes(1 << 30));
    let mut buffer = gpu.ctx.growable::<u8>(1 << 40)?;
    gpu.a.resize(&mut buffer, 1 << 30).and(gpu.a.copy(&data, &mut buffer))?;
    let address = buffer.as_raw();
    gpu.b.resize(&mut buffer, 2 << 30)?;
    let back = gpu.b.download(&buffer)?;
    assert!(buffer.as_raw() == address && back[..1 << 30] == data);
    assert!(back.len() == 2 << 30 && back[1 << 30..].iter().fold(0, |all, byte| all | byte) == 0);

    gpu.a.resize(&mut buffer, (1 << 30) + 1)?;
    assert_eq!(buffer.mapped_bytes(), (1 << 30) + (32 << 20));
    Ok(())
}

#[test]
fn shrinking_waits_for_a_running_kernel_and_bars_a_graph_until_it_grows_again() -> Result<()> {
    let gpu = gpu();
    let (mut buffer, last) = (gpu.ctx.growable::<i32>(1 << 20)?, (1 << 20) - 1);
    gpu.a.resize(&mut buffer, 1).and(gpu.a.resize(&mut buffer, last + 1))?;
    let [head, tail] =
        [0, last].map(|at| gpu.ctx.capture(|s| bump(s, &mut buffer.slice_mut(at..=at)?, 1)));
    let (head, tail) = (head?.0, tail?.0);
    // First within what stays mapped, and then not.
    for len in [last, 1] {
        unsafe { kernels::delayed_store(&gpu.b, one(), buffer.slice_mut(last..)?, 7, STALL_MS)? };
        gpu.a.resize(&mut buffer, len)?;
        assert_refused(gpu.b.replay(&tail), "has shrunk");
        gpu.a.replay(&head)?;

        stall(&gpu.a);
        gpu.a.resize(&mut buffer, last + 1).and(gpu.b.replay(&tail))?;
        assert_eq!(gpu.b.download(&buffer.slice(last..)?)?, [1]);
    }
    assert_eq!(gpu.a.download(&buffer.slice(..1)?)?, [2]);
    Ok(())
}

#[test]
fn work_that_was_given_the_length_replays_only_at_that_length() -> Result<()> {
    type Work = fn(&Stream, &mut Growable<f32>) -> Result<()>;
    let gpu = gpu();
    let kinds: [Work; 5] = [
        |s, x| s.fill(x, 1.0),
        |s, x| cuda_kernels::fill(s, x, 1.0),
        |s, x| s.copy(&vec![1.0; x.len()], x),
        |s, x| s.fill(&mut x.slice_mut(0..)?, 1.0),
        |s, x| s.foreign().writes(&mut *x).run(|_| ()).and(s.fill(x, 1.0)),
    ];
    for (work, len) in kinds.into_iter().flat_map(|work| [(work, 0), (work, 4)]) {
        let mut x = gpu.ctx.growable::<f32>(8)?;
        gpu.a.resize(&mut x, len)?;
        let (graph, ()) = gpu.ctx.capture(|s| work(s, &mut x))?;
        gpu.a.replay(&graph).and(gpu.a.resize(&mut x, 8))?;
        assert_refused(gpu.a.replay(&graph), "capture again");
        assert_eq!(
            gpu.ctx.capture(|s| s.replay(&graph)).unwrap_err().kind(),
            ErrorKind::Inaccessible
        );
        gpu.a.resize(&mut x, len).and(gpu.a.fill(&mut x, 0.0)).and(gpu.a.replay(&graph))?;
        assert_eq!(gpu.b.download(&x)?, vec![1.0; len]);
    }
    Ok(())
}

#[test]
fn a_graph_follows_the_end_of_a_buffer_that_it_was_given_whole() -> Result<()> {
    let gpu = gpu();
    for (first_len, as_child) in [(0, false), (1, false), (0, true), (1, true)] {
        let mut buffer = gpu.ctx.growable::<i32>(8)?;
        gpu.a.resize(&mut buffer, first_len)?;
        // The kernel writes the fourth element, which the buffer has at each replay.
        let fourth = DevicePtr::from_raw(buffer.as_raw() + 12);
        let (mut graph, ()) = gpu.ctx.capture(|s| unsafe {
            kernels::delayed_store(s, one().writes(&mut buffer), fourth, 7, STALL_MS)
        })?;
        if as_child {
            graph = gpu.ctx.capture(|s| s.replay(&graph))?.0;
        }
        stall(&gpu.b);
        gpu.b.resize(&mut buffer, 4).and(gpu.a.replay(&graph))?;
        assert_eq!(gpu.b.download(&buffer.slice(3..)?)?, [7]);
        drop(buffer);
        gpu.a.replay(&graph).and(gpu.a.synchronize())?;
    }
    Ok(())
}

#[test]
fn steps_that_share_an_empty_buffer_are_ordered_for_when_it_has_grown() -> Result<()> {
    let gpu = gpu();
    let mut buffer = gpu.ctx.growable::<i32>(8)?;
    for stream in [&gpu.a, &gpu.b].repeat(20) {
        unsafe { cuda_kernels::increment(stream, one(), &mut buffer, 1, 0)? };
    }
    let mut store = |s: &Stream, value, wait| unsafe {
        let address = buffer.device_ptr();
        kernels::delayed_store(s, one().writes(&mut buffer), address, value, wait)
    };
    let (branches, ()) = gpu.ctx.capture(|s| {
        let branch = s.fork()?;
        store(s, 1, STALL_MS).and(store(&branch, 2, 0))
    })?;
    let mut nodes = gpu.ctx.new_graph()?;
    nodes.add(&[], |s| store(s, 3, STALL_MS))?;
    nodes.add(&[], |s| store(s, 4, 0))?;
    gpu.a.resize(&mut buffer, 1)?;
    for (graph, last) in [(branches, 2), (nodes, 4)] {
        gpu.a.replay(&graph)?;
        assert_eq!(gpu.b.download(&buffer)?, [last]);
    }
    Ok(())
}

#[test]
fn a_size_that_cannot_be_had_leaves_it_as_it_was() -> Result<()> {
    let gpu = gpu();
    let too_much = gpu.ctx.memory_info()?.total + 1;
    let mut buffer = gpu.ctx.growable::<u8>(too_much)?;
    gpu.a.resize(&mut buffer, 2).and(gpu.a.fill(&mut buffer, 1))?;
    let held = buffer.mapped_bytes();
    assert_refused(gpu.a.resize(&mut buffer, too_much + 1), "can have");
    assert_refused(gpu.ctx.capture(|s| s.resize(&mut buffer, 3)), "cannot be captured");
    assert_eq!(gpu.a.resize(&mut buffer, too_much).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!((gpu.a.download(&buffer)?, buffer.mapped_bytes()), (vec![1, 1], held));

    let mut nothings = gpu.ctx.growable::<()>(usize::MAX)?;
    gpu.a.resize(&mut nothings, 1 << 50)?;
    assert_eq!((nothings.len(), nothings.mapped_bytes()), (1 << 50, 0));
    Ok(())
}
