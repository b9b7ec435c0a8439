//! `mbarrier`. The state that an arrival returns is the number of its phase.

use super::memory::skip_hints;
use crate::exec::{Action, Arrive, Fault, Lanes, Reg, lanes_of};
use crate::ptx::decode::{Address, Decoder, Problem, Result, malformed};
use crate::ptx::types::Type;

/// Returns the offset of the barrier that `address` names in one lane.
pub(super) fn offset(
    lanes: &Lanes<'_, '_>,
    lane: usize,
    address: Address,
) -> std::result::Result<usize, Fault> {
    lanes.in_shared(lanes.resolve(lane, address), 8, 8).map(|bytes| bytes.start)
}

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Result<Action> {
    let operation =
        d.pick("init inval arrive arrive_drop test_wait try_wait expect_tx complete_tx");
    let operation = operation.ok_or(Problem::Unsupported)?;
    let expects = d.flag("expect_tx");
    skip_hints(d);
    while d.pick("cluster noComplete parity b64").is_some() {}
    let has_result = operation.starts_with("arrive") || operation.ends_with("wait");
    let (to, address, rest) = match d.operands {
        [to, address, rest @ ..] if has_result => (d.destination(to)?, address, rest),
        [address, rest @ ..] if !has_result => (Reg::SINK, address, rest),
        _ => return malformed("it names no barrier"),
    };
    let (address, one) = (d.address(address)?, d.constant(1));
    let value = rest.first().map_or(Ok(one), |value| d.source(value, Type::U32))?;
    Ok(Action::compute(move |lanes| {
        for lane in lanes_of(lanes.mask) {
            let (thread, offset) = (lanes.thread(lane), offset(lanes, lane, address)?);
            let value = Type::U32.cut(lanes.get(value, lane)) as i64;
            let (shared, drops, none) =
                (&mut *lanes.shared, operation == "arrive_drop", Arrive::default());
            let result = match operation {
                "init" | "inval" => {
                    shared.set_barrier(offset, (operation == "init").then_some(value));
                    0
                }
                "test_wait" | "try_wait" => {
                    shared.test_barrier(thread, offset, value as u64)?.into()
                }
                "expect_tx" => shared.arrive(thread, offset, Arrive { bytes: value, ..none })?,
                "complete_tx" => shared.arrive(thread, offset, Arrive { bytes: -value, ..none })?,
                _ if expects => shared.arrive(
                    thread,
                    offset,
                    Arrive { count: 1, bytes: value, drops, ..none },
                )?,
                _ => shared.arrive(thread, offset, Arrive { count: value, drops, ..none })?,
            };
            lanes.set(to, lane, result);
        }
        Ok(())
    }))
}
