//! cuBLASLt's matrix product, with fused epilogues and fp8.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::hash::{Hash, Hasher};
use std::{mem, ptr};

use cuda_safe::{Context, Error, Memory, Result, Stream, View, check};
use cuda_sys::cublas::*;
use cuda_sys::cublaslt::*;
use cuda_sys::runtime::{CUDA_R_16F, CUDA_R_32F, CUDA_R_64F, cudaDataType};
use rustc_hash::FxHashMap;

use crate::blas::{Call, Factor, operation};
use crate::handle::{Handle, check_alignment, check_len};
use crate::matrix::{Layout, Shapes};
use crate::types::type_of;
use crate::{Blas, Element, Float, Matrix, MatrixMut};

/// A handle forgets its plans when it has this many.
const MOST_PLANS: usize = 1024;

/// The alignment that cuBLASLt needs of a bias, of a scale and of fp8 matrices.
const VECTOR_BYTES: usize = 16;

/// The function that a product's elements go through last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// GELU, in its approximation by `tanh`.
    Gelu,
}

/// The options of [`Blas::matmul`], for an output of `C`.
///
/// ```no_run
/// # cuda_sim::install_if_no_gpu();
/// use cuda_math::{Activation, Blas, Matmul, Matrix, MatrixMut};
///
/// let ctx = cuda_safe::Context::primary(0)?;
/// let (stream, blas) = (ctx.new_stream()?, Blas::new(&ctx)?);
/// let (x, w) = (stream.zeros::<f32>(8 * 16)?, stream.zeros::<f32>(16 * 32)?);
/// let (bias, mut y) = (stream.zeros::<f32>(32)?, stream.zeros::<f32>(8 * 32)?);
///
/// let (x, w) = (Matrix::row_major(&x, 8, 16), Matrix::row_major(&w, 16, 32));
/// let fused = Matmul::new().bias(&bias).activation(Activation::Gelu);
/// blas.matmul(&stream, fused, x, w, MatrixMut::row_major(&mut y, 8, 32))?;
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Matmul<'a, C: Float> {
    factors: [f64; 2],
    bias: Option<View<'a, C>>,
    activation: Option<Activation>,
    scales: [Option<View<'a, f32>>; 2],
}

impl<'a, C: Float> Matmul<'a, C> {
    /// Describes the plain product, `c = a b`.
    pub fn new() -> Self {
        Self { factors: [1.0, 0.0], bias: None, activation: None, scales: [None; 2] }
    }

    /// Multiplies the product by `alpha`.
    pub fn alpha(self, alpha: C::Scalar) -> Self {
        Self { factors: [alpha.into(), self.factors[1]], ..self }
    }

    /// Adds the old output, times `beta`.
    pub fn beta(self, beta: C::Scalar) -> Self {
        Self { factors: [self.factors[0], beta.into()], ..self }
    }

    /// Adds this vector to each row of a row-major output, or to each column of a column-major one.
    pub fn bias(self, bias: &'a impl Memory<Item = C>) -> Self {
        Self { bias: Some(bias.view()), ..self }
    }

    /// Applies a function to the result.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// Multiplies each fp8 input by its scale, which is one element in device memory.
    pub fn scales(self, a: &'a impl Memory<Item = f32>, b: &'a impl Memory<Item = f32>) -> Self {
        Self { scales: [Some(a.view()), Some(b.view())], ..self }
    }

    fn epilogue(&self) -> cublasLtEpilogue_t {
        match (self.activation, self.bias.is_some()) {
            (None, false) => CUBLASLT_EPILOGUE_DEFAULT,
            (None, true) => CUBLASLT_EPILOGUE_BIAS,
            (Some(Activation::Relu), false) => CUBLASLT_EPILOGUE_RELU,
            (Some(Activation::Relu), true) => CUBLASLT_EPILOGUE_RELU_BIAS,
            (Some(Activation::Gelu), false) => CUBLASLT_EPILOGUE_GELU,
            (Some(Activation::Gelu), true) => CUBLASLT_EPILOGUE_GELU_BIAS,
        }
    }

