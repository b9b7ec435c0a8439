//! The calls of cuda-math that only NVIDIA's own libraries can run.

use std::f64::consts::TAU;

use cuda_math::{Activation, Blas, Fft, Matmul, Matrix, MatrixMut, Random, Real, RealFft};
use cuda_safe::float8::F8E4M3;
use cuda_safe::half::{bf16, f16};
use cuda_safe::num_complex::{Complex, Complex64};
use cuda_safe::{ComputeCapability, Result};
use cuda_tests::{gpu, stall};

use crate::blas::{numbers, upload};

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, words: &str) {
    let error = outcome.err().expect("the call should have failed");
    assert!(error.to_string().contains(words), "{error}");
}

#[test]
#[ignore = "needs a real GPU and cuBLAS"]
fn vector_operations_give_their_results_on_the_device() -> Result<()> {
    let gpu = gpu();
    let (blas, s) = (Blas::new(&gpu.ctx)?, &gpu.a);
    let (x, mut y) = (upload::<f16>(s, &[3, -4])?, upload::<f16>(s, &[1, 1])?);
    let mut results = upload::<f16>(s, &[9; 3])?;
    blas.dot(s, &x, &y, &mut results.slice_mut(..1)?)?;
    blas.axpy(s, 2.0, &x, &mut y).and(blas.scal(&gpu.b, -1.0, &mut y))?;
    blas.nrm2(s, &x, &mut results.slice_mut(1..2)?)?;
    blas.nrm2(s, &x.slice(..0)?, &mut results.slice_mut(2..)?)?;
    assert_eq!(s.download(&y)?, [-7_i8, 7].map(f16::from));
    assert_eq!(s.download(&results)?, [-1_i8, 5, 0].map(f16::from));

    let (x, mut sum, mut at) = (s.upload(&[1.0_f64, -5.0, 2.0])?, s.zeros(1)?, s.zeros(1)?);
    let (graph, ()) = s.capture(|s| blas.asum(s, &x, &mut sum).and(blas.iamax(s, &x, &mut at)))?;
    gpu.b.replay(&graph)?;
    assert_eq!((s.download(&sum)?, s.download(&at)?), (vec![8.0], vec![2]));
    assert_fails(blas.axpy(s, 1.0, &x, &mut sum), "y has 1 elements, and should have 3");
    Ok(())
}

