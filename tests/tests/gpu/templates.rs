//! Launchers for the instances of templates, for the ecosystem's types, and for files whose passes
//! see different things.

use cuda_safe::float8::{F8E4M3, F8E5M2};
use cuda_safe::half::bf16;
use cuda_safe::num_complex::{Complex32, Complex64};
use cuda_safe::sys::driver::CUtensorMap;
use cuda_safe::{Launch, Result, Stream};
use cuda_tests::patterns::{self, *};
use cuda_tests::{gpu, stall};

use crate::one;

/// Generic Rust code needs only this bound.
fn scaled<T: ops::scale::Instance<N>, const N: i32>(s: &Stream, values: [T; 2]) -> Result<Vec<T>> {
    let mut x = s.upload(&values)?;
    unsafe { ops::scale::<T, N>(s, Launch::new(1, 2), &mut x, 2)? };
    s.download(&x)
}

#[test]
fn every_instance_in_any_file_is_reached_through_one_generic_launcher() -> Result<()> {
    let (gpu, short) = (gpu(), bf16::from_f32);
    // From a launch, a macro, an explicit instantiation, a specialisation, another file and a list.
    assert_eq!(scaled::<f32, 4>(&gpu.a, [1.0, 2.5])?, [4.0, 10.0]);
    assert_eq!(scaled::<f64, 4>(&gpu.a, [1.0, 2.5])?, [4.0, 10.0]);
    assert_eq!(scaled::<bf16, -2>(&gpu.a, [1.0, 2.5].map(short))?, [-2.0, -5.0].map(short));
    assert_eq!(scaled::<i64, 0>(&gpu.a, [1, 2])?, [77, 2]);
    assert_eq!(scaled::<i32, 3>(&gpu.a, [1, 2])?, [3, 6]);
    let mut x = gpu.a.upload(&[1])?;
    unsafe { walk::<{ Step::Up.0 }, false, 9>(&gpu.a, one(), &mut x)? };
    assert_eq!(gpu.a.download(&x)?, [10]);

    assert_eq!(ops::scale::as_raw::<f32, 4>(), ops::scale_float_4::as_raw());
    assert_eq!(ops::scale::as_raw::<i64, 4>(), ops::scale_long_4::as_raw());
    assert_ne!(ops::scale_long_4::as_raw(), ops::scale_long_long_4::as_raw());
    ops::scale::function::<f32, 4>(&gpu.ctx).map(drop)
}

#[test]
fn enums_bools_and_structs_are_generic_arguments() -> Result<()> {
    let gpu = gpu();
    let mut x = gpu.a.upload(&[0])?;
    unsafe {
        walk::<{ Step::Up.0 }, true, 5>(&gpu.a, one(), &mut x)?;
        walk_Step_Down_false_1(&gpu.a, one(), &mut x)?;
        map::<Squared_int>(&gpu.a, one(), &mut x)?;
    }
    assert_eq!(gpu.a.download(&x)?, [81]);
    Ok(())
}

#[test]
fn functions_and_packs_as_arguments_give_flat_names() -> Result<()> {
    let gpu = gpu();
    let (mut x, mut sum) = (gpu.a.upload(&[1.5])?, gpu.a.zeros(1)?);
    unsafe {
        apply_plus_3_float(&gpu.a, one(), &mut x)?;
        apply_negate_float(&gpu.a, one(), &mut x)?;
        total_int_float(&gpu.a, one(), &mut sum, 2, 0.5)?;
    }
    assert_eq!((gpu.a.download(&x)?[0], gpu.a.download(&sum)?[0]), (-4.5, 2.5));
    Ok(())
}

#[test]
fn an_instance_that_two_files_make_is_in_each_files_module() -> Result<()> {
    let gpu = gpu();
    let mut out = gpu.a.zeros::<i32>(2)?;
    unsafe {
        patterns::templates::which_file::<i32>(&gpu.a, one(), out.slice_mut(..1)?)?;
        patterns::wrappers::which_file_int(&gpu.a, one(), out.slice_mut(1..)?)?;
    }
    assert_eq!(gpu.a.download(&out)?, [1, 2]);
    Ok(())
}

