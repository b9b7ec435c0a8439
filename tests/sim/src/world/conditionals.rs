//! Conditional nodes. A node is one operation, which runs the nodes of its bodies one after another.

use std::sync::Arc;
use std::time::Instant;

use cuda_sys::driver::*;

use super::graphs::Role;
use super::order::Op;
use super::work::Work;
use super::{Id, Result, World, fail, invalid};
use crate::FindingKind;
use crate::exec::Fault;

#[derive(Clone)]
pub(crate) struct Conditional {
    handle: u64,
    kind: CUgraphConditionalNodeType,
    /// The graphs that the node owns. The program is given a pointer to this list.
    pub(super) bodies: Vec<Id>,
    /// The work of each body, once the node is queued.
    work: Vec<Vec<Work>>,
}

impl World {
    pub(crate) fn create_condition(&mut self, graph: Id, initial: Option<u32>) -> Result<u64> {
        let handle = self.new_id() as u64;
        self.graph(graph)?.conditions.push((handle, initial));
        Ok(handle)
    }

    /// Returns the node, and a pointer to the handles of its bodies.
    pub(crate) fn add_conditional(
        &mut self,
        graph: Id,
        after: &[Id],
        params: &CUDA_CONDITIONAL_NODE_PARAMS,
    ) -> Result<(Id, *mut CUgraph)> {
        let most = match params.type_ {
            CU_GRAPH_COND_TYPE_WHILE => 1,
            CU_GRAPH_COND_TYPE_IF => 2,
            _ => u32::MAX,
        };
        if !(1..=most).contains(&params.size) {
            return invalid("that kind of conditional node cannot have that many bodies");
        }
        let context = self.indices(graph, after).and(self.graph(graph))?.context;
        let mut bodies = Vec::from_iter((0..params.size).map(|_| self.create_graph(context)));
        bodies.iter().for_each(|body| {
            _ = self.graphs.entry(*body).and_modify(|body| body.role = Role::Child)
        });
        let list = bodies.as_mut_ptr().cast();
        let conditional =
            Conditional { handle: params.handle, kind: params.type_, bodies, work: Vec::new() };
        Ok((
            self.add_node(graph, after, "a conditional node", Work::Conditional(conditional))?,
            list,
        ))
    }

    /// Returns the conditions of a graph and of its bodies, with their initial values.
    pub(super) fn conditions_of(&self, graph: Id) -> Vec<(u64, Option<u32>)> {
        let inner = self.graphs[&graph].nodes.iter().flat_map(|node| node.work.graphs());
        inner
            .flat_map(|body| self.conditions_of(*body))
            .chain(self.graphs[&graph].conditions.clone())
            .collect()
    }

    /// Fails as the driver would instantiate a graph whose bodies hold something that they cannot.
    pub(super) fn check_bodies(&self, graph: Id, in_body: bool) -> Result {
        self.graphs[&graph].nodes.iter().try_for_each(|node| match &node.work {
            Work::HostFn(_) | Work::Value(_) if in_body => fail(
                CUDA_ERROR_NOT_SUPPORTED,
                format!("the body of a conditional node cannot hold {}", node.what),
            ),
            work => {
                let in_body = in_body || matches!(work, Work::Conditional(_));
                work.graphs().iter().try_for_each(|inner| self.check_bodies(*inner, in_body))
            }
        })
    }

    /// Gives a node that is about to be queued its own copy of its bodies' work.
    pub(super) fn with_bodies(&self, conditional: Conditional) -> Work {
        let work = conditional.bodies.iter().map(|body| self.work_of(*body)).collect();
        Work::Conditional(Conditional { work, ..conditional })
    }

    fn work_of(&self, graph: Id) -> Vec<Work> {
        let of_node = |work: Work| match work {
            Work::Child(child) => self.work_of(child),
            Work::Conditional(inner) => vec![self.with_bodies(inner)],
            other => vec![other],
        };
        self.graphs[&graph].nodes.iter().flat_map(|node| of_node(node.work.clone())).collect()
    }

    pub(super) fn run_conditional(
        &mut self,
        context: Id,
        op: &Arc<Op>,
        node: &Conditional,
    ) -> std::result::Result<(), Fault> {
        let began = Instant::now();
        loop {
            let value = self.conditions.get(&node.handle).copied().unwrap_or(0);
            let is_switch = ![CU_GRAPH_COND_TYPE_IF, CU_GRAPH_COND_TYPE_WHILE].contains(&node.kind);
            let Some(body) =
                node.work.get(if is_switch { value as usize } else { (value == 0).into() })
            else {
                return Ok(());
            };
            body.iter().try_for_each(|work| self.try_execute(context, op, work.clone()))?;
            if node.kind != CU_GRAPH_COND_TYPE_WHILE {
                return Ok(());
            }
            if began.elapsed() > self.config.patience {
                let why = "its loop does not end, since no kernel sets the condition to 0";
                return Err(Fault::new(FindingKind::Stuck, CUDA_ERROR_LAUNCH_TIMEOUT, why));
            }
        }
    }
}
