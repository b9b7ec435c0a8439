//! A warp's registers are rows of 32 values: the special ones, the constants, then a frame for
//! each call.

use super::Shape;

pub(crate) type Row = [u64; 32];

/// In the order of their rows. Those with three components come first.
const SPECIAL: [&str; 21] = [
    "%ctaid",
    "%tid",
    "%ntid",
    "%nctaid",
    "%laneid",
    "%warpid",
    "%lanemask_eq",
    "%lanemask_lt",
    "%lanemask_le",
    "%lanemask_gt",
    "%lanemask_ge",
    "%dynamic_smem_size",
    "%total_smem_size",
    "WARP_SZ",
    "%nwarpid",
    "%smid",
    "%nsmid",
    "%gridid",
    "%envreg1",
    "%envreg2",
    "%reserved_smem_offset_1",
];
const VECTORS: usize = 4;
const SPECIAL_ROWS: usize = SPECIAL.len() + 2 * VECTORS;

/// How the names of the other special registers start. `mov` reads the clocks itself.
const UNSUPPORTED: [&str; 10] = [
    "%clock",
    "%globaltimer",
    "%envreg",
    "%pm",
    "%cluster",
    "%ncluster",
    "%is_explicit_cluster",
    "%reserved_smem",
    "%aggr_smem_size",
    "%current_graph_exec",
];

/// The rows that start each frame.
pub(super) const FRAME_HEAD: usize = 2;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Reg {
    index: usize,
    in_frame: bool,
}

/// A predicate, perhaps negated.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Condition {
    pub(crate) reg: Reg,
    pub(crate) wanted: bool,
}

impl Condition {
    #[inline]
    pub(crate) fn holds(self, value: u64) -> bool {
        (value & 1 == 1) == self.wanted
    }
}

impl Reg {
    pub(crate) const CARRY: Self = Self { index: SPECIAL_ROWS, in_frame: false };
    /// Takes the results that nobody wants.
    pub(crate) const SINK: Self = Self { index: SPECIAL_ROWS + 1, in_frame: false };
    /// The local address of the frame's variables.
    pub(crate) const FRAME: Self = Self { index: 0, in_frame: true };
    pub(super) const RETURN: Self = Self { index: 1, in_frame: true };

    pub(crate) fn constant(index: usize) -> Self {
        Self { index: SPECIAL_ROWS + 2 + index, in_frame: false }
    }

    pub(crate) fn declared(index: usize) -> Self {
        Self { index: FRAME_HEAD + index, in_frame: true }
    }

    /// `None` if the name is not special, and `Some(None)` if it is but is not supported.
    pub(crate) fn special(name: &str, component: Option<&str>) -> Option<Option<Self>> {
        let Some(position) = SPECIAL.iter().position(|special| *special == name) else {
            return UNSUPPORTED.iter().any(|start| name.starts_with(start)).then_some(None);
        };
        let index = match component {
            Some(axis) if position < VECTORS => {
                ["x", "y", "z"].iter().position(|a| *a == axis).map(|a| 3 * position + a)
            }
            None if position >= VECTORS => Some(position + 2 * VECTORS),
            _ => None,
        };
        Some(index.map(|index| Self { index, in_frame: false }))
    }

    #[inline]
    pub(super) fn row(self, frame: usize) -> usize {
        self.index + if self.in_frame { frame } else { 0 }
    }
}

/// The rows below the first frame, for one warp of any block.
pub(super) fn fixed_rows(
    shape: &Shape,
    warp: usize,
    shared_bytes: usize,
    constants: &[u64],
) -> Vec<Row> {
    let mut rows = vec![[0; 32]; SPECIAL_ROWS + 2];
    let ([bx, by, bz], [gx, gy, gz]) = (shape.block.map(u64::from), shape.grid.map(u64::from));
    let workspace = shape.workspace.unwrap_or(0);
    for lane in 0..32 {
        let (thread, bit) = ((warp * 32 + lane) as u64, 1 << lane);
        let values: [u64; SPECIAL_ROWS] = [
            0,
            0,
            0,
            thread % bx,
            thread / bx % by,
            thread / bx / by,
            bx,
            by,
            bz,
            gx,
            gy,
            gz,
            lane as u64,
            warp as u64,
            bit,
            bit - 1,
            2 * bit - 1,
            !(2 * bit - 1),
            !(bit - 1),
            shape.dynamic_shared as u64,
            shared_bytes as u64,
            32,
            32,
            0,
            1,
            1,
            workspace >> 32,
            workspace,
            super::shared::reserved_offset(shared_bytes) as u64,
        ];
        rows.iter_mut().zip(values).for_each(|(row, value)| row[lane] = value);
    }
    rows.extend(constants.iter().map(|value| [*value; 32]));
    rows
}

pub(super) fn set_block(rows: &mut [Row], block: [u32; 3]) {
    rows.iter_mut().zip(block).for_each(|(row, index)| *row = [index.into(); 32]);
}
