//! Tensor maps: their checks, their layouts, and the order of the kernels that use them.

use cuda_safe::half::f16;
use cuda_safe::tensor_map::{Swizzle, TensorMap, Tiled};
use cuda_safe::{Result, Stream};
use cuda_tests::{STALL_MS, hopper, on_hopper, stall};

use crate::{assert_refused, one};

/// Returns the box at `[x, y]` as it lies in shared memory. It must have exactly `words` words.
fn load(s: &Stream, map: &TensorMap, [x, y]: [i32; 2], words: usize) -> Result<Vec<u32>> {
    let mut out = s.zeros(words)?;
    unsafe { hopper::load_box(s, one(), map, x, y, &mut out, 4 * words as u32)? };
    s.download(&out)
}

#[test]
fn each_broken_rule_is_named() {
    on_hopper(|s, _| {
        let mut x = s.zeros::<u32>(64 * 8)?;
        let fine = Tiled::new([64, 8], [16, 4]);
        for (tiled, words) in [
            (Tiled::new([64, 9], [16, 4]), "needs 576 elements, and the memory has 512"),
            (fine.strides([1, 68]), "needs 540 elements"),
            (Tiled::new([1 << 30, 1 << 30], [4, 1]).strides([1, usize::MAX]), "the memory has 512"),
            (Tiled::new([64, 0], [16, 4]), "from 1 to 2^32 elements"),
            (fine.strides([64, 1]), "its stride must be 1"),
            (
                Tiled::new([62, 8], [16, 4]),
                "stride of axis 1 must be a multiple of 16 bytes, and is 248",
            ),
            (Tiled::new([64, 1], [16, 1]).strides([1, 1 << 38]), "under 2^40 bytes"),
            (Tiled::new([64, 8], [16, 257]), "from 1 to 256 elements"),
            (
                Tiled::new([64, 8], [6, 4]),
                "row of the box must be a multiple of 16 bytes, and is 24",
            ),
            (fine.swizzle(Swizzle::Bytes32), "more than the swizzle's span of 32"),
            (fine.l2_promotion(32), "not 32"),
            (fine.nan_fill(), "only floats"),
        ] {
            assert_refused(tiled.map(&x), words);
        }
        assert_refused(Tiled::new([16], [4]).map(&x.slice(1..)?), "start at a multiple of 16");
        assert_refused(Tiled::new([6], [4]).map_mut(&mut x), "an array that is stored to");
        assert!(fine.map(&x).is_ok() && Tiled::new([4; 4], [4; 4]).map(&x.slice(4..)?).is_ok());
        assert!(Tiled::new([8, 2, 2, 2, 2], [8; 5]).nan_fill().map(&x.cast::<f16>()?).is_ok());
        Ok(())
    });
}

#[test]
fn a_box_has_its_swizzle_and_zeros_outside_the_array() {
    on_hopper(|s, _| {
        const STRIDE: usize = 48;
        let x = s.upload(&Vec::from_iter(1..=(STRIDE * 20) as u32))?;
        let swizzles = [Swizzle::None, Swizzle::Bytes32, Swizzle::Bytes64, Swizzle::Bytes128];
        for (swizzle, (width, pieces)) in
            swizzles.into_iter().zip([(12, 1), (8, 2), (16, 4), (32, 8)])
        {
            let tiled = Tiled::new([38, 19], [width, 16]).strides([1, STRIDE]).swizzle(swizzle);
            let map = tiled.l2_promotion(128).map(&x.slice(4..)?)?;
            for corner in [[0, 0], [32, 10], [-4, -3]] {
                let element = |place: usize| {
                    // The number of a 16-byte piece is XORed with that of its 128-byte line.
                    let index = place ^ (place / 32 % pieces * 4);
                    let (x, y) =
                        (corner[0] + (index % width) as i32, corner[1] + (index / width) as i32);
                    let inside = (0..38).contains(&x) && (0..19).contains(&y);
                    if inside { (5 + y * STRIDE as i32 + x) as u32 } else { 0 }
                };
                let expected = Vec::from_iter((0..width * 16).map(element));
                assert_eq!(
                    load(s, &map, corner, width * 16)?,
                    expected,
                    "{swizzle:?} at {corner:?}"
                );
            }
        }
        Ok(())
    });
}

#[test]
fn a_map_keeps_its_memory_alive_and_a_load_is_ordered_as_a_read() {
    on_hopper(|a, b| {
        let (mut x, mut out) = (a.zeros::<u32>(8)?, b.zeros(8)?);
        let map = Tiled::new([4, 2], [4, 2]).map(&x)?;
        stall(a);
        a.fill(&mut x, 1)?;
        assert_eq!(load(b, &map, [0, 0], 8)?, [1; 8]);

        stall(b);
        unsafe { hopper::load_box(b, one(), &map, 0, 0, &mut out, 32)? };
        a.fill(&mut x, 2)?;
        assert_eq!(a.download(&out)?, [1; 8]);

        drop(x);
        let _in_its_place = a.upload(&[3_u32; 8])?;
        assert_eq!(load(a, &map, [0, 0], 8)?, [2; 8]);
        Ok(())
    });
}

#[test]
fn a_store_is_ordered_as_a_write_and_stays_in_the_array_even_in_a_graph() {
    on_hopper(|a, b| {
        let mut x = a.zeros::<u32>(16)?;
        let mut map = Tiled::new([4, 2], [8, 4]).map_mut(&mut x.slice_mut(4..12)?)?;
        let expected = |value| [[0; 4], [value; 4], [value; 4], [0; 4]].concat();
        unsafe { hopper::fill_box(a, one(), &mut map, 0, 0, 7, STALL_MS)? };
        assert_eq!(b.download(&x)?, expected(7));

        let (graph, ()) =
            a.capture(|s| unsafe { hopper::fill_box(s, one(), &mut map, 0, 0, 8, STALL_MS) })?;
        drop(map);
        a.replay(&graph)?;
        assert_eq!(b.download(&x)?, expected(8));
        Ok(())
    });
}

#[test]
fn a_kernel_from_nvrtc_takes_a_map_too() {
    on_hopper(|s, _| {
        let source = cuda_safe::nvrtc::Program::new(include_str!("../../kernels/hopper.cu"));
        let ptx = source.compile_ptx(s.context().device())?;
        let module = cuda_safe::Module::from_image(s.context(), ptx.as_bytes())?;
        type Map = cuda_safe::sys::driver::CUtensorMap;
        let load_box = module.kernel::<(Map, i32, i32, *mut u32, u32)>("load_box")?;
        let (x, mut out) = (s.upload(&Vec::from_iter(1..=8_u32))?, s.zeros(8)?);
        let map = Tiled::new([4, 2], [4, 2]).map(&x)?;
        unsafe { load_box.launch(s, one(), (&map, 0, 0, &mut out, 32))? };
        assert_eq!(s.download(&out)?, Vec::from_iter(1..=8));
        Ok(())
    });
}
