//! cuBLAS's matrix product, computed on the host.

use cuda_sys::runtime::*;
use half::{bf16, f16};

use super::touch::Toucher;
use super::{Id, Result, Work, World, invalid};
use crate::exec::Fault;

/// One column-major operand, as cuBLAS is told of it.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    pub(crate) start: u64,
    pub(crate) ty: cudaDataType,
    pub(crate) leading: i32,
    pub(crate) stride: i64,
    pub(crate) transposed: bool,
}

/// `c = alpha a b + beta c`, where `a` is `m` by `k` and `b` is `k` by `n`, `count` times.
#[derive(Clone)]
pub(crate) struct Gemm {
    pub(crate) sizes: [i32; 3],
    pub(crate) count: i32,
    pub(crate) factors: [f64; 2],
    pub(crate) operands: [Operand; 3],
}

impl Operand {
    fn element_bytes(self) -> Option<usize> {
        match self.ty {
            CUDA_R_16F | CUDA_R_16BF => Some(2),
            CUDA_R_32F => Some(4),
            CUDA_R_64F => Some(8),
            _ => None,
        }
    }

    fn column(self, matrix: i32, column: usize) -> u64 {
        let offset = i64::from(matrix) * self.stride + column as i64 * i64::from(self.leading);
        self.start.wrapping_add_signed(offset * self.element_bytes().unwrap_or(0) as i64)
    }

    fn read(
        self,
        memory: &mut Toucher<'_>,
        start: u64,
        len: usize,
    ) -> std::result::Result<Vec<f64>, Fault> {
        let bytes = memory.read(start, len * self.element_bytes().unwrap_or(0))?;
        fn all<const N: usize>(bytes: &[u8], decode: impl Fn([u8; N]) -> f64) -> Vec<f64> {
            bytes.as_chunks().0.iter().copied().map(decode).collect()
        }
        Ok(match self.ty {
            CUDA_R_16F => all(&bytes, |bits| f16::from_le_bytes(bits).to_f32_const().into()),
            CUDA_R_16BF => all(&bytes, |bits| bf16::from_le_bytes(bits).to_f32().into()),
            CUDA_R_32F => all(&bytes, |bits| f32::from_le_bytes(bits).into()),
            _ => all(&bytes, f64::from_le_bytes),
        })
    }

    fn encode(self, values: &[f64]) -> Vec<u8> {
        let values = values.iter().copied();
        match self.ty {
            CUDA_R_16F => values.flat_map(|value| f16::from_f64(value).to_le_bytes()).collect(),
            CUDA_R_16BF => values.flat_map(|value| bf16::from_f64(value).to_le_bytes()).collect(),
            CUDA_R_32F => values.flat_map(|value| (value as f32).to_le_bytes()).collect(),
            _ => values.flat_map(f64::to_le_bytes).collect(),
        }
    }

    /// Reads the columns, as they are stored, of a matrix that is used as `rows` by `columns`.
    fn read_all(
        self,
        memory: &mut Toucher<'_>,
        matrix: i32,
        [rows, columns]: [usize; 2],
    ) -> std::result::Result<Vec<Vec<f64>>, Fault> {
        let (len, count) = if self.transposed { (columns, rows) } else { (rows, columns) };
        let count = if len == 0 { 0 } else { count };
        (0..count).map(|column| self.read(memory, self.column(matrix, column), len)).collect()
    }
}

impl World {
    pub(crate) fn queue_gemm(&mut self, what: &str, stream: Id, gemm: Gemm) -> Result {
        let [m, n, k] = gemm.sizes;
        for (operand, [rows, columns]) in gemm.operands.into_iter().zip([[m, k], [k, n], [m, n]]) {
            let Some(bytes) = operand.element_bytes() else {
                return invalid("the simulator multiplies only f16, bf16, f32 and f64");
            };
            let stored_rows = if operand.transposed { columns } else { rows };
            if rows.min(columns).min(gemm.count) < 0
                || operand.leading < stored_rows.max(1)
                || !operand.start.is_multiple_of(bytes as u64)
            {
                return invalid("a size, a leading dimension or an alignment is wrong");
            }
        }
        if m > 0 && n > 0 {
            self.enqueue(stream, what, Work::Gemm(gemm));
        }
        Ok(())
    }
}

impl Gemm {
    /// Sums in `f64`, whatever the compute type.
    pub(super) fn run(&self, memory: &mut Toucher<'_>) -> std::result::Result<(), Fault> {
        let ([m, n, k], [alpha, beta]) = (self.sizes.map(|size| size as usize), self.factors);
        let [a, b, c] = self.operands;
        for matrix in 0..self.count {
            let (left, right) =
                (a.read_all(memory, matrix, [m, k])?, b.read_all(memory, matrix, [k, n])?);
            #[expect(clippy::needless_range_loop, reason = "it is either index of `right`")]
            for column in 0..n {
                let factor =
                    |at: usize| if b.transposed { right[at][column] } else { right[column][at] };
                let (factors, mut sums) = (Vec::from_iter((0..k).map(factor)), vec![0.0; m]);
                for (index, stored) in left.iter().enumerate() {
                    if a.transposed {
                        sums[index] = stored.iter().zip(&factors).map(|(a, b)| a * b).sum();
                    } else {
                        sums.iter_mut().zip(stored).for_each(|(sum, a)| *sum += a * factors[index]);
                    }
                }
                let start = c.column(matrix, column);
                let old = if beta == 0.0 { vec![0.0; m] } else { c.read(memory, start, m)? };
                sums.iter_mut().zip(old).for_each(|(sum, old)| *sum = alpha * *sum + beta * old);
                memory.write(start, &c.encode(&sums))?;
            }
        }
        Ok(())
    }
}
