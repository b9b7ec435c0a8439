//! One warp: the groups that its lanes have split into, and their control flow.

use cuda_sys::driver::{
    CUDA_ERROR_HARDWARE_STACK_ERROR, CUDA_ERROR_ILLEGAL_INSTRUCTION, CUDA_ERROR_INVALID_PC,
};

use super::grid::POISON;
use super::lanes::Common;
use super::registers::{self, FRAME_HEAD};
use super::{Action, Barrier, Call, Device, Fault, Lanes, Offers, Reg, Row, lanes_of};
use crate::ptx::Program;
use crate::ptx::syntax::Slot;
use crate::{FindingKind, ops};

const BRANCHES_IN_A_TURN: u32 = 256;
const MOST_ROWS: usize = 1 << 17;
const MOST_LOCAL_BYTES: usize = 512 << 10;

/// Lanes that are at one instruction, at one depth of calls.
#[derive(Clone, Copy)]
struct Group {
    mask: u32,
    pc: usize,
    frame: usize,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Ready,
    AtBarrier(usize),
    AtCollective,
}

/// Some threads have reached a block's barrier.
pub(super) struct Arrival {
    pub(super) id: usize,
    pub(super) mask: u32,
    pub(super) ayes: u32,
    pub(super) count: Option<u32>,
}

pub(super) struct Warp<'p> {
    program: &'p Program,
    /// Its place in its block.
    index: usize,
    rows: Vec<Row>,
    first_frame: usize,
    local: [Vec<u8>; 32],
    present: u32,
    live: u32,
    groups: Vec<Group>,
    offers: Offers,
    long_turns: u32,
}

impl<'p> Warp<'p> {
    pub(super) fn new(program: &'p Program, index: usize, rows: Vec<Row>, threads: usize) -> Self {
        let (first_frame, present) = (rows.len(), u32::MAX >> (32 - threads));
        let (local, groups, offers) = Default::default();
        Self {
            program,
            index,
            rows,
            first_frame,
            local,
            present,
            live: 0,
            groups,
            offers,
            long_turns: 0,
        }
    }

    pub(super) fn start(&mut self, kernel: usize, block: [u32; 3]) -> Result<(), Fault> {
        registers::set_block(&mut self.rows, block);
        self.live = self.present;
        self.enter(kernel, self.present, self.first_frame, |_, _| 0)
    }

    pub(super) fn live_threads(&self) -> u32 {
        self.live.count_ones()
    }

    pub(super) fn is_ready(&self) -> bool {
        self.groups.iter().any(|group| group.state == State::Ready)
    }

    /// Runs until a barrier is reached, no lane can go on, or the other warps are due a turn.
    pub(super) fn take_turn(
        &mut self,
        common: &mut Common<'_>,
        device: &mut dyn Device,
    ) -> Result<Option<Arrival>, Fault> {
        // The hindmost group goes first, so that lanes that parted meet again. But it may be
        // spinning on a lock that another lane holds, so now and then one lane is favoured.
        let favoured = if self.long_turns % 8 == 7 { 1 << (self.long_turns / 8 % 32) } else { 0 };
        for _ in 0..BRANCHES_IN_A_TURN {
            let ready =
                self.groups.iter().enumerate().filter(|(_, group)| group.state == State::Ready);
            let first =
                ready.min_by_key(|(_, g)| (g.mask & favoured == 0, usize::MAX - g.frame, g.pc));
            let Some((index, _)) = first else { return Ok(None) };
            let mut group = self.groups.swap_remove(index);
            let outcome = self.advance(&mut group, common, device);
            let at_line = |fault: Fault| fault.at(&self.program.place(group.pc));
            if let Some(arrival) = outcome.map_err(at_line)? {
                return Ok(Some(arrival));
            }
        }
        self.long_turns = self.long_turns.wrapping_add(1);
        Ok(None)
    }

