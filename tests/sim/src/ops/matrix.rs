//! Tensor-core products, and the instructions that move their matrices. Products are summed in `f64`.

use super::fragment::{Element, Fragment, Role};
use super::memory::load;
use crate::exec::{Action, Fault, Lanes, Strength};
use crate::ptx::decode::{Decoder, Problem, Result, malformed};
use crate::ptx::syntax::Operand;
use crate::ptx::types::Type;

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Result<Action> {
    while d.pick("sync aligned").is_some() {}
    let opcode = d.opcode;
    match opcode {
        "mma" => product(d),
        "wmma" if d.flag("mma") => product(d),
        "wmma" => move_fragment(d),
        _ if !d.flag("m8n8") || !d.flag("b16") => Err(Problem::Unsupported),
        "movmatrix" => transpose(d),
        _ => move_tiles(d),
    }
}

fn whole_warp(
    d: &mut Decoder<'_, '_>,
    f: impl Fn(&mut Lanes<'_, '_>) -> std::result::Result<(), Fault> + Send + Sync + 'static,
) -> Action {
    Action::whole_warp(d.kind, d.constant(u32::MAX.into()), f)
}

/// Reads `m16n8k16`.
fn shape(d: &mut Decoder<'_, '_>) -> Result<[usize; 3]> {
    let parse = |name: &str| {
        let sizes = name.strip_prefix('m')?.split(['n', 'k']).map(|size| size.parse().ok());
        sizes
            .map(|size| size.filter(|size| (1..=256).contains(size)))
            .collect::<Option<Vec<usize>>>()?
            .try_into()
            .ok()
    };
    d.take(parse).ok_or(Problem::Unsupported)
}

fn product(d: &mut Decoder<'_, '_>) -> Result<Action> {
    let (size @ [_, n, k], saturates) = (shape(d)?, d.flag("satfinite"));
    // For `wmma` the layouts matter only to the loads.
    let layouts = [d.pick("row col"), d.pick("row col")];
    d.flag("rn");
    let half = Element::Plain(Type::F16);
    let [of_d, of_a, of_b, of_c] =
        match Vec::from_iter(std::iter::from_fn(|| d.take(Element::parse)))[..] {
            [of_d, of_c] => [of_d, half, half, of_c],
            [of_d, of_a, of_b, of_c] => [of_d, of_a, of_b, of_c],
            _ => return Err(Problem::Unsupported),
        };
    let (Element::Plain(result), true) =
        (of_d, d.opcode == "wmma" || layouts == [Some("row"), Some("col")])
    else {
        return Err(Problem::Unsupported);
    };
    let [to, a, b, c] = d.exactly()?;
    let to = Fragment::new(Role::C, size, of_d, d.vector(to, true)?)?;
    let mut operand =
        |role, element, operand| Fragment::new(role, size, element, d.vector(operand, false)?);
    let operands =
        [operand(Role::A, of_a, a)?, operand(Role::B, of_b, b)?, operand(Role::C, of_c, c)?];
    Ok(whole_warp(d, move |lanes| {
        let [a, b, c] = operands.each_ref().map(|fragment| fragment.read(lanes));
        let element = |(at, start): (usize, f64)| {
            let sum =
                (0..k).fold(start, |sum, i| a[at / n * k + i].mul_add(b[i * n + at % n], sum));
            Element::write(result, sum, saturates)
        };
        to.write(lanes, &Vec::from_iter(c.into_iter().enumerate().map(element)));
        Ok(())
    }))
}