#[test]
fn template_structs_and_tensor_maps_go_by_value() -> Result<()> {
    let gpu = gpu();
    let (first, mut out, mut word) = (gpu.a.upload(&[5.0])?, gpu.a.zeros(1)?, gpu.a.zeros(1)?);
    let pair = Pair_double {
        first: first.device_ptr(),
        subtract: true.into(),
        second: 1.5,
        ..Default::default()
    };
    let map = CUtensorMap { opaque: std::array::from_fn(|at| at as u64 * 100) };
    unsafe {
        combine::<f64>(&gpu.a, one().reads(&first), pair, &mut out)?;
        last_word(&gpu.a, one(), 7, map, &mut word)?;
    }
    assert_eq!((gpu.a.download(&out)?[0], gpu.a.download(&word)?[0]), (3.5, 1507));
    Ok(())
}

#[test]
fn a_struct_may_hold_a_tuple() -> Result<()> {
    let gpu = gpu();
    let mut out = gpu.a.zeros(1)?;
    unsafe { value_of(&gpu.a, one(), Entry { value: 12, ..Entry::default() }, &mut out)? };
    assert_eq!((gpu.a.download(&out)?[0], size_of::<Entry>()), (12, 24));
    Ok(())
}

#[test]
fn complex_numbers_and_small_floats_are_those_of_the_ecosystem() -> Result<()> {
    let gpu = gpu();
    let s = &gpu.a;
    let (mut z, mut out) = (s.upload(&[Complex32::new(2.0, 1.0)])?, s.zeros(1)?);
    let (small, mut bits) = (s.upload(&[1.5, -2.0].map(F8E4M3::from_f32))?, s.zeros(4)?);
    let pair = __nv_bfloat162 { x: bf16::ZERO, y: bf16::ONE };
    unsafe {
        swap_parts::<Complex32>(s, one(), &mut z)?;
        rotate(s, one(), &z, Complex64::I, &mut out)?;
        widen(s, one(), &small, F8E5M2::from_f32(2.0), small.slice(..)?.cast()?, pair, &mut bits)?;
    }
    assert_eq!(s.download(&out)?, [Complex64::new(-2.0, 1.0)]);
    assert_eq!(s.download(&bits)?, [0x3c, 0x40, 0xc03c, 0x3f80]);
    Ok(())
}

#[test]
fn a_variable_that_only_newer_architectures_use_still_orders_launches() -> Result<()> {
    let gpu = gpu();
    let (mut first, mut second) = (gpu.a.zeros(1)?, gpu.b.zeros(1)?);
    stall(&gpu.a);
    unsafe {
        cuda_tests::by_architecture::take_ticket(&gpu.a, one(), &mut first)?;
        cuda_tests::by_architecture::take_ticket(&gpu.b, one(), &mut second)?;
    }
    assert_eq!((gpu.b.download(&second)?[0], gpu.a.download(&first)?[0]), (2, 1));
    Ok(())
}

#[test]
fn kernels_that_only_some_passes_see_run_where_they_exist() -> Result<()> {
    use cuda_tests::by_architecture::{host, newer, older};
    let gpu = gpu();
    let mut out = gpu.a.zeros(2)?;
    unsafe {
        assert_eq!(older(&gpu.a, one(), &mut out).unwrap_err().kernel(), Some("older"));
        newer::one(&gpu.a, one(), out.slice_mut(..1)?)?;
        newer::two(&gpu.a, one(), out.slice_mut(1..)?)?;
        assert_eq!(host::host_code_is_kept(&gpu.a)?, 5);
    }
    assert_eq!(gpu.a.download(&out)?, [1, 2]);
    Ok(())
}