    /// Runs a group up to and including its next change of course.
    fn advance(
        &mut self,
        group: &mut Group,
        common: &mut Common<'_>,
        device: &mut dyn Device,
    ) -> Result<Option<Arrival>, Fault> {
        let program = self.program;
        let mut lanes = lanes(self.index, &mut self.rows, &mut self.local, common, device, *group);
        let (action, active) = loop {
            let instruction = &program.code[group.pc];
            lanes.mask = group.mask;
            if let Some(guard) = instruction.guard {
                lanes.mask = lanes.those_where(guard);
            }
            match &instruction.action {
                _ if lanes.mask == 0 => {}
                Action::Compute(compute) => {
                    lanes.pc = group.pc;
                    if lanes.follows_origins() {
                        lanes.pass_origins(&instruction.flow);
                    }
                    compute(&mut lanes)?
                }
                other => break (other, lanes.mask),
            }
            group.pc += 1;
            if self.groups.iter().any(|other| other.pc == group.pc) {
                self.join(*group);
                return Ok(None);
            }
        };
        self.join(Group { mask: group.mask & !active, pc: group.pc + 1, ..*group });
        let group = Group { mask: active, ..*group };

        match action {
            Action::Compute(_) => unreachable!("the loop has run it"),
            Action::Branch(choice, targets) => {
                self.for_each_value(group, *choice, |warp, group, choice| {
                    let pc = *targets
                        .get(choice as u32 as usize)
                        .ok_or_else(|| bad_jump("a branch table's end"))?;
                    warp.join(Group { pc, ..group });
                    Ok(())
                })?
            }
            Action::Call(call) => {
                self.for_each_value(group, call.target, |warp, group, target| {
                    warp.call(group, call, target, common, device)
                })?;
            }
            Action::Return(result) => {
                self.for_each_value(group, Reg::RETURN, |warp, group, pc| {
                    warp.return_to(group, pc as usize, *result);
                    Ok(())
                })?
            }
            Action::Exit => {
                self.live &= !group.mask;
                self.finish_collectives(common, device)?;
            }
            Action::Barrier(barrier) => return self.arrive(group, barrier).map(Some),
            Action::Collective { kind, members, offer, .. } => {
                for lane in lanes_of(group.mask) {
                    self.offers.kinds[lane] = *kind;
                    self.offers.values[lane] = self.rows[offer.row(group.frame)][lane];
                    self.offers.members[lane] = self.rows[members.row(group.frame)][lane] as u32;
                }
                self.join(Group { state: State::AtCollective, ..group });
                self.finish_collectives(common, device)?;
            }
        }
        Ok(None)
    }

    fn join(&mut self, new: Group) {
        match self
            .groups
            .iter_mut()
            .find(|g| (g.pc, g.frame, g.state) == (new.pc, new.frame, new.state))
        {
            Some(group) => group.mask |= new.mask,
            None if new.mask != 0 => self.groups.push(new),
            None => {}
        }
    }

    /// Splits a group by what its lanes hold in `reg`.
    fn for_each_value(
        &mut self,
        mut rest: Group,
        reg: Reg,
        mut f: impl FnMut(&mut Self, Group, u64) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        while let Some(first) = lanes_of(rest.mask).next() {
            let row = &self.rows[reg.row(rest.frame)];
            let value = row[first];
            let mask = lanes_of(rest.mask)
                .fold(0, |mask, lane| mask | u32::from(row[lane] == value) << lane);
            rest.mask &= !mask;
            f(self, Group { mask, ..rest }, value)?;
        }
        Ok(())
    }

    /// Gives the lanes a frame for `function`, whose variables start at each lane's `bottom`.
    fn enter(
        &mut self,
        function: usize,
        mask: u32,
        frame: usize,
        bottom: impl Fn(&Self, usize) -> usize,
    ) -> Result<(), Fault> {
        let function = &self.program.functions[function];
        let pc = function
            .start
            .ok_or_else(|| Fault::unsupported(&format!("calls to `{}`", function.name)))?;
        let overflow = || {
            Fault::new(FindingKind::Fault, CUDA_ERROR_HARDWARE_STACK_ERROR, "its stack overflows")
        };
        let rows = frame + FRAME_HEAD + function.layout.registers;
        if rows > MOST_ROWS {
            return Err(overflow());
        }
        self.rows.resize(rows.max(self.rows.len()), [0; 32]);
        for lane in lanes_of(mask) {
            let bottom = bottom(self, lane);
            if bottom + function.layout.frame_bytes > MOST_LOCAL_BYTES {
                return Err(overflow());
            }
            self.rows[Reg::FRAME.row(frame)][lane] = bottom as u64;
            self.local[lane].truncate(bottom);
            self.local[lane].resize(bottom + function.layout.frame_bytes, POISON);
        }
        self.join(Group { mask, pc, frame, state: State::Ready });
        Ok(())
    }

    fn bottom(&self, frame: usize, lane: usize) -> usize {
        self.rows[Reg::FRAME.row(frame)][lane] as usize
    }

    fn call(
        &mut self,
        group: Group,
        call: &Call,
        target: u64,
        common: &mut Common<'_>,
        device: &mut dyn Device,
    ) -> Result<(), Fault> {
        let index =
            self.program.function_at(target).ok_or_else(|| bad_jump("the module's functions"))?;
        let callee = &self.program.functions[index];
        if callee.start.is_none() {
            ops::call_builtin(
                &callee.name,
                call,
                &mut lanes(self.index, &mut self.rows, &mut self.local, common, device, group),
            )?;
            self.join(Group { pc: group.pc + 1, ..group });
            return Ok(());
        }
        if callee.layout.is_kernel {
            return Err(bad_jump("the module's device functions"));
        }
        let frame = group.frame + FRAME_HEAD + call.caller_registers;
        self.enter(index, group.mask, frame, |warp, lane| {
            (warp.bottom(group.frame, lane) + call.caller_bytes).next_multiple_of(16)
        })?;
        for lane in lanes_of(group.mask) {
            self.rows[Reg::RETURN.row(frame)][lane] = group.pc as u64;
            for (arg, param) in call.args.iter().zip(&callee.layout.params) {
                self.pass(lane, (group.frame, *arg), (frame, *param));
            }
        }
        Ok(())
    }

