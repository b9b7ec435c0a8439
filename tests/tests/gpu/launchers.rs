//! Generated launchers, for every kind of kernel and parameter.

use cuda_safe::{BFloat16, Bool, Buffer, DevicePtr, Half, Launch, Null, Result};
use cuda_tests::foreign::one::geometry::{self, Axis, Body};
use cuda_tests::foreign::one::{self as first, *};
use cuda_tests::foreign::{self, two as second};
use cuda_tests::gpu;

use crate::one;

#[test]
fn a_padded_struct_goes_by_value_and_comes_back_through_a_buffer() -> Result<()> {
    let gpu = gpu();
    let other = gpu.b.upload(&[Body { mass: 2.0, ..Body::default() }])?;
    let body = Body {
        visible: true.into(),
        mass: 0.5,
        axis: Axis::Backward,
        position: float4 { x: 1.0, y: 2.0, z: 3.0, w: 4.0 },
        weights: [1.0, 2.0, -3.0].map(Half::from_f32),
        next: other.device_ptr(),
        type_: -7,
        ..Body::default()
    };
    let mut out = gpu.a.zeros::<Body>(1)?;
    unsafe { geometry::move_(&gpu.a, one().reads(&other), body, 10.0, &mut out)? };
    let got = gpu.a.download(&out)?[0];
    assert_eq!(
        (bool::from(got.visible), got.mass, got.position),
        (false, 2.5, float4 { x: -9.0, ..body.position })
    );
    assert_eq!(
        (got.axis, got.weights, got.next, got.type_),
        (body.axis, body.weights, body.next, -7)
    );
    assert_eq!((size_of::<Body>(), align_of::<Body>()), (80, 16));
    Ok(())
}

#[test]
fn what_rust_cannot_name_in_a_type_is_reachable_as_bytes() -> Result<()> {
    let gpu = gpu();
    let flags = Flags { _bytes_at_0: [0x30, 0, 0, 0], whole: 10 };
    let word = Word { _bytes_at_0: [1, 1, 0, 0] };
    let packed = Packed { tag: 0, _bytes_at_1: [5, 0, 0, 0] };
    let secret = Secret { _bytes_at_0: [2, 0, 0, 0], shown: 40 };
    let mut out = gpu.a.zeros(6)?;
    unsafe {
        odd_types(&gpu.a, one(), flags, word, packed, secret, Mode::On, -3 << 100, &mut out)?
    };
    assert_eq!(gpu.a.download(&out)?, [13, 257, 5, 42, 1, -3]);
    Ok(())
}

#[test]
fn short_floats_bools_and_vectors_keep_their_values_and_alignment() -> Result<()> {
    let (gpu, half) = (gpu(), Half::from_f32);
    let s = &gpu.a;
    let pairs = s.upload(&[__half2 { x: half(1.5), y: half(4.0) }])?;
    let (mut sum, mut same) = (s.zeros::<BFloat16>(1)?, s.zeros::<Bool>(1)?);
    unsafe {
        short_floats(s, one(), half(1.5), BFloat16::from_f32(-0.25), &pairs, &mut sum, &mut same)?
    };
    assert_eq!((s.download(&sum)?[0].to_f32(), s.download(&same)?[0]), (5.25, true.into()));

    let (rows, mut out) = (s.upload(&[[1.0, 2.0], [3.0, 4.0]])?, s.zeros::<f32>(8)?);
    let (a, b) = (double2 { x: 0.0, y: 6.0 }, uchar3 { x: 0, y: 0, z: 7 });
    assert!(out.slice(1..5)?.cast::<float4>().is_err());
    unsafe { vectors(s, one(), 5, a, b, &rows, out.slice_mut(4..)?.cast_mut()?)? };
    assert_eq!(s.download(&out)?[4..], [5.0, 6.0, 7.0, 4.0]);
    Ok(())
}