    /// Fails unless the vectors suit the product.
    #[inline(always)]
    #[track_caller]
    fn check(&self, shapes: &Shapes, is_fp8: bool) -> Result<()> {
        let refuse = |text: &str| Err(Error::invalid_argument(text));
        if let Some(bias) = self.bias {
            check_len("the bias", bias.len(), shapes.c.rows)?;
            check_alignment("the bias", bias.device_ptr(), VECTOR_BYTES)?;
            if is_fp8 && size_of::<C>() != 2 {
                return refuse("with fp8 inputs, a bias needs an output of f16 or bf16");
            }
        }
        for scale in self.scales.iter().flatten() {
            check_len("a scale", scale.len(), 1)?;
            check_alignment("a scale", scale.device_ptr(), VECTOR_BYTES)?;
            if !is_fp8 {
                return refuse("scales are for fp8 inputs; use `alpha` for others");
            }
        }
        if is_fp8 && (!shapes.a.row_major || shapes.b.row_major) {
            return refuse("with fp8 inputs, A must be row-major and B column-major");
        }
        if shapes.a.columns == 0 {
            return refuse("A has no columns, which cuBLASLt does not allow; use `gemm`");
        }
        Ok(())
    }
}

impl<C: Float> Default for Matmul<'_, C> {
    fn default() -> Self {
        Self::new()
    }
}

impl Blas {
    /// Queues `c = activation(alpha a b + beta c + bias)` through cuBLASLt. The first call for a shape
    /// chooses an algorithm, and later ones reuse it.
    ///
    /// fp8 inputs need compute capability 8.9, a row-major `a` and a column-major `b`. Their starts,
    /// sizes and leading dimensions must be multiples of 16 bytes.
    ///
    /// # Errors
    ///
    /// It fails as [`gemm`](Self::gemm) does, and with `InvalidArgument` in these cases too: `a` has no
    /// columns; a bias or a scale has the wrong length or is not aligned to 16 bytes; scales are given
    /// without fp8 inputs; fp8 inputs have the wrong layout, or a bias without a 16-bit output. If
    /// cuBLASLt has no algorithm for the product on this GPU, the error is `InvalidArgument` or
    /// `Library`.
    #[doc(alias = "cublasLtMatmul")]
    #[track_caller]
    pub fn matmul<A: Element, B: Element, C: Float>(
        &self,
        stream: &Stream,
        options: Matmul<'_, C>,
        a: Matrix<'_, A>,
        b: Matrix<'_, B>,
        c: MatrixMut<'_, C>,
    ) -> Result<()> {
        let shapes = Shapes::new(&a, &b, &c)?;
        if shapes.c.is_empty() {
            return Ok(());
        }
        options.check(&shapes, size_of::<A>() == 1 || size_of::<B>() == 1)?;
        let inputs = [
            alignment::<A>(a.view.device_ptr().as_raw(), a.layout),
            alignment::<B>(b.view.device_ptr().as_raw(), b.layout),
        ];
        let key = Key {
            shapes,
            inputs: shapes.ordered((type_of::<A>(), inputs[0]), (type_of::<B>(), inputs[1])),
            output: (type_of::<C>(), alignment::<C>(c.view.device_ptr().as_raw(), c.layout)),
            compute: self.compute_type::<A, C>(),
            epilogue: options.epilogue(),
            scaled: options.scales[0].is_some(),
            bias_alignment: options
                .bias
                .map_or(0, |bias| 1 << (bias.device_ptr().as_raw() | 256).trailing_zeros()),
        };
        let [alpha, beta] = options.factors;
        let (alpha, beta) = (Factor::new(alpha, key.compute), Factor::new(beta, key.compute));
        let Matmul { bias, scales: [of_a, of_b], .. } = options;
        let operands = (a.view, b.view, c.view, bias, of_a, of_b);
        self.run(stream, operands, |call, (a, b, c, bias, of_a, of_b)| {
            let Call { handle, stream: raw, workspace: (workspace, bytes), plans } = call;
            let (shapes, bias) = (&key.shapes, bias.cast());
            let vectors = (bias, shapes.ordered(of_a, of_b));
            let plan = plans.get(stream.context(), handle.cast(), &key, vectors, bytes)?;
            let ([a, b], c) = (shapes.ordered(a.cast(), b.cast()), c.cast::<c_void>());
            let [of_a, of_b, of_c] = &plan.layouts;
            // SAFETY: each matrix lies within its memory, and the algorithm was chosen for its alignment.
            #[rustfmt::skip]
            let outcome = unsafe {
                check!(cublasLtMatmul(
                    handle.cast(), plan.operation.raw, alpha.as_ptr(), a, of_a.raw, b, of_b.raw,
                    beta.as_ptr(), c, of_c.raw, c, of_c.raw, &plan.algorithm, workspace, bytes, raw
                ))
            };
            outcome
        })
    }
}