#[test]
#[ignore = "needs a real GPU and cuBLAS"]
fn epilogues_follow_the_product_and_a_cached_plan_takes_each_calls_bias() -> Result<()> {
    let gpu = gpu();
    let (blas, s, [m, k, n]) = (Blas::new(&gpu.ctx)?, &gpu.a, [5, 24, 40]);
    let gelu = |x: f32| 0.5 * x * (1.0 + (0.797_884_6 * (x + 0.044_715 * x.powi(3))).tanh());
    for activation in [None, None, Some(Activation::Relu), Some(Activation::Gelu)] {
        let (a, b, bias) = (numbers(m * k), numbers(k * n), numbers(n));
        let [on_a, on_b, on_bias] = [&a, &b, &bias].map(|values| upload::<f16>(s, values).unwrap());
        let (plain, mut c) = (Matmul::new().alpha(0.5).bias(&on_bias), s.zeros::<f16>(m * n)?);
        let options = activation.map_or(plain, |activation| plain.activation(activation));
        let (left, right) = (Matrix::row_major(&on_a, m, k), Matrix::row_major(&on_b, k, n));
        let (graph, ()) = s.capture(|s| {
            blas.matmul(s, options, left, right, MatrixMut::row_major(&mut c, m, n))
        })?;
        gpu.b.replay(&graph)?;
        for (i, found) in s.download(&c)?.into_iter().enumerate() {
            let sum: f32 = (0..k).map(|at| f32::from(a[i / n * k + at] * b[at * n + i % n])).sum();
            let x = 0.5 * sum + f32::from(bias[i % n]);
            let expected = match activation {
                None => x,
                Some(Activation::Relu) => x.max(0.0),
                _ => gelu(x),
            };
            assert!(
                (found.to_f32() - expected).abs() < 0.02,
                "{activation:?}: {found}, {expected}"
            );
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a real GPU and cuBLAS"]
fn fp8_inputs_are_scaled() -> Result<()> {
    let gpu = gpu();
    let (blas, s, [m, k, n]) = (Blas::new(&gpu.ctx)?, &gpu.a, [16, 64, 32]);
    let (a, b) = (numbers(m * k), numbers(n * k));
    let small =
        |values: &[i8]| Vec::from_iter(values.iter().map(|v| F8E4M3::from_f32((*v).into())));
    let (on_a, on_b) = (s.upload(&small(&a))?, s.upload(&small(&b))?);
    let (of_a, of_b, mut c) = (s.upload(&[0.5])?, s.upload(&[4.0])?, s.zeros::<bf16>(m * n)?);
    let (left, right) = (Matrix::row_major(&on_a, m, k), Matrix::column_major(&on_b, k, n));
    let options = Matmul::new().scales(&of_a, &of_b);
    let outcome = blas.matmul(s, options, left, right, MatrixMut::row_major(&mut c, m, n));
    if gpu.ctx.device().compute_capability()? < ComputeCapability::new(8, 9) {
        assert!(!outcome.unwrap_err().is_fatal());
        return Ok(());
    }
    outcome?;
    for (i, found) in s.download(&c)?.into_iter().enumerate() {
        let sum: f32 = (0..k).map(|at| f32::from(a[i / n * k + at] * b[i % n * k + at])).sum();
        assert_eq!(found.to_f32(), 2.0 * sum);
    }
    Ok(())
}

#[test]
fn options_that_do_not_suit_a_product_are_refused() -> Result<()> {
    let gpu = gpu();
    let (blas, s) = (Blas::new(&gpu.ctx)?, &gpu.a);
    let (x, small, mut c) = (s.zeros::<f32>(256)?, s.zeros::<F8E4M3>(256)?, s.zeros::<f32>(256)?);
    let (square, fp8) = (Matrix::row_major(&x, 16, 16), Matrix::row_major(&small, 16, 16));
    let (bias, crooked, one) = (x.slice(..16)?, x.slice(1..17)?, x.slice(..1)?);
    for (options, words) in [
        (Matmul::new().bias(&x), "should have 16"),
        (Matmul::new().bias(&crooked), "multiple of 16 bytes"),
        (Matmul::new().scales(&one, &bias), "for fp8 inputs"),
    ] {
        assert_fails(
            blas.matmul(s, options, square, square, MatrixMut::row_major(&mut c, 16, 16)),
            words,
        );
    }
    for (options, words) in
        [(Matmul::new(), "column-major"), (Matmul::new().bias(&bias), "f16 or bf16")]
    {
        assert_fails(
            blas.matmul(s, options, fp8, fp8, MatrixMut::row_major(&mut c, 16, 16)),
            words,
        );
    }
    for shape in [&[][..], &[0], &[1; 4], &[usize::MAX, 2]] {
        assert_fails(Fft::<f32>::new(s, shape, 1), "one to three sizes");
        assert_fails(RealFft::<f64>::new(s, shape, 1), "one to three sizes");
    }
    Ok(())
}

/// The transform of each of a batch of signals, by its definition.
fn by_definition(signals: &[Complex64], shape: &[usize]) -> Vec<Complex64> {
    let len: usize = shape.iter().product();
    let turns = |mut i: usize, mut j: usize| -> f64 {
        let axis = |size: &usize| {
            let part = (i % size * (j % size)) as f64 / *size as f64;
            (i, j) = (i / size, j / size);
            part
        };
        shape.iter().rev().map(axis).sum()
    };
    let bin = |i: usize| {
        let terms = signals[i / len * len..][..len].iter().enumerate();
        terms.map(|(j, x)| x * Complex64::cis(-TAU * turns(i % len, j))).sum()
    };
    (0..signals.len()).map(bin).collect()
}

fn transforms<T: Real>(shape: &[usize]) -> Result<()> {
    let gpu = gpu();
    let (s, len, last) = (&gpu.a, shape.iter().product::<usize>(), shape[shape.len() - 1]);
    let assert_near = |found: Vec<Complex<T>>, expected: Vec<Complex64>| {
        assert_eq!(found.len(), expected.len());
        for (found, expected) in found.into_iter().zip(expected) {
            let error = Complex64::new(found.re.into(), found.im.into()) - expected;
            assert!(error.norm() < 1e-3, "{shape:?}: {expected} is off by {error}");
        }
    };
    let values = Vec::from_iter(numbers(3 * len).into_iter().map(f32::from));
    let exact = Vec::from_iter(values.iter().map(|x| Complex64::from(f64::from(*x))));
    let (spectra, scaled) = (by_definition(&exact, shape), exact.iter().map(|x| x * len as f64));
    let complex = |x: T| Complex { re: x, im: 0.0.into() };
    let values = Vec::from_iter(values.into_iter().map(T::from));

    let input = s.upload(&Vec::from_iter(values.iter().copied().map(complex)))?;
    let mut output = s.zeros(3 * len)?;
    // The plan is made inside the capture, and only the graph keeps it.
    let (graph, ()) = s.capture(|s| Fft::new(s, shape, 3)?.forward(s, &input, &mut output))?;
    gpu.b.replay(&graph)?;
    assert_near(s.download(&output)?, spectra.clone());
    let mut plan = Fft::new(s, shape, 3)?;
    plan.inverse_in_place(&gpu.b, &mut output)?;
    assert_near(s.download(&output)?, scaled.clone().collect());
    assert_fails(plan.forward_in_place(s, &mut output.slice_mut(1..)?), "should have");

    let (mut plan, mut signal) = (RealFft::new(s, shape, 3)?, s.upload(&values)?);
    let mut spectrum = s.zeros(plan.spectrum_len())?;
    stall(s);
    plan.forward(s, &signal, &mut spectrum)?;
    let half = spectra.chunks(last).flat_map(|row| &row[..=last / 2]);
    assert_near(s.download(&spectrum)?, half.copied().collect());
    plan.inverse(&gpu.b, &mut spectrum, &mut signal)?;
    assert_near(s.download(&signal)?.into_iter().map(complex).collect(), scaled.collect());
    let longer = s.zeros::<T>(3 * len + 1)?;
    assert_fails(plan.forward(s, &longer.slice(1..)?, &mut spectrum), "must start at a multiple");
    Ok(())
}

#[test]
#[ignore = "needs a real GPU and cuFFT"]
fn transforms_agree_with_their_definition_in_one_to_three_dimensions() -> Result<()> {
    let shapes = [&[16][..], &[15], &[4, 6], &[2, 3, 5]];
    shapes.into_iter().try_for_each(|shape| transforms::<f32>(shape).and(transforms::<f64>(shape)))
}

fn draws<T: Real>() -> Result<()> {
    let gpu = gpu();
    let (s, mut random) = (&gpu.a, Random::new(&gpu.a, 1)?);
    let fetch = |x: &_| {
        Ok::<Vec<f64>, cuda_safe::Error>(
            s.download::<cuda_safe::Buffer<T>>(x)?.into_iter().map(T::into).collect(),
        )
    };
    for (start, len) in [(0, 0), (0, 1), (1, 1), (1, 2), (0, 7), (1, 8), (1, 9)] {
        let mut x = s.zeros::<T>(12)?;
        random.normal(&gpu.b, 100.0.into(), 1.0.into(), &mut x.slice_mut(start..start + len)?)?;
        let written = fetch(&x)?.into_iter().map(|x| (90.0..110.0).contains(&x));
        assert!(written.eq((0..12).map(|i| (start..start + len).contains(&i))), "{start}, {len}");
    }
    let mut x = s.zeros::<T>(100_001)?;
    let mean = |values: Vec<f64>| values.iter().sum::<f64>() / values.len() as f64;
    random.log_normal(s, 1.0.into(), 0.5.into(), &mut x)?;
    assert!((mean(fetch(&x)?.into_iter().map(f64::ln).collect()) - 1.0).abs() < 0.01);
    assert_fails(random.normal(s, 0.0.into(), (-1.0).into(), &mut x), "deviation -1");

    let (graph, ()) = s.capture(|s| random.uniform(s, &mut x))?;
    drop(random);
    let [first, second] = [s, &gpu.b].map(|s| s.replay(&graph).and_then(|()| fetch(&x)).unwrap());
    assert!(first.iter().zip(&second).filter(|(a, b)| a == b).count() < 10);
    assert!(first.iter().all(|x| *x > 0.0 && *x <= 1.0) && (mean(second) - 0.5).abs() < 0.01);
    Ok(())
}

#[test]
#[ignore = "needs a real GPU and cuRAND"]
fn random_numbers_fill_any_range_and_are_new_at_each_replay() -> Result<()> {
    draws::<f32>().and_then(|()| draws::<f64>())
}
