//! cuBLAS's matrix products, which the simulator runs too.

use std::thread;

use cuda_math::{Blas, Compute, Float, Matrix, MatrixMut, Product};
use cuda_safe::half::{bf16, f16};
use cuda_safe::{Buffer, ErrorKind, Result, Stream};
use cuda_tests::{gpu, stall};

/// Small whole numbers, which every type holds exactly.
pub(crate) fn numbers(len: usize) -> Vec<i8> {
    (0..len).map(|_| fastrand::i8(-2..=2)).collect()
}

pub(crate) fn upload<T: Float + From<i8>>(stream: &Stream, values: &[i8]) -> Result<Buffer<T>> {
    stream.upload(&Vec::from_iter(values.iter().copied().map(T::from)))
}

/// Two products of 3 by 5 and 5 by 4, with padding everywhere, in each of the eight layouts.
fn products<T, C>(blas: &Blas, s: &Stream) -> Result<()>
where
    T: Float + From<i8>,
    C: Product<T> + From<i8> + Into<f64>,
{
    const LEADING: usize = 7;
    const STRIDE: usize = 41;
    for layouts in 0..8 {
        let by_rows = |operand: usize| layouts >> operand & 1 == 1;
        let at = |operand: usize, matrix: usize, row: usize, column: usize| {
            let (outer, inner) = if by_rows(operand) { (row, column) } else { (column, row) };
            1 + matrix * STRIDE + outer * LEADING + inner
        };
        let [a, b, mut c] = [(); 3].map(|()| numbers(2 * STRIDE));
        let (on_a, on_b, mut on_c) =
            (upload::<T>(s, &a)?, upload::<T>(s, &b)?, upload::<C>(s, &c)?);
        let (on_a, on_b, mut out) = (on_a.slice(1..)?, on_b.slice(1..)?, on_c.slice_mut(1..)?);
        let input = |operand: usize, memory, rows, columns| match by_rows(operand) {
            true => Matrix::row_major(memory, rows, columns).leading_dimension(LEADING),
            false => Matrix::column_major(memory, rows, columns).leading_dimension(LEADING),
        };
        let out = match by_rows(2) {
            true => MatrixMut::row_major(&mut out, 3, 4),
            false => MatrixMut::row_major(&mut out, 4, 3).transposed(),
        };
        let (left, right) = (input(0, &on_a, 3, 5).batch(2, STRIDE), input(1, &on_b, 5, 4));
        let out = out.leading_dimension(LEADING).batch(2, STRIDE);
        blas.gemm(s, 2.0_f32.into(), left, right, (-1.0_f32).into(), out)?;

        for (matrix, row, column) in (0..24).map(|i| (i / 12, i / 4 % 3, i % 4)) {
            let sum: i8 = (0..5).map(|k| a[at(0, matrix, row, k)] * b[at(1, 0, k, column)]).sum();
            let old = &mut c[at(2, matrix, row, column)];
            *old = 2 * sum - *old;
        }
        let found: Vec<f64> = s.download(&on_c)?.into_iter().map(C::into).collect();
        assert_eq!(found, Vec::from_iter(c.into_iter().map(f64::from)), "layouts {layouts:03b}");
    }
    Ok(())
}

#[test]
fn every_type_layout_and_compute_type_gives_the_product_and_leaves_the_padding() -> Result<()> {
    let gpu = gpu();
    let (blas, s) = (Blas::new(&gpu.ctx)?, &gpu.a);
    products::<f16, f16>(&blas, s)?;
    products::<bf16, bf16>(&blas, s)?;
    products::<f16, f32>(&blas, s)?;
    products::<bf16, f32>(&blas, s)?;
    products::<f64, f64>(&blas, s)?;
    products::<f16, f16>(&blas.with_compute(Compute::F16), s)?;
    let all = [Compute::Full, Compute::Tf32, Compute::Bf16, Compute::F16];
    all.into_iter().try_for_each(|compute| products::<f32, f32>(&blas.with_compute(compute), s))
}

#[test]
fn vectors_empty_products_and_heads_that_lie_side_by_side_work() -> Result<()> {
    let gpu = gpu();
    let (blas, s) = (Blas::new(&gpu.ctx)?, &gpu.a);
    let (a, x) = (s.upload(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0])?, s.upload(&[1.0, 0.0, 2.0])?);
    let (mut y, none) = (s.upload(&[f32::NAN; 2])?, s.zeros::<f32>(0)?);
    blas.gemv(s, 1.0, Matrix::row_major(&a, 2, 3), &x, 0.0, &mut y)?;
    blas.gemv(s, 1.0, Matrix::row_major(&none, 2, 0), &none, 2.0, &mut y)?;
    blas.gemv(s, 1.0, Matrix::row_major(&none, 0, 3), &x, 0.0, &mut y.slice_mut(..0)?)?;
    assert_eq!(s.download(&y)?, [14.0, 32.0]);

    let mut out = s.zeros::<f32>(6)?;
    let heads = MatrixMut::row_major(&mut out, 2, 1).leading_dimension(3).batch(3, 1);
    let columns = Matrix::row_major(&a, 2, 1).leading_dimension(3).batch(3, 1);
    blas.gemm(s, 1.0, columns, Matrix::row_major(&x, 1, 1).batch(3, 1), 0.0, heads)?;
    assert_eq!(s.download(&out)?, [1.0, 0.0, 6.0, 4.0, 0.0, 12.0]);
    Ok(())
}

