//! Work that does not run in the order of its calls: graphs, and what is behind a wait on a flag.

use std::ops::Range;

use cuda_safe::{ErrorKind, Graph, Node, Result, Stream, Until, ValueOp, ViewMut};

use super::{Item, Memory, Program};

#[derive(Clone)]
pub(super) struct Op {
    pub(super) id: u64,
    pub(super) range: Range<usize>,
    action: Action,
}

#[derive(Clone)]
enum Action {
    Fill(i32),
    /// From the start of the range, up to whatever length the buffer has.
    FillToEnd(i32),
    Add(i32),
    Upload(Vec<i32>),
    Copy(u64, Range<usize>),
    ReverseOnHost,
}

pub(super) struct Recorded {
    graph: Graph,
    /// With its node, if it has one to itself.
    ops: Vec<(Op, Option<Node>)>,
}

impl Op {
    fn is_idle(&self) -> bool {
        self.range.is_empty() && !matches!(self.action, Action::FillToEnd(_))
    }
}

impl Recorded {
    pub(super) fn uses(&self, id: u64) -> bool {
        let reads = |op: &Op| matches!(op.action, Action::Copy(from, _) if from == id);
        self.ops.iter().any(|(op, _)| op.id == id || reads(op))
    }

    fn ops(&self) -> Vec<Op> {
        self.ops.iter().map(|(op, _)| op.clone()).collect()
    }
}

impl Program {
    /// Draws an operation that never makes the host wait.
    pub(super) fn draw(&mut self) -> Op {
        self.rng.shuffle(&mut self.items);
        let [size, other_size] = [0, 1].map(|at| self.items[at].model.len());
        let most = size.min(other_size).min(40);
        let len = if self.rng.bool() { most } else { self.rng.usize(..=most) };
        let [on_device, from_device] = [0, 1]
            .map(|at| matches!(self.items[at].memory, Memory::Device(_) | Memory::Growable(_)));
        let (id, range) = (self.items[0].id, self.range(size, len));
        if matches!(self.items[0].memory, Memory::Growable(_)) && self.rng.bool() {
            return Op {
                id,
                range: range.start..size,
                action: Action::FillToEnd(self.rng.i32(..)),
            };
        }
        let action = match self.rng.u8(..12) {
            0..2 => Action::Fill(self.rng.i32(..)),
            2..4 if on_device => Action::Upload(self.values(len)),
            2 if len > 0 => Action::ReverseOnHost,
            4..8 if on_device || from_device => {
                Action::Copy(self.items[1].id, self.range(other_size, len))
            }
            _ => Action::Add(self.rng.i32(..)),
        };
        Op { id, range, action }
    }

    pub(super) fn queue(&mut self, stream: &Stream, op: &Op) -> Result<()> {
        let index = self.items.iter().position(|item| item.id == op.id).unwrap();
        let mut item = self.items.swap_remove(index);
        let outcome = self.queue_on(stream, op, item.all());
        self.items.push(item);
        outcome
    }

    fn queue_on(&mut self, stream: &Stream, op: &Op, mut all: ViewMut<'_, i32>) -> Result<()> {
        let mut view = all.slice_mut(op.range.clone())?;
        match &op.action {
            Action::Fill(value) => stream.fill(&mut view, *value),
            Action::FillToEnd(value) => stream.fill(&mut all.slice_mut(op.range.start..)?, *value),
            Action::Add(amount) => self.launch(stream, view, *amount),
            Action::Upload(values) => stream.copy(values, &mut view),
            Action::ReverseOnHost => stream.launch_host_on(&mut view, <[i32]>::reverse),
            Action::Copy(from, range) => {
                let from = self.items.iter().find(|item| item.id == *from).unwrap();
                stream.copy(&from.part(range.clone())?, &mut view)
            }
        }
    }

    pub(super) fn model(&mut self, id: u64) -> &mut [i32] {
        let item = self.items.iter_mut().find(|item| item.id == id);
        item.map(|item| &mut item.model).or(self.gone.get_mut(&id)).unwrap()
    }

    pub(super) fn apply(&mut self, ops: Vec<Op>) {
        for Op { id, mut range, action } in ops.into_iter().filter(|op| !op.is_idle()) {
            if let Action::FillToEnd(_) = action {
                range.end = self.model(id).len();
            }
            let old = self.model(id)[range.clone()].to_vec();
            let new = match action {
                Action::Fill(value) | Action::FillToEnd(value) => vec![value; old.len()],
                Action::Add(amount) => old.iter().map(|value| value.wrapping_add(amount)).collect(),
                Action::Upload(values) => values,
                Action::Copy(from, range) => self.model(from)[range].to_vec(),
                Action::ReverseOnHost => old.into_iter().rev().collect(),
            };
            self.model(id)[range].copy_from_slice(&new);
        }
    }

