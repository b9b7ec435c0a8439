use std::fmt::Debug;
use std::thread;

use cuda_safe::{Pod, Stream};
use cuda_tests::{gpu, stall};

use crate::{assert_refused, random_bytes};

/// On both sides of each size at which a copy changes its route.
fn sizes() -> impl Iterator<Item = usize> {
    [2, 4096, 64 << 10, 256 << 10, 512 << 10, 2 << 20, 4 << 20, 8 << 20]
        .into_iter()
        .flat_map(|n| [n - 1, n, n + 1])
        .chain([(53 << 20) + 13])
}

#[test]
fn data_survives_every_direction_at_every_size() {
    let gpu = gpu();
    for len in sizes() {
        let data = random_bytes(len);
        let [mut d1, mut d2, mut d3] = [(); 3].map(|()| gpu.a.zeros::<u8>(len).unwrap());
        let [mut p1, mut p2, mut p3] = [(); 3].map(|()| gpu.ctx.pinned::<u8>(len).unwrap());
        let [mut v1, mut v2, mut v3] = [(); 3].map(|()| vec![0; len]);
        gpu.a.copy(&data, &mut d1).unwrap();
        gpu.b.copy(&d1, &mut d2).unwrap();
        gpu.a.copy(&d2, &mut p1).unwrap();
        gpu.b.copy(&p1, &mut p2).unwrap();
        gpu.a.copy(&p2, &mut v1).unwrap();
        gpu.a.copy(&v1, &mut v2).unwrap();
        gpu.a.copy(&v2, &mut p3).unwrap();
        gpu.b.copy(&p3, &mut d3).unwrap();
        gpu.a.copy(&d3, &mut v3).unwrap();
        assert!(v3 == data, "{len} bytes");
        assert!(
            gpu.b.download(&d3).unwrap() == data && gpu.b.download(&p1).unwrap() == data,
            "{len} bytes"
        );
    }
}

#[test]
fn unaligned_copies_leave_their_neighbours_alone() {
    let gpu = gpu();
    for len in sizes() {
        let data = random_bytes(len + 1);
        let mut buffer = gpu.a.zeros::<u8>(len + 10).unwrap();
        gpu.a.copy(&data[1..], &mut buffer.slice_mut(3..3 + len).unwrap()).unwrap();
        let mut back = vec![9; len + 12];
        gpu.a.copy(&buffer, &mut back[1..len + 11]).unwrap();
        assert!(
            back == [&[9, 0, 0, 0], &data[1..], &[0, 0, 0, 0, 0, 0, 0, 9]].concat(),
            "{len} bytes"
        );
    }
}

#[test]
fn every_way_to_name_host_data_is_accepted() {
    let gpu = gpu();
    let (vec, mut boxed, mut array) = (vec![1, 2], Box::<[i32]>::from([0, 0]), [0; 2]);
    let slice: &[i32] = &vec;
    let mut buffer = gpu.a.upload(&vec[..]).unwrap();
    gpu.a.copy(slice, &mut buffer).unwrap();
    gpu.a.copy(&slice, &mut &mut buffer).unwrap();
    gpu.a.copy(&buffer, &mut boxed).unwrap();
    gpu.a.copy(&gpu.a.upload(&buffer).unwrap(), &mut &mut array[..]).unwrap();
    assert_eq!((&*boxed, array), (slice, [1, 2]));
}

#[test]
fn unequal_lengths_are_refused_and_nothing_is_written() {
    let gpu = gpu();
    let mut buffer = gpu.a.zeros::<i32>(4).unwrap();
    let mut short = [7; 3];
    assert_refused(gpu.a.copy(&[1; 5], &mut buffer), "cannot copy 5 elements into 4");
    assert_refused(gpu.a.copy(&buffer, &mut short), "cannot copy 4 elements into 3");
    assert_eq!((gpu.a.download(&buffer).unwrap(), short), (vec![0; 4], [7; 3]));
}

#[test]
fn a_plain_slice_may_change_as_soon_as_its_upload_returns_even_if_it_is_pinned() {
    let gpu = gpu();
    for len in [64, 200 << 10, 20 << 20] {
        let mut pinned = gpu.ctx.pinned::<u8>(len).unwrap();
        let mut buffer = gpu.a.zeros::<u8>(len).unwrap();
        let slice = &mut *pinned.write().unwrap();
        slice.fill(1);
        stall(&gpu.a);
        gpu.a.copy(slice, &mut buffer).unwrap();
        slice.fill(2);
        assert!(gpu.a.download(&buffer).unwrap() == vec![1; len], "{len} bytes");
    }
}

