//! Tensor maps, and `cp.async.bulk.tensor` in its tiled mode.

use cuda_sys::driver::CUDA_ERROR_ILLEGAL_INSTRUCTION;

use super::asynchronous::each_lane;
use super::mbarrier;
use crate::FindingKind;
use crate::exec::{Action, Arrive, Fault, Lanes, Reg, Strength, Touch};
use crate::ptx::decode::{Decoder, Problem, Result, malformed};
use crate::ptx::syntax::Operand;
use crate::ptx::types::{Space, Type};

/// Tells a map that the simulator has encoded from other bytes.
const MAGIC: u64 = u64::from_le_bytes(*b"sim tmap");

/// What the 128 opaque bytes hold here. The lists start with the innermost axis.
pub(crate) struct TensorMap {
    pub(crate) address: u64,
    pub(crate) element_bytes: usize,
    /// The span in bytes, or 0.
    pub(crate) swizzle: usize,
    pub(crate) nan_fill: bool,
    pub(crate) axes: Vec<Axis>,
}

/// An axis's size, its stride in bytes, and the size of the box along it.
type Axis = [u64; 3];

impl TensorMap {
    pub(crate) fn encode(&self) -> [u64; 16] {
        let head = [
            MAGIC,
            self.address,
            self.element_bytes as u64,
            self.swizzle as u64,
            self.nan_fill.into(),
            self.axes.len() as u64,
        ];
        let axes =
            self.axes.iter().flat_map(|[size, stride, in_box]| [*size, stride | in_box << 48]);
        let mut words = head.into_iter().chain(axes);
        [0; 16].map(|_| words.next().unwrap_or(0))
    }

    fn decode(words: [u64; 16]) -> Option<Self> {
        let [
            MAGIC,
            address,
            element_bytes @ (1 | 2 | 4 | 8),
            swizzle @ (0 | 32 | 64 | 128),
            nan_fill,
            rank,
            ref axes @ ..,
        ] = words
        else {
            return None;
        };
        let axes = axes
            .chunks(2)
            .take(rank as usize)
            .map(|axis| [axis[0], axis[1] & ((1 << 48) - 1), axis[1] >> 48]);
        let (element_bytes, swizzle, nan_fill) =
            (element_bytes as usize, swizzle as usize, nan_fill != 0);
        Some(Self { address, element_bytes, swizzle, nan_fill, axes: axes.collect() })
    }

    fn box_bytes(&self) -> usize {
        self.axes
            .iter()
            .fold(self.element_bytes, |bytes, axis| bytes.saturating_mul(axis[2] as usize))
    }

    /// Returns the global address of the box's element `index`, unless that lies outside the array.
    fn global(&self, corner: &[i64], mut index: u64) -> Option<u64> {
        self.axes.iter().zip(corner).try_fold(
            self.address,
            |address, ([size, stride, in_box], start)| {
                let position =
                    u64::try_from(start + (index % in_box) as i64).ok().filter(|at| at < size);
                index /= in_box;
                Some(address.wrapping_add(position?.wrapping_mul(*stride)))
            },
        )
    }

    /// Returns where the swizzle puts a byte of shared memory. It depends on the address's own bits.
    fn swizzled(&self, address: u64) -> u64 {
        address ^ (address >> 3 & (self.swizzle as u64).saturating_sub(16))
    }
}

fn read_map(
    lanes: &mut Lanes<'_, '_>,
    lane: usize,
    address: u64,
    rank: usize,
) -> std::result::Result<TensorMap, Fault> {
    lanes.check_alignment(address, 64)?;
    let mut words = [[0; 8]; 16];
    (address..)
        .step_by(8)
        .zip(&mut words)
        .try_for_each(|(at, word)| lanes.read(lane, at, word, Strength::Plain))?;
    let map = TensorMap::decode(words.map(u64::from_le_bytes)).filter(|map| map.axes.len() == rank);
    let why = format!("a tensor copy is not given a tensor map with {rank} axes");
    let map = map.ok_or(Fault::new(FindingKind::Fault, CUDA_ERROR_ILLEGAL_INSTRUCTION, why))?;
    if map.swizzle > map.axes[0][2] as usize * map.element_bytes {
        return Err(Fault::unsupported("a box whose rows are shorter than the swizzle's span"));
    }
    Ok(map)
}

pub(super) fn decode(d: &mut Decoder<'_, '_>, loads: bool) -> Result<Action> {
    d.flag("tile");
    let rank = d.pick("1d 2d 3d 4d 5d").ok_or(Problem::Unsupported)?;
    let (tile, tensor, barrier) = match d.operands {
        [tile, Operand::Address(tensor), barrier] if loads => {
            (tile, tensor, Some(d.address_in(barrier, Space::Shared)?))
        }
        [Operand::Address(tensor), tile] if !loads => (tile, tensor, None),
        _ => return Err(Problem::Unsupported),
    };
    let [map, corner] = &tensor[..] else {
        return malformed("it takes a tensor map and coordinates");
    };
    let (tile, map, corner): (_, _, Vec<Reg>) =
        (d.address_in(tile, Space::Shared)?, d.sum(map, Type::U64)?, d.vector(corner, false)?);
    if rank != format!("{}d", corner.len()) {
        return malformed("the number of coordinates is not that of the axes");
    }
    Ok(each_lane(move |lanes, lane| {
        let corner =
            Vec::from_iter(corner.iter().map(|reg| i64::from(lanes.get(*reg, lane) as i32)));
        let (map, tile) = (
            read_map(lanes, lane, lanes.resolve(lane, map), corner.len())?,
            lanes.resolve(lane, tile),
        );
        let (size, len) = (map.element_bytes, lanes.in_shared(tile, map.box_bytes(), 128)?.len());
        // The hardware faults unless each row of the box starts at a multiple of 16 bytes.
        lanes.check_alignment(map.address.wrapping_add_signed(corner[0] * size as i64), 16)?;
        let mut bytes = vec![0; len];
        for index in 0..(len / size) as u64 {
            let (global, shared) =
                (map.global(&corner, index), map.swizzled(tile + index * size as u64));
            let element = &mut bytes[(shared - tile) as usize..][..size];
            match (global, loads) {
                (Some(global), true) => {
                    element.copy_from_slice(lanes.device.bytes(global, size, Touch::Read)?)
                }
                (Some(global), false) => {
                    lanes.read(lane, shared, element, Strength::Plain)?;
                    lanes.device.bytes(global, size, Touch::Write)?.copy_from_slice(element);
                }
                (None, _) => element.fill(if map.nan_fill { 0xff } else { 0 }),
            }
        }
        let Some(barrier) = barrier else { return Ok(()) };
        let (offset, copied) =
            (mbarrier::offset(lanes, lane, barrier)?, Some(lanes.start_copy(lane, tile, &bytes)?));
        lanes
            .shared
            .arrive(lanes.thread(lane), offset, Arrive { copied, ..Arrive::default() })
            .map(drop)
    }))
}