    /// Captures some work on random branches, with new buffers and child graphs among it.
    fn capture(&mut self) -> Result<Recorded> {
        // Half of the captures are of a stream that is in use, through a clone of it.
        let own = Some(self.streams[0].clone())
            .filter(|own| *own != self.ctx.default_stream() && self.rng.bool());
        let (ctx, older) = (self.ctx.clone(), self.items.iter().map(|item| item.id).collect());
        let record = |origin: &Stream| {
            let (mut branches, mut ops) =
                (vec![own.as_ref().unwrap_or(origin).clone()], Vec::new());
            for _ in 0..self.rng.usize(..10) {
                let stream = self.rng.choice(&branches).unwrap().clone();
                match self.rng.u8(..13) {
                    0..3 => branches.push(stream.fork()?),
                    3 if self.items.len() < 7 => {
                        let (id, values) = (self.rng.u64(..), self.values(12));
                        let memory = Memory::Device(stream.upload(&values)?);
                        let at_once = own.as_ref() == Some(&stream);
                        let model = if at_once { values.clone() } else { vec![0; 12] };
                        self.items.push(Item { id, memory, model });
                        ops.push(Op { id, range: 0..12, action: Action::Upload(values) });
                    }
                    4 if self.graphs.first().is_some_and(|child| child.ops.len() < 20) => {
                        ops.extend(self.try_replay(&stream, 0)?);
                    }
                    5 => self.stray_from_a_capture(&older, &mut ops)?,
                    6 => self.read_in_a_capture(&ops),
                    7 => self.work_outside_a_capture()?,
                    _ => {
                        ops.push(self.draw());
                        self.queue(&stream, ops.last().unwrap())?;
                    }
                }
            }
            Ok(ops)
        };
        let (graph, ops) = match &own {
            Some(own) => own.capture(record)?,
            None => ctx.capture(record)?,
        };
        Ok(Recorded { graph, ops: ops.into_iter().map(|op| (op, None)).collect() })
    }

    pub(super) fn record(&mut self) -> Result<()> {
        let recorded = self.capture()?;
        self.graphs.push(recorded);
        self.rng.shuffle(&mut self.graphs);
        cuda_safe::close(self.graphs.split_off(self.graphs.len().min(2)))
    }

    pub(super) fn change_a_graph(&mut self) -> Result<()> {
        let Some(Recorded { mut graph, mut ops }) = self.graphs.pop() else { return Ok(()) };
        match self.rng.u8(..8) {
            0 => return cuda_safe::close(graph),
            1 => {
                let newer = self.capture()?;
                ops = newer.ops;
                if let Err(refused) = graph.update(newer.graph) {
                    graph = refused.into_inner();
                }
            }
            _ => (0..3).try_for_each(|_| self.edit(&mut graph, &mut ops))?,
        }
        self.graphs.push(Recorded { graph, ops });
        Ok(())
    }

    fn edit(&mut self, graph: &mut Graph, ops: &mut Vec<(Op, Option<Node>)>) -> Result<()> {
        let (op, at) = (self.draw(), self.rng.usize(..=ops.len()));
        let is_launch = |op: &Op| matches!(op.action, Action::Add(_));
        match ops[at..].iter_mut().find(|(old, node)| node.is_some() && is_launch(old)) {
            Some((old, Some(node))) if is_launch(&op) => {
                graph.set_kernel(*node, |s| self.queue(s, &op))?;
                *old = op;
            }
            _ => {
                let node = graph.add(&[], |s| self.queue(s, &op))?;
                ops.push((op, Some(node)));
            }
        }
        Ok(())
    }

    pub(super) fn replay(&mut self, stream: &Stream) -> Result<()> {
        let Some(index) = self.rng.choice(0..self.graphs.len()) else { return Ok(()) };
        let done = self.try_replay(stream, index)?;
        self.apply(done);
        Ok(())
    }

    /// Returns what the replay does. It may be refused only if a buffer's length has changed.
    fn try_replay(&mut self, stream: &Stream, index: usize) -> Result<Vec<Op>> {
        let recorded = &self.graphs[index];
        match stream.replay(&recorded.graph) {
            Err(error) if error.kind() == ErrorKind::Inaccessible => {
                assert!(self.resized.iter().any(|id| recorded.uses(*id)), "{error}");
                Ok(Vec::new())
            }
            outcome => outcome.map(|()| recorded.ops()),
        }
    }

    /// The held streams' calls are mixed with the others', and their work comes after all of that.
    /// One of them waits for the flag, and a second may come to follow it.
    pub(super) fn consume_and_produce(&mut self) -> Result<()> {
        let new = || self.ctx.new_flag().map(|flag| (flag, 0));
        let (flag, count) = self.flag.take().map_or_else(new, Ok)?;
        let (streams, mut held, mut holding) = (self.streams.clone(), Vec::new(), 1);
        streams[0].wait_value(&flag, Until::AtLeast(count + 1))?;
        for _ in 0..self.rng.usize(..8) {
            if self.rng.u8(..6) == 0 {
                self.chain(&streams[0], &streams[1])?;
                holding = 2;
            }
            let (op, on) = (self.draw(), self.rng.usize(..streams.len()));
            self.queue(&streams[on], &op)?;
            if on < holding { held.push(op) } else { self.apply(vec![op]) }
        }
        streams[2].write_value(&flag, count + 1)?;
        self.apply(held);
        self.flag = self.rng.bool().then_some((flag, count + 1));
        Ok(())
    }

    fn chain(&mut self, first: &Stream, second: &Stream) -> Result<()> {
        let (flag, event) = (self.ctx.new_flag::<u64>()?, self.ctx.new_event()?);
        let [write, wait] = [ValueOp::write(&flag, 1), ValueOp::wait(&flag, Until::AtLeast(1))];
        match self.rng.u8(..3) {
            0 => first.batch_values(&[write]).and(second.batch_values(&[wait])),
            1 => second.batch_values(&[wait]).and(first.batch_values(&[write])),
            _ => first.record(&event).and(second.wait(&event)),
        }
    }
}
