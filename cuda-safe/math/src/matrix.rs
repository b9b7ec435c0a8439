//! Matrices in flat memory, and the checks that keep a library inside that memory.

use cuda_safe::{Error, Memory, MemoryMut, Pod, Result, View, ViewMut};

/// Where the elements of a matrix, or of a batch of matrices, lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) row_major: bool,
    pub(crate) leading: usize,
    pub(crate) count: usize,
    pub(crate) stride: usize,
}

/// A matrix that a call reads. It is checked against its memory when it is used.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// # use cuda_math::Matrix;
/// let memory = cuda_safe::Context::primary(0)?.new_stream()?.zeros::<f32>(10 * 512)?;
/// // Ten tokens, each with eight heads of 64 values, as eight matrices of 10 by 64.
/// let heads = Matrix::row_major(&memory, 10, 64).leading_dimension(512).batch(8, 64);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a, T> {
    pub(crate) view: View<'a, T>,
    pub(crate) layout: Layout,
}

/// A matrix that a call writes. It has the same constructors and options as a [`Matrix`].
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_math::MatrixMut;
///
/// let mut memory = cuda_safe::Context::primary(0)?.new_stream()?.zeros::<f32>(4 * 8)?;
/// // The left half of a matrix of 4 rows and 8 columns.
/// let left = MatrixMut::row_major(&mut memory, 4, 4).leading_dimension(8);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Debug)]
pub struct MatrixMut<'a, T> {
    pub(crate) view: ViewMut<'a, T>,
    pub(crate) layout: Layout,
}

macro_rules! describe {
    ($matrix:ident, $memory:ty, $view:ident) => {
        impl<'a, T: Pod> $matrix<'a, T> {
            /// Describes a matrix whose rows follow each other, as in C and PyTorch.
            #[inline]
            pub fn row_major(memory: $memory, rows: usize, columns: usize) -> Self {
                Self { view: memory.$view(), layout: Layout::dense(columns, rows).transposed() }
            }

            /// Describes a matrix whose columns follow each other, as in Fortran and cuBLAS.
            #[inline]
            pub fn column_major(memory: $memory, rows: usize, columns: usize) -> Self {
                Self { view: memory.$view(), layout: Layout::dense(rows, columns) }
            }

            /// Sets the distance, in elements, from each row of a row-major matrix to the next, or
            /// from each column of a column-major one.
            #[must_use]
            pub fn leading_dimension(self, leading: usize) -> Self {
                Self { layout: Layout { leading, ..self.layout }, ..self }
            }

            /// Describes `count` matrices, each `stride` elements after the one before. An input with a
            /// count of 1 is used for every matrix of the output's batch.
            #[must_use]
            pub fn batch(self, count: usize, stride: usize) -> Self {
                Self { layout: Layout { count, stride, ..self.layout }, ..self }
            }

            /// Swaps its rows and columns. Nothing is copied.
            #[must_use]
            pub fn transposed(self) -> Self {
                Self { layout: self.layout.transposed(), ..self }
            }
        }
    };
}

