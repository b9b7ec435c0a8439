//! Work that does not run in the order of its calls: graphs, and what is behind a wait on a flag.

use std::ops::Range;

use cuda_safe::{Graph, Node, Result, Stream, Until, ValueOp};

use super::{Item, Memory, Program};

#[derive(Clone)]
pub(super) struct Op {
    id: u64,
    range: Range<usize>,
    action: Action,
}

#[derive(Clone)]
enum Action {
    Fill(i32),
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
    /// One that never makes the host wait.
    fn draw(&mut self) -> Op {
        self.rng.shuffle(&mut self.items);
        let [size, other_size] = [0, 1].map(|at| self.items[at].model.len());
        let most = size.min(other_size).min(40);
        let len = if self.rng.bool() { most } else { self.rng.usize(..=most) };
        let [on_device, from_device] =
            [0, 1].map(|at| matches!(self.items[at].memory, Memory::Device(_)));
        let action = match self.rng.u8(..12) {
            0..2 => Action::Fill(self.rng.i32(..)),
            2..4 if on_device => Action::Upload(self.values(len)),
            2 if len > 0 => Action::ReverseOnHost,
            4..8 if on_device || from_device => {
                Action::Copy(self.items[1].id, self.range(other_size, len))
            }
            _ => Action::Add(self.rng.i32(..)),
        };
        Op { id: self.items[0].id, range: self.range(size, len), action }
    }

    fn queue(&mut self, stream: &Stream, op: &Op) -> Result<()> {
        let index = self.items.iter().position(|item| item.id == op.id).unwrap();
        let mut item = self.items.swap_remove(index);
        let mut all = item.all();
        let mut view = all.slice_mut(op.range.clone())?;
        match &op.action {
            Action::Fill(value) => stream.fill(&mut view, *value)?,
            Action::Add(amount) => self.launch(stream, view, *amount)?,
            Action::Upload(values) => stream.copy(values, &mut view)?,
            Action::ReverseOnHost => stream.launch_host_on(&mut view, <[i32]>::reverse)?,
            Action::Copy(from, range) => {
                let from = self.items.iter().find(|item| item.id == *from).unwrap();
                stream.copy(&from.part(range.clone())?, &mut view)?;
            }
        }
        self.items.push(item);
        Ok(())
    }

    fn model(&mut self, id: u64) -> &mut [i32] {
        let item = self.items.iter_mut().find(|item| item.id == id);
        item.map(|item| &mut item.model).or(self.gone.get_mut(&id)).unwrap()
    }

    fn apply(&mut self, ops: Vec<Op>) {
        for Op { id, range, action } in ops {
            let old = self.model(id)[range.clone()].to_vec();
            let new = match action {
                Action::Fill(value) => vec![value; old.len()],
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
        let (graph, ops) = self.ctx.clone().capture(|origin| {
            let (mut branches, mut ops) = (vec![origin.clone()], Vec::new());
            for _ in 0..self.rng.usize(..10) {
                let stream = self.rng.choice(&branches).unwrap().clone();
                match self.rng.u8(..10) {
                    0..3 => branches.push(stream.fork()?),
                    3 if self.items.len() < 7 => {
                        let (id, values) = (self.rng.u64(..), self.values(12));
                        let memory = Memory::Device(stream.upload(&values)?);
                        self.items.push(Item { id, memory, model: vec![0; 12] });
                        ops.push(Op { id, range: 0..12, action: Action::Upload(values) });
                    }
                    4 if self.graphs.first().is_some_and(|child| child.ops.len() < 20) => {
                        stream.replay(&self.graphs[0].graph)?;
                        ops.extend(self.graphs[0].ops());
                    }
                    _ => {
                        ops.push(self.draw());
                        self.queue(&stream, ops.last().unwrap())?;
                    }
                }
            }
            Ok(ops)
        })?;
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
        let Some(recorded) = self.rng.choice(&self.graphs) else { return Ok(()) };
        stream.replay(&recorded.graph)?;
        self.apply(recorded.ops());
        Ok(())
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