#[test]
fn void_pointers_take_any_memory_and_null_and_none_are_null() -> Result<()> {
    let gpu = gpu();
    let (from, extra, mut to) =
        (gpu.a.upload(&[0x0003_0201_u32])?, gpu.a.upload(&[10])?, gpu.a.zeros::<u8>(3)?);
    unsafe {
        bytes(&gpu.b, one(), &from, &mut to, 0, Some(&extra))?;
        bytes(&gpu.a, one(), from.slice(..)?, to.alias(), 1, None::<&Buffer<i32>>)?;
        bytes(&gpu.a, one(), &from, &mut to, 2, Null)?;
    }
    assert_eq!(gpu.b.download(&to)?, [11, 102, 103]);
    Ok(())
}

#[test]
fn a_signature_that_cannot_be_typed_still_launches_with_raw_addresses() -> Result<()> {
    let gpu = gpu();
    let (row, mut out) = (gpu.a.upload(&[2.5_f32])?, gpu.a.zeros::<f32>(2)?);
    let rows = gpu.a.upload(&[row.device_ptr()])?;
    let span = Span_float { data: out.device_ptr(), size: 2 };
    let launch = one().reads(&row).reads(&rows).writes(&mut out);
    unsafe {
        unmappable(&gpu.b, launch, rows.device_ptr(), DevicePtr::null(), DevicePtr::null(), span)?
    };
    assert_eq!(gpu.a.download(&out)?, [0.0, 2.5]);
    Ok(())
}

#[test]
fn overloads_and_template_instances_each_get_a_launcher() -> Result<()> {
    let gpu = gpu();
    let s = &gpu.a;
    let (mut real, mut whole, mut long) = (s.zeros::<f32>(1)?, s.upload(&[3])?, s.zeros::<u64>(1)?);
    unsafe {
        reduce::sum_float_32(s, Launch::new(1, 32), &s.upload(&[0.5; 32])?, &mut real)?;
        reduce::sum_unsigned_long_long_64(
            s,
            Launch::new(1, 64),
            &s.upload(&[1 << 40; 64])?,
            &mut long,
        )?;
        scale_float_ptr_float(s, one(), &mut real, 2.0)?;
        scale_int_ptr_int(s, one(), &mut whole, 2)?;
    }
    assert_eq!(
        (s.download(&real)?[0], s.download(&whole)?[0], s.download(&long)?[0]),
        (32.0, 9, 1 << 46)
    );
    Ok(())
}

#[test]
fn one_name_in_two_files_and_two_crates_means_three_things() -> Result<()> {
    unsafe extern "C" {
        safe fn foreign_helpers() -> i32;
    }
    let gpu = gpu();
    let s = &gpu.a;
    let (mut out, mut real) = (s.zeros::<i32>(7)?, s.zeros::<f64>(1)?);
    unsafe {
        cuda_kernels::sum_self(s, one(), &mut out, 1)?;
        first::sum_self(s, one(), &mut out, 1)?;
        second::sum_self(s, one(), &mut out, 1)?;
        first::hidden(s, one(), out.slice_mut(1..)?)?;
        second::hidden(s, one(), out.slice_mut(2..)?)?;
        first::constant_minus_3(s, one(), out.slice_mut(3..)?)?;
        second::constant_minus_3(s, one(), out.slice_mut(4..)?)?;
        first::fn_(s, one(), out.slice_mut(5..)?)?;
        second::defined_elsewhere(s, one(), out.slice_mut(6..)?)?;
        second::unpack(s, one(), second::Flags { other: 0.5 }, &mut real)?;
    }
    assert_eq!((s.download(&out)?, s.download(&real)?), (vec![211, 1, 2, -3, -6, 7, 2], vec![0.5]));
    assert_eq!(foreign_helpers(), 41);
    Ok(())
}

#[test]
#[ignore = "needs a real GPU"]
fn relocatable_device_code_calls_across_files() -> Result<()> {
    let gpu = gpu();
    let mut data = gpu.a.upload(&[5])?;
    unsafe { foreign::triple(&gpu.a, one(), &mut data)? };
    assert_eq!(gpu.a.download(&data)?, [15]);
    Ok(())
}