/// The largest power of two, up to 256, that divides the start of every row or column.
fn alignment<T>(start: u64, layout: Layout) -> u32 {
    let steps = (layout.leading | if layout.count > 1 { layout.stride } else { 0 }) as u64;
    1 << (start | steps.wrapping_mul(size_of::<T>() as u64) | 256).trailing_zeros()
}

/// All that the choice of an algorithm depends on. Each matrix has its type and its alignment.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    shapes: Shapes,
    inputs: [(cudaDataType, u32); 2],
    output: (cudaDataType, u32),
    compute: cublasComputeType_t,
    epilogue: cublasLtEpilogue_t,
    scaled: bool,
    /// The choice of algorithm depends on how the bias is aligned too.
    bias_alignment: u32,
}

/// Only the sizes are hashed, since every call pays for that and few plans have the same ones.
impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Shapes { a, c, .. } = &self.shapes;
        (c.rows, c.columns, a.columns, c.count).hash(state);
    }
}

/// The addresses of the bias and of the two scales, each of which may be null.
type Vectors = (*const c_void, [*const f32; 2]);

struct Plan {
    operation: Handle<cublasLtMatmulDesc_t>,
    layouts: [Handle<cublasLtMatrixLayout_t>; 3],
    algorithm: cublasLtMatmulAlgo_t,
}

#[derive(Default)]
pub(crate) struct Plans {
    all: Vec<Plan>,
    positions: FxHashMap<Key, usize>,
}

/// Sets an attribute of a descriptor to a value of the attribute's own type.
macro_rules! set {
    ($function:ident($handle:expr, $attribute:expr, $value:expr)) => {{
        let value = $value;
        check!($function(
            $handle.raw,
            $attribute,
            ptr::from_ref(&value).cast(),
            size_of_val(&value)
        ))
    }};
}

impl Plans {
    /// Returns the plan for `key`, set to these vectors.
    #[inline]
    fn get(
        &mut self,
        ctx: &Context,
        handle: cublasLtHandle_t,
        key: &Key,
        vectors: Vectors,
        workspace_bytes: usize,
    ) -> Result<&Plan> {
        let index = match self.positions.get(key) {
            Some(index) => *index,
            None => self.add(ctx, handle, key, vectors, workspace_bytes)?,
        };
        self.all[index].point_to(vectors).map(|()| &self.all[index])
    }

    /// Makes a plan, and returns its position.
    #[cold]
    fn add(
        &mut self,
        ctx: &Context,
        handle: cublasLtHandle_t,
        key: &Key,
        vectors: Vectors,
        workspace_bytes: usize,
    ) -> Result<usize> {
        if self.all.len() >= MOST_PLANS {
            *self = Self::default();
        }
        let mut plan = Plan::describe(ctx, key)?;
        plan.point_to(vectors)?;
        plan.algorithm = plan.choose(ctx, handle, key, workspace_bytes)?;
        self.positions.insert(*key, self.all.len());
        self.all.push(plan);
        Ok(self.all.len() - 1)
    }
}

