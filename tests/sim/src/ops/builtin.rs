//! The functions that the driver supplies to kernels: `printf`, `assert`, `malloc` and graph conditions.

use cuda_sys::driver::CUDA_ERROR_ASSERT;

use super::memory::load;
use crate::FindingKind;
use crate::exec::{Call, Fault, Lanes, Reg, Strength, Touch, lanes_of};
use crate::ptx::decode::Address;
use crate::ptx::syntax::Slot;
use crate::ptx::types::{Space, Type};

/// No field of `printf` is padded or extended beyond this.
const WIDEST: usize = 4096;

pub(crate) const BUILTINS: [&str; 5] =
    ["vprintf", "__assertfail", "malloc", "free", "cudaGraphSetConditional"];

pub(crate) fn call_builtin(
    name: &str,
    call: &Call,
    lanes: &mut Lanes<'_, '_>,
) -> Result<(), Fault> {
    for lane in lanes_of(lanes.mask) {
        let mut thread = Thread { lanes, lane, next_arg: 0, args_read: 0 };
        match (name, &call.args[..]) {
            ("vprintf", &[format, args]) => {
                let format = thread.text_at(format)?;
                thread.next_arg = thread.slot(args)?;
                print!("{}", thread.format(&format)?);
                thread.give(call.result, thread.args_read)?;
            }
            ("malloc", &[bytes]) => {
                let bytes = thread.slot(bytes)? as usize;
                let address = thread.lanes.device.malloc(bytes);
                thread.give(call.result, address)?;
            }
            ("free", &[address]) => {
                thread.slot(address).and_then(|address| thread.lanes.device.free(address))?
            }
            ("cudaGraphSetConditional", &[handle, value]) => {
                let (handle, value) = (thread.slot(handle)?, thread.slot(value)?);
                thread.lanes.device.set_condition(handle, value as u32)?;
            }
            ("__assertfail", &[condition, file, line, ..]) => {
                let (condition, file, line) =
                    (thread.text_at(condition)?, thread.text_at(file)?, thread.slot(line)?);
                let message = format!("its assertion `{condition}` fails at {file}:{line}");
                return Err(Fault::new(FindingKind::Fault, CUDA_ERROR_ASSERT, message));
            }
            _ => return Err(Fault::unsupported(&format!("calls to `{name}`"))),
        }
    }
    Ok(())
}

struct Thread<'a, 'b, 'p> {
    lanes: &'a mut Lanes<'b, 'p>,
    lane: usize,
    next_arg: u64,
    args_read: u64,
}

impl Thread<'_, '_, '_> {
    /// Returns the generic address of a parameter, and its size.
    fn place(&self, slot: Slot) -> (u64, usize) {
        let address = Address { space: Space::Local, base: Reg::FRAME, offset: slot.offset as u64 };
        (self.lanes.resolve(self.lane, address), if slot.size == 4 { 4 } else { 8 })
    }

    fn load(&mut self, (address, len): (u64, usize)) -> Result<u64, Fault> {
        self.lanes.access(self.lane, address, len, (Touch::Read, Strength::Plain), None, |bytes| {
            load(bytes)
        })
    }

    fn slot(&mut self, slot: Slot) -> Result<u64, Fault> {
        self.load(self.place(slot))
    }

    fn give(&mut self, result: Option<Slot>, value: u64) -> Result<(), Fault> {
        let Some((address, len)) = result.map(|slot| self.place(slot)) else { return Ok(()) };
        self.lanes.write(self.lane, address, &value.to_le_bytes()[..len], Strength::Plain)
    }

    fn text_at(&mut self, slot: Slot) -> Result<String, Fault> {
        let address = self.slot(slot)?;
        self.text(address)
    }

    fn text(&mut self, address: u64) -> Result<String, Fault> {
        let mut bytes = Vec::new();
        loop {
            match self.load((address + bytes.len() as u64, 1))? as u8 {
                0 => return Ok(String::from_utf8_lossy(&bytes).into()),
                byte => bytes.push(byte),
            }
        }
    }

    fn arg(&mut self, size: u64) -> Result<u64, Fault> {
        let address = self.next_arg.wrapping_add(size - 1) & !(size - 1);
        self.next_arg = address.wrapping_add(size);
        self.args_read += 1;
        self.load((address, size as usize))
    }

    /// The common conversions, with width, precision, `-` and `0`. `%e` and `%g` are in Rust's style.
    fn format(&mut self, mut format: &str) -> Result<String, Fault> {
        let mut out = String::new();
        while let Some((plain, rest)) = format.split_once('%') {
            out += plain;
            let Some(end) = rest.find(|c: char| "diuxXocspfFeEgG%".contains(c)) else {
                return Ok(out + "%" + rest);
            };
            let (spec, conversion) = (&rest[..end], &rest[end..=end]);
            format = &rest[end + 1..];

            let number = |text: &str| {
                text.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap_or(0).min(WIDEST)
            };
            let (width, precision) =
                spec.split_once('.').map_or((spec, None), |(w, p)| (w, Some(number(p))));
            let size = if spec.contains(['l', 'z']) { 8 } else { 4 };
            let signed = Type::parse(if size == 8 { "s64" } else { "s32" }).unwrap_or(Type::U64);
            let text = match conversion {
                "%" => "%".into(),
                "d" | "i" => signed.integer(self.arg(size)?).to_string(),
                "u" => self.arg(size)?.to_string(),
                "x" => format!("{:x}", self.arg(size)?),
                "X" => format!("{:X}", self.arg(size)?),
                "o" => format!("{:o}", self.arg(size)?),
                "p" => format!("{:#x}", self.arg(8)?),
                "c" => char::from(self.arg(4)? as u8).into(),
                "s" => self.arg(8).and_then(|address| self.text(address))?,
                "f" | "F" => format!("{:.*}", precision.unwrap_or(6), f64::from_bits(self.arg(8)?)),
                "e" | "E" => {
                    format!("{:.*e}", precision.unwrap_or(6), f64::from_bits(self.arg(8)?))
                }
                _ => f64::from_bits(self.arg(8)?).to_string(),
            };
            out += &match (width.chars().next(), number(width)) {
                (Some('-'), width) => format!("{text:<width$}"),
                (Some('0'), width) if text.starts_with('-') => {
                    format!("-{:0>1$}", &text[1..], width.saturating_sub(1))
                }
                (Some('0'), width) => format!("{text:0>width$}"),
                (_, width) => format!("{text:>width$}"),
            };
        }
        Ok(out + format)
    }
}