    fn return_to(&mut self, group: Group, pc: usize, result: Option<Slot>) {
        let Action::Call(call) = &self.program.code[pc].action else {
            unreachable!("only a call sets it")
        };
        let frame = group.frame - FRAME_HEAD - call.caller_registers;
        if let (Some(from), Some(to)) = (result, call.result) {
            lanes_of(group.mask).for_each(|lane| self.pass(lane, (group.frame, from), (frame, to)));
        }
        self.join(Group { pc: pc + 1, frame, ..group });
    }

    /// Copies a parameter from one frame to another.
    fn pass(&mut self, lane: usize, from: (usize, Slot), to: (usize, Slot)) {
        let [start, target] =
            [from, to].map(|(frame, slot)| self.bottom(frame, lane) + slot.offset);
        self.local[lane].copy_within(start..start + from.1.size.min(to.1.size), target);
    }

    fn arrive(&mut self, group: Group, barrier: &Barrier) -> Result<Arrival, Fault> {
        let row = |reg: Reg| &self.rows[reg.row(group.frame)];
        let uniform = |reg: Reg| row(reg)[group.mask.trailing_zeros() as usize] as u32;
        let id = uniform(barrier.id) as usize;
        if id > 15 {
            return Err(Fault::new(
                FindingKind::Fault,
                CUDA_ERROR_ILLEGAL_INSTRUCTION,
                format!("there is no barrier {id}"),
            ));
        }
        let ayes = barrier.vote.as_ref().map_or(0, |vote| {
            lanes_of(group.mask)
                .filter(|lane| vote.condition.holds(row(vote.condition.reg)[*lane]))
                .count()
        });
        let arrival =
            Arrival { id, mask: group.mask, ayes: ayes as u32, count: barrier.count.map(uniform) };
        self.join(if barrier.waits {
            Group { state: State::AtBarrier(id), ..group }
        } else {
            Group { pc: group.pc + 1, ..group }
        });
        Ok(arrival)
    }

    /// Returns the lanes that were waiting there.
    pub(super) fn pass_barrier(&mut self, id: usize, ayes: u32, voters: u32) -> u32 {
        let mut passed = 0;
        while let Some(index) =
            self.groups.iter().position(|group| group.state == State::AtBarrier(id))
        {
            let group = self.groups.swap_remove(index);
            if let Action::Barrier(Barrier { vote: Some(vote), .. }) =
                &self.program.code[group.pc].action
            {
                let row = &mut self.rows[vote.result.row(group.frame)];
                lanes_of(group.mask).for_each(|lane| row[lane] = (vote.tally)(ayes, voters));
            }
            passed |= group.mask;
            self.join(Group { pc: group.pc + 1, state: State::Ready, ..group });
        }
        passed
    }

    /// Releases each lane whose members have all arrived with the same mask, at its kind of instruction.
    fn finish_collectives(
        &mut self,
        common: &mut Common<'_>,
        device: &mut dyn Device,
    ) -> Result<(), Fault> {
        let waiting = self.groups.iter().filter(|group| group.state == State::AtCollective);
        let mut unchecked = waiting.fold(0, |mask, group| mask | group.mask);
        let mut released = 0;
        while let Some(first) = lanes_of(unchecked).next() {
            let key = |lane: usize| (self.offers.kinds[lane], self.offers.members[lane]);
            let named = self.offers.members[first];
            let alike = lanes_of(unchecked)
                .fold(0, |mask, lane| mask | u32::from(key(lane) == key(first)) << lane);
            unchecked &= !alike;
            if named & self.live & !alike == 0 {
                released |= alike;
                common.shared.clocks.sync_warp(self.index, alike, alike == self.live);
                lanes_of(alike).for_each(|lane| self.offers.members[lane] &= self.live);
            }
        }
        while let Some(index) = self
            .groups
            .iter()
            .position(|g| g.state == State::AtCollective && g.mask & released != 0)
        {
            let whole = self.groups.swap_remove(index);
            self.join(Group { mask: whole.mask & !released, ..whole });
            let group = Group { mask: whole.mask & released, ..whole };
            let instruction = &self.program.code[group.pc];
            if let Action::Collective { finish, .. } = &instruction.action {
                let mut lanes =
                    lanes(self.index, &mut self.rows, &mut self.local, common, device, group);
                if lanes.follows_origins() && !instruction.flow.destinations.is_empty() {
                    lanes.pass_origins(&instruction.flow);
                }
                finish(&mut lanes, &self.offers)?;
            }
            self.join(Group { pc: group.pc + 1, state: State::Ready, ..group });
        }
        Ok(())
    }
}

fn lanes<'a, 'p>(
    warp: usize,
    rows: &'a mut [Row],
    local: &'a mut [Vec<u8>; 32],
    common: &'a mut Common<'p>,
    device: &'a mut dyn Device,
    Group { mask, pc, frame, .. }: Group,
) -> Lanes<'a, 'p> {
    let Common { shared, origins, site, params, early } = common;
    Lanes { mask, warp, pc, frame, rows, local, shared, origins, site, params, early, device }
}

fn bad_jump(outside: &str) -> Fault {
    Fault::new(
        FindingKind::Fault,
        CUDA_ERROR_INVALID_PC,
        format!("it jumps to somewhere beyond {outside}"),
    )
}
