//! How the matrices of a tensor-core product are spread over the registers of a warp.

use super::fp8::Fp8;
use super::rounding::{Exact, Format};
use crate::exec::{Lanes, Reg};
use crate::ptx::decode::{Problem, Result};
use crate::ptx::types::{Kind, Type};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Element {
    Plain(Type),
    Tf32,
    Fp8(Fp8),
}

impl Element {
    pub(super) fn parse(name: &str) -> Option<Self> {
        match name {
            "tf32" => Some(Self::Tf32),
            "s4" => Some(Self::Plain(Type { kind: Kind::Signed, bits: 4, pair: false })),
            "u4" => Some(Self::Plain(Type { bits: 4, ..Type::U32 })),
            _ => Fp8::parse(name)
                .map(Self::Fp8)
                .or(Type::parse(name).filter(|ty| ty.bits > 1 && !ty.pair).map(Self::Plain)),
        }
    }

    pub(super) fn bits(self) -> usize {
        match self {
            Self::Plain(ty) => ty.bits as usize,
            Self::Tf32 => 32,
            Self::Fp8(_) => 8,
        }
    }

    pub(super) fn read(self, bits: u64) -> f64 {
        match self {
            Self::Plain(ty) if ty.is_float() => Format::plain(ty).read(bits),
            Self::Plain(ty) => ty.integer(bits) as f64,
            Self::Tf32 => Format::plain(Type::F32).read(bits & !0x1fff),
            Self::Fp8(fp8) => fp8.read(bits),
        }
    }

    /// For the types that a product can have.
    pub(super) fn write(ty: Type, value: f64, saturates: bool) -> u64 {
        match ty.is_float() {
            true => Format::plain(ty).write(Exact(value, 0.0)),
            false if saturates => ty.cut(ty.clamp(value as i128)),
            false => ty.cut(value as i128 as u64),
        }
    }
}

/// Which matrix of `D = A × B + C` it is. D is laid out as C is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    A,
    B,
    C,
}

/// One matrix in registers. The layouts are those that PTX gives for `mma`, tiled to `wmma`'s sizes.
pub(super) struct Fragment {
    role: Role,
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) element: Element,
    registers: Vec<Reg>,
}

impl Fragment {
    pub(super) fn new(
        role: Role,
        [m, n, k]: [usize; 3],
        element: Element,
        registers: Vec<Reg>,
    ) -> Result<Self> {
        let [rows, columns] = match role {
            Role::A => [m, k],
            Role::B => [k, n],
            Role::C => [m, n],
        };
        let fragment = Self { role, rows, columns, element, registers };
        let (held, packed) = (32 * fragment.registers.len() * fragment.packed(), fragment.packed());
        let tiles = m % 8 == 0 && n % 8 == 0 && (role == Role::C || k % (4 * packed) == 0);
        // `wmma` holds each half-precision operand several times over.
        if tiles && held > 0 && held.is_multiple_of(rows * columns) {
            Ok(fragment)
        } else {
            Err(Problem::Unsupported)
        }
    }

    /// How many elements a register holds.
    fn packed(&self) -> usize {
        (32 / self.element.bits()).max(1)
    }

    /// Returns the row and the column of a lane's element.
    pub(super) fn position(&self, lane: usize, index: usize) -> [usize; 2] {
        let (group, member, packed) = (lane / 4, lane % 4, self.packed());
        let index = index % (self.rows * self.columns / 32);
        // Each run of elements lies in one tile, and the tiles go down before they go across.
        let run = if self.role == Role::C { 2 } else { packed };
        let (tile, along) = (index / run, member * run + index % run);
        if self.role == Role::B {
            let tiles = self.rows / (4 * run);
            [tile % tiles * 4 * run + along, tile / tiles * 8 + group]
        } else {
            let tiles = self.rows / 8;
            [tile % tiles * 8 + group, tile / tiles * 4 * run + along]
        }
    }

    /// Returns the lane, the row, the column and the bits of every element, each once.
    pub(super) fn elements(&self, lanes: &Lanes<'_, '_>) -> Vec<(usize, [usize; 2], u64)> {
        let (packed, bits) = (self.packed(), self.element.bits());
        let element = |lane: usize, index: usize| {
            let value = lanes.get(self.registers[index / packed], lane) >> (index % packed * bits);
            (lane, self.position(lane, index), value & u64::MAX >> (64 - bits))
        };
        (0..self.rows * self.columns).map(|at| element(at % 32, at / 32)).collect()
    }

    /// Returns the matrix, row by row.
    pub(super) fn read(&self, lanes: &Lanes<'_, '_>) -> Vec<f64> {
        let mut matrix = vec![0.0; self.rows * self.columns];
        for (_, [row, column], bits) in self.elements(lanes) {
            matrix[row * self.columns + column] = self.element.read(bits);
        }
        matrix
    }

    /// Sets the registers from the bits of each element, row by row.
    pub(super) fn write(&self, lanes: &mut Lanes<'_, '_>, matrix: &[u64]) {
        let (packed, bits) = (self.packed(), self.element.bits());
        for (lane, (index, reg)) in
            (0..32).flat_map(|lane| self.registers.iter().enumerate().map(move |reg| (lane, reg)))
        {
            let part = |part: usize| {
                let [row, column] = self.position(lane, index * packed + part);
                matrix[row * self.columns + column] << (part * bits)
            };
            lanes.set(*reg, lane, (0..packed).map(part).sum());
        }
    }
}