describe!(Matrix, &'a impl Memory<Item = T>, view);
describe!(MatrixMut, &'a mut impl MemoryMut<Item = T>, view_mut);

impl Layout {
    #[inline]
    fn dense(rows: usize, columns: usize) -> Self {
        Self { rows, columns, row_major: false, leading: rows.max(1), count: 1, stride: 0 }
    }

    #[inline]
    fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, row_major: !self.row_major, ..self }
    }

    /// The length of the runs of elements that are contiguous, and their number.
    #[inline]
    pub(crate) fn runs(self) -> [usize; 2] {
        if self.row_major { [self.columns, self.rows] } else { [self.rows, self.columns] }
    }

    #[inline]
    pub(crate) fn is_empty(self) -> bool {
        self.rows == 0 || self.columns == 0 || self.count == 0
    }

    /// How many elements one matrix covers, from its first to its last. It must not be empty.
    #[inline]
    fn span(self) -> u128 {
        let [len, runs] = self.runs();
        (runs - 1) as u128 * self.leading as u128 + len as u128
    }

    /// Fails unless cuBLAS can be told of it, and it lies within `len` elements. Returns it with the
    /// stride that a library should be given.
    #[inline(always)]
    #[track_caller]
    fn checked(self, name: &'static str, len: usize) -> Result<Self> {
        let Self { rows, columns, leading, count, stride, .. } = self;
        if (rows | columns | leading | count) > i32::MAX as usize {
            return Err(Error::invalid_argument(out_of_line(move || {
                format!(
                    "{name} is {count} of {rows} by {columns} with a leading dimension of {leading}, \
                     and cuBLAS's limit for each is {}; split the product",
                    i32::MAX
                )
            })));
        }
        let least = self.runs()[0].max(1);
        if leading < least {
            return Err(Error::invalid_argument(out_of_line(move || {
                format!(
                    "the leading dimension of {name} is {leading}, and must be at least {least}"
                )
            })));
        }
        if self.is_empty() {
            return Ok(Self { stride: 0, ..self });
        }
        let needed = (count - 1) as u128 * stride as u128 + self.span();
        if needed > len as u128 {
            return Err(Error::out_of_bounds(out_of_line(move || {
                format!(
                    "{name} is {count} of {rows} by {columns} and needs {needed} elements, but its \
                     memory has {len}"
                )
            })));
        }
        Ok(Self { stride: if count == 1 { 0 } else { stride }, ..self })
    }

    /// Whether no two matrices of a batch that is not empty share an element. They may follow each
    /// other, or lie side by side as attention heads do.
    #[inline(always)]
    fn is_disjoint(self) -> bool {
        let (len, stride) = (self.runs()[0], self.stride);
        let side_by_side = stride >= len && (self.count - 1) * stride + len <= self.leading;
        self.count == 1 || stride as u128 >= self.span() || side_by_side
    }
}

/// The checked layouts of `c = a b`, with `c` column-major as cuBLAS needs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shapes {
    pub(crate) a: Layout,
    pub(crate) b: Layout,
    pub(crate) c: Layout,
    /// Whether `a` describes the caller's second factor, and `b` the first. A row-major product is
    /// the column-major one of the transposes, in the other order.
    pub(crate) swapped: bool,
}

impl Shapes {
    #[inline(always)]
    #[track_caller]
    pub(crate) fn new<A: Pod, B: Pod, C: Pod>(
        a: &Matrix<'_, A>,
        b: &Matrix<'_, B>,
        c: &MatrixMut<'_, C>,
    ) -> Result<Self> {
        let (a, b) = (a.layout.checked("A", a.view.len())?, b.layout.checked("B", b.view.len())?);
        let c = c.layout.checked("C", c.view.len())?;
        if a.columns != b.rows || (a.rows, b.columns) != (c.rows, c.columns) {
            return Err(Error::invalid_argument(out_of_line(move || {
                let [a, b, c] = [a, b, c].map(|m| format!("{} by {}", m.rows, m.columns));
                format!("A is {a} and B is {b}, so their product cannot be C, which is {c}")
            })));
        }
        let (of_a, of_b, of_c) = (a.count, b.count, c.count);
        if (of_a != 1 && of_a != of_c) || (of_b != 1 && of_b != of_c) {
            return Err(Error::invalid_argument(out_of_line(move || {
                format!(
                    "A, B and C are batches of {of_a}, {of_b} and {of_c}; each input needs C's \
                     count, or 1"
                )
            })));
        }
        if !c.is_empty() && !c.is_disjoint() {
            let (stride, span) = (c.stride, c.span());
            return Err(Error::invalid_argument(out_of_line(move || {
                format!(
                    "with a stride of {stride}, the matrices of C overlap; each spans {span} elements"
                )
            })));
        }
        Ok(match c.row_major {
            true => Self { a: b.transposed(), b: a.transposed(), c: c.transposed(), swapped: true },
            false => Self { a, b, c, swapped: false },
        })
    }

    /// Puts something that belongs to each factor in the order of `a` and `b`.
    #[inline]
    pub(crate) fn ordered<T>(&self, first: T, second: T) -> [T; 2] {
        if self.swapped { [second, first] } else { [first, second] }
    }
}

/// Makes a message in a function of its own, so that the checks can keep their sizes in registers.
#[cold]
#[inline(never)]
fn out_of_line(message: impl FnOnce() -> String) -> String {
    message()
}