impl Plan {
    fn describe(ctx: &Context, key: &Key) -> Result<Self> {
        let Key { shapes: Shapes { a, b, c, .. }, inputs, output, compute, epilogue, .. } = *key;
        let factors = match compute {
            CUBLAS_COMPUTE_16F => CUDA_R_16F,
            CUBLAS_COMPUTE_64F => CUDA_R_64F,
            _ => CUDA_R_32F,
        };
        // SAFETY: the outputs are valid, each attribute has its own type, and an algorithm is plain data.
        unsafe {
            let layout = |of: Layout, ty: cudaDataType| -> Result<_> {
                let ([rows, columns], leading) = (of.runs().map(|n| n as u64), of.leading as i64);
                let create = |raw: &mut _| {
                    check!(cublasLtMatrixLayoutCreate(raw, ty, rows, columns, leading))
                };
                let destroy = |raw| check!(cublasLtMatrixLayoutDestroy(raw));
                let new = Handle::new(ctx, ptr::null_mut(), create, destroy)?;
                let (count, stride) = (
                    CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                    CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                );
                set!(cublasLtMatrixLayoutSetAttribute(new, count, c.count as i32))?;
                set!(cublasLtMatrixLayoutSetAttribute(new, stride, of.stride as i64))?;
                Ok(new)
            };
            let create = |raw: &mut _| check!(cublasLtMatmulDescCreate(raw, compute, factors));
            let destroy = |raw| check!(cublasLtMatmulDescDestroy(raw));
            let new = Handle::new(ctx, ptr::null_mut(), create, destroy)?;
            set!(cublasLtMatmulDescSetAttribute(new, CUBLASLT_MATMUL_DESC_TRANSA, operation(a)))?;
            set!(cublasLtMatmulDescSetAttribute(new, CUBLASLT_MATMUL_DESC_TRANSB, operation(b)))?;
            set!(cublasLtMatmulDescSetAttribute(new, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue))?;
            let layouts = [layout(a, inputs[0].0)?, layout(b, inputs[1].0)?, layout(c, output.0)?];
            Ok(Self { operation: new, layouts, algorithm: mem::zeroed() })
        }
    }

    #[inline]
    fn point_to(&self, (bias, [of_a, of_b]): Vectors) -> Result<()> {
        let all = [
            (CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias),
            (CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, of_a.cast()),
            (CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, of_b.cast()),
        ];
        // SAFETY: each of these attributes is a pointer.
        all.into_iter().filter(|(_, start)| !start.is_null()).try_for_each(
            |(which, start)| unsafe {
                set!(cublasLtMatmulDescSetAttribute(self.operation, which, start))
            },
        )
    }

    fn choose(
        &self,
        ctx: &Context,
        handle: cublasLtHandle_t,
        key: &Key,
        workspace_bytes: usize,
    ) -> Result<cublasLtMatmulAlgo_t> {
        let limits = [
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, key.inputs[0].1),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, key.inputs[1].1),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, key.output.1),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, key.output.1),
            // Partial sums are not rounded to the output's type.
            (
                CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE.0 as _,
            ),
        ];
        let [a, b, c] = self.layouts.each_ref().map(|layout| layout.raw);
        // SAFETY: the outputs are valid, each attribute has its own type, and the result is plain data.
        unsafe {
            let create = |raw: &mut _| check!(cublasLtMatmulPreferenceCreate(raw));
            let destroy = |raw| check!(cublasLtMatmulPreferenceDestroy(raw));
            let wish = Handle::new(ctx, ptr::null_mut(), create, destroy)?;
            let room = CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
            set!(cublasLtMatmulPreferenceSetAttribute(wish, room, workspace_bytes as u64))?;
            for (which, value) in limits {
                set!(cublasLtMatmulPreferenceSetAttribute(wish, which, value))?;
            }
            let (mut best, mut found) = (mem::zeroed::<cublasLtMatmulHeuristicResult_t>(), 0);
            let (what, wish) = (self.operation.raw, wish.raw);
            check!(cublasLtMatmulAlgoGetHeuristic(
                handle, what, a, b, c, c, wish, 1, &mut best, &mut found
            ))?;
            let none = "cuBLASLt has no algorithm for these types, sizes and alignments on this GPU; \
                 align each matrix and leading dimension to 16 bytes, or use `gemm`";
            (found > 0).then_some(best.algo).ok_or_else(|| Error::invalid_argument(none))
        }
    }
}