#[test]
fn uploads_queued_behind_a_stall_do_not_overwrite_each_other() {
    let gpu = gpu();
    // The last is more than the pool may pin, so its blocks come round again.
    for (piece, count) in [(1000, 2000), (300 << 10, 20), (100 << 10, 1400)] {
        let data = random_bytes(piece * count);
        let mut buffer = gpu.a.zeros::<u8>(data.len()).unwrap();
        stall(&gpu.a);
        for (from, mut to) in data.chunks(piece).zip(buffer.chunks_mut(piece).unwrap()) {
            gpu.a.copy(from, &mut to).unwrap();
        }
        assert!(gpu.b.download(&buffer).unwrap() == data, "pieces of {piece}");
    }
}

#[test]
fn copies_work_when_other_streams_hold_all_the_staging_memory() {
    let gpu = gpu();
    let hoarders: Vec<Stream> = (0..520).map(|_| gpu.ctx.new_stream().unwrap()).collect();
    let small: Vec<_> = hoarders.iter().zip(0..).map(|(s, i)| s.upload(&[i]).unwrap()).collect();
    let data = random_bytes(9 << 20);
    let mut pinned = gpu.ctx.pinned::<u8>(data.len()).unwrap();
    let slice = &mut *pinned.write().unwrap();
    slice.copy_from_slice(&data);
    stall(&gpu.a);
    let buffer = gpu.a.upload(slice).unwrap();
    slice.fill(0);
    stall(&gpu.b);
    gpu.b.copy(&buffer, slice).unwrap();
    assert!(slice == data);
    assert_eq!(gpu.a.download(&small[519]).unwrap(), [519]);
}

#[test]
fn many_threads_copy_at_once_on_shared_and_private_streams() {
    let gpu = gpu();
    let (ctx, shared) = (&gpu.ctx, &gpu.a);
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| {
                let private = ctx.new_stream().unwrap();
                for _ in 0..10 {
                    let data = random_bytes(fastrand::usize(1..12 << 20) >> fastrand::usize(..12));
                    let [up, down] =
                        [(); 2].map(|()| if fastrand::bool() { shared } else { &private });
                    assert!(down.download(&up.upload(&data).unwrap()).unwrap() == data);
                }
            });
        }
    });
}

#[test]
fn fill_takes_any_element_at_any_offset() {
    fn check<T: Pod + PartialEq + Debug>(stream: &Stream, value: T) {
        let mut device = stream.zeros::<T>(1003).unwrap();
        let mut pinned = stream.context().pinned::<T>(1003).unwrap();
        stream.fill(&mut device.slice_mut(1..1001).unwrap(), value).unwrap();
        stream.fill(&mut pinned.slice_mut(1..1001).unwrap(), value).unwrap();
        let mut expected = vec![T::zeroed(); 1003];
        expected[1..1001].fill(value);
        assert_eq!(stream.download(&device).unwrap(), expected);
        assert_eq!(pinned.read().unwrap(), expected);
    }
    let gpu = gpu();
    check(&gpu.a, 7_u8);
    check(&gpu.a, 0x0102_u16);
    check(&gpu.a, -1.5_f32);
    check(&gpu.a, std::f64::consts::PI);
    check(&gpu.a, [1_u8, 2, 3]);
    check(&gpu.a, [2.5_f32; 4]);

    let mut bytes = gpu.a.zeros::<u8>(9).unwrap();
    gpu.a.fill(&mut bytes.slice_mut(1..).unwrap().cast_mut().unwrap(), [1_u8, 2, 3, 4]).unwrap();
    assert_eq!(gpu.a.download(&bytes).unwrap(), [0, 1, 2, 3, 4, 1, 2, 3, 4]);
}

#[test]
fn new_memory_is_zero_even_where_old_data_lay() {
    let gpu = gpu();
    let _keeps_the_pool_open = gpu.a.zeros::<u8>(1).unwrap();
    for _ in 0..3 {
        let mut device = gpu.a.zeros::<u32>(5000).unwrap();
        let mut pinned = gpu.ctx.pinned::<u32>(5000).unwrap();
        assert!(
            gpu.a.download(&device).unwrap() == [0; 5000] && pinned.read().unwrap() == [0; 5000]
        );
        gpu.a.fill(&mut device, !0).unwrap();
        gpu.a.fill(&mut pinned, !0).unwrap();
    }
}
