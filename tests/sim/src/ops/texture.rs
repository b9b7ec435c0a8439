//! Reading textures, and reading and writing surfaces.

use cuda_sys::driver::*;

use super::memory::{load, skip_hints, store};
use super::sampling::{Point, Sampler};
use crate::FindingKind;
use crate::exec::{Action, Fault, Lanes, Reg, Touch, lanes_of};
use crate::ptx::decode::{Decoder, Problem, Result, malformed};
use crate::ptx::syntax::Operand;
use crate::ptx::types::Type;

/// `[handle, {layer, x, y, z}]`
struct Place {
    handle: Reg,
    layer: Option<Reg>,
    coordinates: Vec<Reg>,
    cube: bool,
}

fn list<'a, 't>(operand: &'a Operand<'t>) -> &'a [Operand<'t>] {
    if let Operand::List(values) = operand { values } else { std::slice::from_ref(operand) }
}

fn place(d: &mut Decoder<'_, '_>, operand: &Operand<'_>, ty: Type) -> Result<Place> {
    let geometry = d.pick("1d 2d 3d a1d a2d cube acube").ok_or(Problem::Unsupported)?;
    let Operand::Address(inside) = operand else { return malformed("an address needs brackets") };
    let [handle, coordinates] = &inside[..] else { return Err(Problem::Unsupported) };
    let (layered, cube) = (geometry.starts_with('a'), geometry.ends_with("cube"));
    let axes = if geometry.contains('1') { 1 } else { 3 - usize::from(geometry.contains('2')) };
    let Some(given) = list(coordinates).get(..usize::from(layered) + axes) else {
        return malformed("it has too few coordinates");
    };
    let (layer, coordinates) = given.split_at(layered.into());
    Ok(Place {
        handle: d.source(handle, Type::U64)?,
        layer: layer.first().map(|layer| d.source(layer, Type::U32)).transpose()?,
        coordinates: coordinates.iter().map(|at| d.source(at, ty)).collect::<Result<_>>()?,
        cube,
    })
}

impl Place {
    fn read(&self, lanes: &Lanes<'_, '_>, lane: usize) -> ([u32; 3], usize) {
        let at = [0, 1, 2]
            .map(|axis| self.coordinates.get(axis).map_or(0, |reg| lanes.get(*reg, lane) as u32));
        (at, self.layer.map_or(0, |reg| lanes.get(reg, lane) as u32 as usize))
    }
}

fn illegal(why: &str) -> Fault {
    Fault::new(FindingKind::OutOfBounds, CUDA_ERROR_ILLEGAL_ADDRESS, why)
}

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Result<Action> {
    if d.opcode == "tex" { texture(d) } else { surface(d) }
}

fn texture(d: &mut Decoder<'_, '_>) -> Result<Action> {
    let (by_level, _, four) = (d.flag("level"), d.flag("base"), d.flag("v4"));
    let (result, coordinate) = (d.ty()?, d.ty()?);
    let (values, address, level) = match d.operands {
        [values, address] if !by_level => (values, address, None),
        [values, address, level] if by_level => {
            (values, address, Some(d.source(level, coordinate)?))
        }
        _ => return Err(Problem::Unsupported),
    };
    if !four || result.bytes() != 4 || list(values).len() != 4 {
        return Err(Problem::Unsupported);
    }
    let values =
        list(values).iter().map(|value| d.destination(value)).collect::<Result<Vec<_>>>()?;
    let place = place(d, address, coordinate)?;
    if !coordinate.is_float() && (by_level || place.coordinates.len() > 1 || place.layer.is_some())
    {
        return Err(Problem::Unsupported);
    }
    let float = |bits: u32| f64::from(f32::from_bits(bits));
    Ok(Action::compute(move |lanes| {
        for lane in lanes_of(lanes.mask) {
            let object = lanes.device.object(lanes.get(place.handle, lane))?;
            let settings =
                object.sampling.as_ref().ok_or_else(|| illegal("it samples a surface"))?;
            let (at, plane) = place.read(lanes, lane);
            let level = level.map_or(0.0, |reg| float(lanes.get(reg, lane) as u32));
            let (mut sampler, first) =
                (Sampler { settings, device: lanes.device }, &object.levels[0]);
            let colour = if !coordinate.is_float() {
                let inside = (at[0] as usize) < first.extent[0];
                if inside { sampler.element(first, [at[0] as usize, 0, 0])? } else { [0.0; 4] }
            } else if sampler.has(CU_TRSF_SEAMLESS_CUBEMAP) {
                return Err(Fault::unsupported("seamless cubemaps"));
            } else if place.cube {
                sampler.sample(&object.levels, Point::on_cube(at.map(float), plane), true, level)?
            } else {
                let point = Point { at: at.map(float), axes: place.coordinates.len(), plane };
                sampler.sample(
                    &object.levels,
                    point,
                    sampler.has(CU_TRSF_NORMALIZED_COORDINATES),
                    level,
                )?
            };
            // The register gets what the format gives, whatever type the instruction names.
            let gives_floats = matches!(first.format, CU_AD_FORMAT_FLOAT | CU_AD_FORMAT_HALF)
                || (first.channel_bytes < 4 && !sampler.has(CU_TRSF_READ_AS_INTEGER));
            for (reg, value) in values.iter().zip(colour) {
                let bits =
                    if gives_floats { (value as f32).to_bits() } else { value as i64 as u32 };
                lanes.set(*reg, lane, bits.into());
            }
        }
        Ok(())
    }))
}

