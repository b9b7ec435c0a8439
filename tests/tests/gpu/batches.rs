use std::ops::Range;

use cuda_safe::{Buffer, MemoryMut, StagingOptions, Stream, ViewMut};
use cuda_tests::{gpu, stall};

use crate::{assert_refused, random_bytes};

/// Ascending ranges with gaps between them, of every alignment and of the given lengths.
fn scattered(lens: &[usize]) -> Vec<Range<usize>> {
    let mut end = 0;
    let place = |len: &usize| {
        let start = end + fastrand::usize(..20);
        end = start + len;
        start..end
    };
    lens.iter().map(place).collect()
}

fn parts<'a>(mut rest: ViewMut<'a, u8>, ranges: &[Range<usize>]) -> Vec<ViewMut<'a, u8>> {
    let mut parts = Vec::new();
    for range in ranges.iter().rev() {
        let (before, after) = rest.into_split_at(range.start).unwrap();
        parts.insert(0, after.into_split_at(range.len()).unwrap().0);
        rest = before;
    }
    parts
}

fn lengths() -> Vec<usize> {
    let large = [4096, 32 << 10, (32 << 10) + 1, 70_001, 1 << 20, (1 << 20) + 1];
    (0..70).chain(large).collect()
}

fn up_across_and_down(stream: &Stream, lens: &[usize]) {
    let pieces: Vec<Vec<u8>> = lens.iter().map(|len| random_bytes(*len)).collect();
    let [first, second] = [(); 2].map(|()| scattered(lens));
    let expected = |ranges: &[Range<usize>]| {
        let mut whole = vec![0; ranges.last().unwrap().end + 9];
        ranges.iter().zip(&pieces).for_each(|(to, piece)| whole[to.clone()].copy_from_slice(piece));
        whole
    };
    let [mut a, mut b] = [&first, &second].map(|r| stream.zeros::<u8>(expected(r).len()).unwrap());
    let read = |buffer, ranges: &[Range<usize>]| -> Vec<_> {
        ranges.iter().map(|range| Buffer::slice(buffer, range.clone()).unwrap()).collect()
    };

    stream.copy_batch(pieces.iter().zip(parts(a.view_mut(), &first))).unwrap();
    stream.copy_batch(read(&a, &first).into_iter().zip(parts(b.view_mut(), &second))).unwrap();
    let mut back: Vec<Vec<u8>> = lens.iter().map(|len| vec![7; len + 2]).collect();
    let inner = back.iter_mut().zip(lens).map(|(vec, len)| &mut vec[1..=*len]);
    stream.copy_batch(read(&b, &second).into_iter().zip(inner)).unwrap();

    assert!(stream.download(&a).unwrap() == expected(&first));
    assert!(stream.download(&b).unwrap() == expected(&second));
    assert!(
        back.iter().zip(&pieces).all(|(back, piece)| *back == [&[7], &piece[..], &[7]].concat())
    );
}

#[test]
fn pieces_of_any_length_and_alignment_go_up_across_and_down_and_leave_their_neighbours_alone() {
    let gpu = gpu();
    up_across_and_down(&gpu.a, &lengths());
    up_across_and_down(&gpu.a, &[3; 5]);
    up_across_and_down(&gpu.a, &[100, 0]);
    up_across_and_down(&gpu.a, &[0; 5]);
}

#[test]
fn batches_work_without_staging() {
    let gpu = gpu();
    let ctx = gpu.ctx.device().new_context().unwrap();
    ctx.set_staging(StagingOptions::off()).unwrap();
    up_across_and_down(&ctx.new_stream().unwrap(), &lengths()[..73]);
}

#[test]
fn a_batch_larger_than_its_temporary_memory_arrives_whole() {
    let gpu = gpu();
    let (data, piece) = (random_bytes(35 << 20), 700 << 10);
    let (mut buffer, mut back) = (gpu.a.zeros::<u8>(data.len()).unwrap(), vec![0; data.len()]);
    gpu.a.copy_batch(data.chunks(piece).zip(buffer.chunks_mut(piece).unwrap())).unwrap();
    gpu.b.copy_batch(buffer.chunks(piece).unwrap().zip(back.chunks_mut(piece))).unwrap();
    assert!(back == data);
}

#[test]
fn a_batch_is_ordered_against_other_streams_and_the_host() {
    let gpu = gpu();
    let data = random_bytes(800);
    let mut pinned = gpu.ctx.pinned::<u8>(800).unwrap();
    let mut buffers: Vec<Buffer<u8>> = (0..8).map(|_| gpu.a.zeros(100).unwrap()).collect();
    // The first batch loads the kernel, which may wait for the device.
    gpu.a.copy_batch([[1; 100]; 8].iter().zip(&mut buffers)).unwrap();
    stall(&gpu.a);
    gpu.a.copy_batch(data.chunks(100).zip(&mut buffers)).unwrap();
    gpu.b.copy_batch(buffers.iter().zip(pinned.chunks_mut(100).unwrap())).unwrap();
    drop(buffers);
    assert_eq!(pinned.read().unwrap(), data);

    let mut back = vec![0; 800];
    gpu.a.copy_batch(pinned.chunks(100).unwrap().zip(back.chunks_mut(100))).unwrap();
    assert_eq!(back, data);
}

#[test]
fn one_unequal_pair_is_refused_and_nothing_is_copied() {
    let gpu = gpu();
    let mut buffer = gpu.a.zeros::<u8>(11).unwrap();
    let pairs = [[1, 2]; 6].into_iter().zip(buffer.chunks_mut(2).unwrap());
    assert_refused(gpu.a.copy_batch(pairs), "in pair 5 of a batch");
    assert_eq!(gpu.a.download(&buffer).unwrap(), [0; 11]);
}