/// `wmma.load` and `wmma.store`.
fn move_fragment(d: &mut Decoder<'_, '_>) -> Result<Action> {
    let stores = d.pick("load store").ok_or(Problem::Unsupported)? == "store";
    let role = match d.pick("a b c d") {
        Some("a") => Role::A,
        Some("b") => Role::B,
        _ => Role::C,
    };
    let (size, by_rows) = (shape(d)?, d.pick("row col") == Some("row"));
    let element =
        d.take(Element::parse).filter(|one| one.bits() >= 8).ok_or(Problem::Unsupported)?;
    let [first, second, stride @ ..] = d.operands else {
        return malformed("it takes a fragment and an address");
    };
    let (address, registers) = if stores { (first, second) } else { (second, first) };
    let fragment = Fragment::new(role, size, element, d.vector(registers, !stores)?)?;
    let (address, len) = (d.address(address)?, element.bits() / 8);
    let dense = d.constant(if by_rows { fragment.columns } else { fragment.rows } as u64);
    let stride = stride.first().map_or(Ok(dense), |stride| d.source(stride, Type::U32))?;
    Ok(whole_warp(d, move |lanes| {
        let (start, pitch) =
            (lanes.resolve(0, address), Type::U32.cut(lanes.get(stride, 0)) * len as u64);
        lanes
            .check_alignment(start, 16)
            .and(lanes.check_alignment(start.wrapping_add(pitch), 16))?;
        let mut matrix = vec![0; fragment.rows * fragment.columns];
        for (lane, [row, column], bits) in fragment.elements(lanes) {
            let [outer, inner] = if by_rows { [row, column] } else { [column, row] };
            let (at, mut bytes) = (
                start.wrapping_add(outer as u64 * pitch + (inner * len) as u64),
                bits.to_le_bytes(),
            );
            if stores {
                lanes.write(lane, at, &bytes[..len], Strength::Plain)?;
                if lanes.follows_origins() {
                    lanes.note_store(None, lane, at, len);
                }
            } else {
                lanes.read(lane, at, &mut bytes[..len], Strength::Plain)?;
                matrix[row * fragment.columns + column] = load(&bytes[..len]);
            }
        }
        if !stores {
            fragment.write(lanes, &matrix);
        }
        Ok(())
    }))
}

/// A tile of 8 × 8 halves is one register of each lane. Returns the lane that has an element, and the
/// element's shift in that register.
fn holder(row: usize, column: usize, transposed: bool) -> (usize, usize) {
    let [row, column] = if transposed { [column, row] } else { [row, column] };
    (4 * row + column / 2, 16 * (column % 2))
}

fn transpose(d: &mut Decoder<'_, '_>) -> Result<Action> {
    d.flag("trans");
    let (to, [from]) = d.registers([Type::U32])?;
    Ok(whole_warp(d, move |lanes| {
        let mut words = [0; 32];
        for (row, column) in (0..64).map(|at| (at / 8, at % 8)) {
            let [(source, down), (target, up)] =
                [false, true].map(|transposed| holder(row, column, transposed));
            words[target] |= (lanes.get(from, source) >> down & 0xffff) << up;
        }
        words.into_iter().enumerate().for_each(|(lane, word)| lanes.set(to, lane, word));
        Ok(())
    }))
}

/// `ldmatrix` and `stmatrix`. Each of eight lanes gives the address of one row of a tile.
fn move_tiles(d: &mut Decoder<'_, '_>) -> Result<Action> {
    let (stores, transposed, count) = (d.opcode == "stmatrix", d.flag("trans"), d.pick("x1 x2 x4"));
    let [first, second]: &[Operand<'_>; 2] = d.exactly()?;
    let (address, registers) = if stores { (first, second) } else { (second, first) };
    let (address, registers) = (d.address(address)?, d.vector(registers, !stores)?);
    if count != Some(&format!("x{}", registers.len())) {
        return malformed("the number of registers is not that of the tiles");
    }
    Ok(whole_warp(d, move |lanes| {
        // The registers that are loaded may be those that hold the addresses.
        let addresses = Vec::from_iter((0..32).map(|lane| lanes.resolve(lane, address)));
        for (tile, reg) in registers.iter().enumerate() {
            let mut words = [0; 32];
            for row in 0..8 {
                let (lane, mut halves) = (8 * tile + row, [[0; 2]; 8]);
                let holders = (0..8).map(|column| holder(row, column, transposed));
                lanes.in_shared(addresses[lane], 16, 16)?;
                if stores {
                    for (half, (holder, shift)) in halves.iter_mut().zip(holders) {
                        *half = ((lanes.get(*reg, holder) >> shift) as u16).to_le_bytes();
                    }
                    lanes.write(lane, addresses[lane], halves.as_flattened(), Strength::Plain)?;
                } else {
                    lanes.read(
                        lane,
                        addresses[lane],
                        halves.as_flattened_mut(),
                        Strength::Plain,
                    )?;
                    holders
                        .zip(halves)
                        .for_each(|((holder, shift), half)| words[holder] |= load(&half) << shift);
                }
            }
            if !stores {
                words.into_iter().enumerate().for_each(|(lane, word)| lanes.set(*reg, lane, word));
            }
        }
        Ok(())
    }))
}