fn surface(d: &mut Decoder<'_, '_>) -> Result<Action> {
    let (stores, outside) = (d.opcode == "sust", d.pick("trap clamp zero").unwrap_or("trap"));
    if !d.flag("b") {
        return Err(Problem::Unsupported);
    }
    skip_hints(d);
    let (ty, _) = (d.ty()?, d.pick("v2 v4"));
    let [first, second] = d.operands else { return malformed("it takes 2 operands") };
    let (address, values) = if stores { (first, second) } else { (second, first) };
    let register =
        |value: &Operand<'_>| if stores { d.source(value, ty) } else { d.destination(value) };
    let values = list(values).iter().map(register).collect::<Result<Vec<_>>>()?;
    let (place, size) = (place(d, address, Type::U32)?, ty.bytes());
    let len = size * values.len();
    if !matches!(values.len(), 1 | 2 | 4) {
        return malformed("it takes 1, 2 or 4 values");
    }
    Ok(Action::compute(move |lanes| {
        for lane in lanes_of(lanes.mask) {
            let object = lanes.device.object(lanes.get(place.handle, lane))?;
            let image = object.levels.first().filter(|_| object.sampling.is_none());
            let image = image.ok_or_else(|| illegal("it uses a texture as a surface"))?;
            let ([x, y, z], layer) = place.read(lanes, lane);
            let at = [x as i32 as i64, y as i32 as i64, z as i32 as i64 + layer as i64];
            let last = [
                image.pitch as i64 - len as i64,
                image.extent[1] as i64 - 1,
                image.extent[2] as i64 - 1,
            ];
            let nearest = [0, 1, 2].map(|axis| at[axis].min(last[axis]).max(0));
            if at[0] % len as i64 != 0 {
                let why = "its access to a surface is misaligned";
                return Err(Fault::new(
                    FindingKind::Misaligned,
                    CUDA_ERROR_MISALIGNED_ADDRESS,
                    why,
                ));
            } else if nearest != at && outside == "trap" {
                return Err(illegal("it goes outside a surface"));
            }
            let mut held = [0; 4];
            held.iter_mut().zip(&values).for_each(|(value, reg)| *value = lanes.get(*reg, lane));
            if nearest == at || outside == "clamp" {
                let touch = if stores { Touch::Write } else { Touch::Read };
                let bytes =
                    lanes.device.bytes(image.address(nearest.map(|at| at as usize)), len, touch)?;
                for (bytes, value) in bytes.chunks_mut(size).zip(&mut held) {
                    if stores { store(bytes, *value) } else { *value = load(bytes) }
                }
            } else {
                held = [0; 4];
            }
            values
                .iter()
                .zip(held)
                .filter(|_| !stores)
                .for_each(|(reg, value)| lanes.set(*reg, lane, value));
        }
        Ok(())
    }))
}