#[test]
fn shapes_that_do_not_fit_are_refused_before_the_library_sees_them() -> Result<()> {
    let gpu = gpu();
    let (blas, s) = (Blas::new(&gpu.ctx)?, &gpu.a);
    let (memory, mut c) = (s.zeros::<f32>(4)?, s.upload(&[7.0_f32; 8])?);
    let (square, huge) = (Matrix::row_major(&memory, 2, 2), i32::MAX as usize);
    let mut refuse = |a, (count, stride), words: &str| {
        let c = MatrixMut::row_major(&mut c, 2, 2).batch(count, stride);
        let error = blas.gemm(s, 1.0, a, square, 0.0, c).unwrap_err();
        assert!(error.to_string().contains(words) && error.location().file() == file!(), "{error}");
        error.kind()
    };
    assert_eq!(refuse(square.leading_dimension(3), (1, 0), "needs 5"), ErrorKind::OutOfBounds);
    refuse(square.leading_dimension(1), (1, 0), "at least 2");
    refuse(square.batch(2, 1), (2, 4), "needs 5");
    refuse(square.batch(huge, usize::MAX), (1, 0), "its memory has 4");
    refuse(Matrix::row_major(&memory, huge, huge), (1, 0), "its memory has 4");
    refuse(Matrix::row_major(&memory, usize::MAX, 0), (1, 0), "limit");
    refuse(Matrix::row_major(&memory, 1, 4), (1, 0), "A is 1 by 4 and B is 2 by 2");
    refuse(square.batch(3, 0), (2, 4), "batches of 3, 1 and 2");
    refuse(square, (2, 3), "overlap");
    refuse(square, (2, 5), "C is 2 of 2 by 2 and needs 9");
    let error = blas.gemv(s, 1.0, square, &memory, 0.0, &mut c).unwrap_err();
    assert!(error.to_string().contains("x has 4 elements, and should have 2"), "{error}");

    let other = gpu.ctx.device().new_context()?.new_stream()?;
    let error = blas.gemm(&other, 1.0, square, square, 0.0, MatrixMut::row_major(&mut c, 2, 2));
    assert_eq!(
        (error.unwrap_err().kind(), s.download(&c)?),
        (ErrorKind::WrongContext, vec![7.0; 8])
    );
    Ok(())
}

fn double(blas: &Blas, s: &Stream, two: &Buffer<f32>, x: &Buffer<f32>) -> Result<Buffer<f32>> {
    let mut y = s.zeros(1)?;
    blas.gemv(s, 1.0, Matrix::row_major(two, 1, 1), x, 0.0, &mut y).map(|()| y)
}

#[test]
fn one_object_serves_many_threads_streams_and_graphs_that_outlive_it() -> Result<()> {
    let gpu = gpu();
    let (blas, two) = (Blas::new(&gpu.ctx)?, gpu.a.upload(&[2.0])?);
    let work = |start: f32| {
        let (own, x) = (gpu.ctx.new_stream()?, gpu.a.upload(&[start])?);
        // The capture comes first, so that it may have to make the handle and the workspace.
        let chain = |s: &Stream| double(&blas, s, &two, &double(&blas, s, &two, &x)?);
        let (graph, y) = own.capture(chain)?;
        stall(&gpu.b);
        let z = double(&blas, &own, &two, &chain(&gpu.b)?)?;
        assert_eq!(gpu.a.download(&z)?, [8.0 * start]);
        Ok((graph, y, start))
    };
    let graphs = thread::scope(|scope| {
        let threads = [1.0, 2.0, 3.0, 4.0].map(|start| scope.spawn(move || work(start)));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Result<Vec<_>>>()
    })?;
    drop(blas);
    for (graph, y, start) in graphs {
        gpu.ctx.new_stream()?.replay(&graph)?;
        assert_eq!(gpu.a.download(&y)?, [4.0 * start]);
    }
    Ok(())
}

#[test]
fn dropping_it_inside_a_capture_spoils_nothing() -> Result<()> {
    let gpu = gpu();
    let (x, mut y) = (gpu.a.upload(&[3.0_f32])?, gpu.a.zeros::<f32>(1)?);
    let (graph, ()) = gpu.a.capture(|s| {
        let [left, right] = [(); 2].map(|()| Matrix::row_major(&x, 1, 1));
        Blas::new(&gpu.ctx)?.gemm(s, 1.0, left, right, 0.0, MatrixMut::row_major(&mut y, 1, 1))
    })?;
    gpu.a.replay(&graph)?;
    assert_eq!(gpu.a.download(&y)?, [9.0]);
    Ok(())
}
