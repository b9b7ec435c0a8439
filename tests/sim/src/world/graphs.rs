//! Graphs, and their executable copies.

use std::collections::BTreeMap;
use std::fmt::Write;

use cuda_sys::driver::*;

use super::work::Work;
use super::{Id, Result, World, invalid};

#[derive(Clone, Default)]
pub(crate) struct Graph {
    pub(crate) nodes: Vec<Node>,
    pub(super) context: Id,
    pub(super) role: Role,
    /// The handle of each condition that was made for it, and its value at the start of a launch.
    pub(super) conditions: Vec<(u64, Option<u32>)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Role {
    #[default]
    Template,
    Executable,
    /// A node of another graph owns it.
    Child,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) id: Id,
    pub(crate) what: String,
    pub(crate) work: Work,
    /// Indices of other nodes.
    pub(super) after: Vec<usize>,
}

impl Node {
    pub(crate) fn kind(&self) -> CUgraphNodeType {
        match self.work {
            Work::Launch { .. } => CU_GRAPH_NODE_TYPE_KERNEL,
            // It has no parameters that a program could copy, as a kernel node has.
            Work::Gemm(_) => CU_GRAPH_NODE_TYPE_GRAPH,
            Work::Copy { .. } | Work::CopyRows { .. } => CU_GRAPH_NODE_TYPE_MEMCPY,
            Work::Fill { .. } => CU_GRAPH_NODE_TYPE_MEMSET,
            Work::HostFn(_) => CU_GRAPH_NODE_TYPE_HOST,
            Work::Child(_) => CU_GRAPH_NODE_TYPE_GRAPH,
            Work::Conditional(_) => CU_GRAPH_NODE_TYPE_CONDITIONAL,
            Work::Value(_) => CU_GRAPH_NODE_TYPE_BATCH_MEM_OP,
            _ => CU_GRAPH_NODE_TYPE_EMPTY,
        }
    }
}

impl World {
    pub(crate) fn create_graph(&mut self, context: Id) -> Id {
        let id = self.new_id();
        self.graphs.insert(id, Graph { context, ..Graph::default() });
        id
    }

    pub(crate) fn graph(&mut self, id: Id) -> Result<&mut Graph> {
        let graph = self.graphs.get_mut(&id).filter(|graph| graph.role != Role::Executable);
        graph.map_or_else(|| invalid("that is not a live graph"), Ok)
    }

    fn check_role(&self, id: Id, role: Role) -> Result {
        let fits = self.graphs.get(&id).is_some_and(|graph| graph.role == role);
        if fits { Ok(()) } else { invalid("that is not a live graph of the right kind") }
    }

    pub(crate) fn node(&mut self, id: Id) -> Result<&mut Node> {
        let mut nodes = self.graphs.values_mut().rev().flat_map(|graph| &mut graph.nodes);
        nodes.find(|node| node.id == id).map_or_else(|| invalid("that is not a live node"), Ok)
    }

    pub(super) fn indices(&mut self, graph: Id, ids: &[Id]) -> Result<Vec<usize>> {
        let nodes = &self.graph(graph)?.nodes;
        let mut indices = Vec::new();
        for id in ids {
            match nodes.binary_search_by_key(id, |node| node.id) {
                Ok(index) if !indices.contains(&index) => indices.push(index),
                _ => return invalid("a dependency is named twice, or is not a node of the graph"),
            }
        }
        Ok(indices)
    }

    pub(crate) fn add_node(
        &mut self,
        graph: Id,
        after: &[Id],
        what: &str,
        work: Work,
    ) -> Result<Id> {
        let (after, id) = (self.indices(graph, after)?, self.new_id());
        self.graph(graph)?.nodes.push(Node { id, what: what.into(), work, after });
        Ok(id)
    }

    pub(crate) fn add_child(&mut self, graph: Id, after: &[Id], child: Id) -> Result<Id> {
        self.indices(graph, after).and(self.graph(child).map(drop))?;
        if !self.conditions_of(child).is_empty() {
            return super::fail(
                CUDA_ERROR_NOT_SUPPORTED,
                "a child graph cannot have conditional nodes",
            );
        }
        let copy = self.copy_graph(child, Role::Child);
        self.add_node(graph, after, "a child graph", Work::Child(copy))
    }

    pub(crate) fn add_edge(&mut self, graph: Id, from: Id, to: Id) -> Result {
        let [from, to] = self.indices(graph, &[from, to])?[..] else { unreachable!() };
        let after = &mut self.graph(graph)?.nodes[to].after;
        if from > to {
            return super::fail(CUDA_ERROR_NOT_SUPPORTED, "here an edge must lead to a later node");
        }
        if after.contains(&from) {
            return invalid("the edge exists already");
        }
        after.push(from);
        Ok(())
    }

    fn copy_graph(&mut self, id: Id, role: Role) -> Id {
        let mut copy = Graph { role, ..self.graphs[&id].clone() };
        for node in &mut copy.nodes {
            node.id = self.new_id();
            for inner in node.work.graphs_mut() {
                *inner = self.copy_graph(*inner, Role::Child);
            }
        }
        let id = self.new_id();
        self.graphs.insert(id, copy);
        id
    }

    pub(super) fn remove_graph(&mut self, id: Id) {
        for node in self.graphs.remove(&id).unwrap_or_default().nodes {
            node.work.graphs().iter().for_each(|inner| self.remove_graph(*inner));
        }
    }

    pub(crate) fn destroy_graph(&mut self, id: Id, executable: bool) -> Result {
        self.check_role(id, if executable { Role::Executable } else { Role::Template })?;
        self.last_launches.remove(&id);
        self.remove_graph(id);
        Ok(())
    }

    pub(crate) fn instantiate_graph(&mut self, id: Id) -> Result<Id> {
        self.graph(id)?;
        self.check_bodies(id, false)?;
        Ok(self.copy_graph(id, Role::Executable))
    }

    pub(crate) fn update_graph(
        &mut self,
        executable: Id,
        from: Id,
    ) -> Result<CUgraphExecUpdateResult> {
        self.check_role(executable, Role::Executable).and(self.graph(from).map(drop))?;
        let verdict = self.compare(executable, from);
        if verdict == CU_GRAPH_EXEC_UPDATE_SUCCESS {
            let copy = self.copy_graph(from, Role::Executable);
            self.remove_graph(executable);
            let copy = self.graphs.remove(&copy).unwrap_or_default();
            self.graphs.insert(executable, copy);
        }
        Ok(verdict)
    }

    fn compare(&self, old: Id, new: Id) -> CUgraphExecUpdateResult {
        let (old, new) = (&self.graphs[&old].nodes, &self.graphs[&new].nodes);
        if !old.iter().map(|node| &node.after).eq(new.iter().map(|node| &node.after)) {
            return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
        }
        let verdict = |(old, new): (&Node, &Node)| match (&old.work, &new.work) {
            (Work::Child(old), Work::Child(new)) => self.compare(*old, *new),
            _ if old.kind() != new.kind() => CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED,
            _ => CU_GRAPH_EXEC_UPDATE_SUCCESS,
        };
        let mut verdicts = old.iter().zip(new).map(verdict);
        verdicts
            .find(|verdict| *verdict != CU_GRAPH_EXEC_UPDATE_SUCCESS)
            .unwrap_or(CU_GRAPH_EXEC_UPDATE_SUCCESS)
    }

    pub(crate) fn upload_graph(&mut self, what: &str, executable: Id, stream: Id) -> Result {
        self.check_role(executable, Role::Executable).and(self.refuse_in_capture(stream, what))
    }

    /// A launch follows the stream, and the executable's last launch.
    pub(crate) fn launch_graph(&mut self, what: &str, executable: Id, stream: Id) -> Result {
        self.check_role(executable, Role::Executable)?;
        self.refuse_in_capture(stream, what)?;
        if let Some(last) = self.last_launches.get(&executable).cloned() {
            self.hold(stream, &last);
        }
        self.enqueue(stream, what, Work::StartGraph(self.conditions_of(executable)));
        self.spread(executable, stream);
        self.enqueue(stream, what, Work::Nothing);
        self.last_launches.insert(executable, self.frontier(stream));
        Ok(())
    }

    /// Queues the nodes on hidden streams, one for each chain, so that only edges order them.
    fn spread(&mut self, graph: Id, stream: Id) {
        let (context, start) = (self.streams[&stream].context, self.frontier(stream));
        // The stream that each node ends, until another node goes on with it.
        let (mut tails, mut clocks) = (BTreeMap::new(), Vec::new());
        for (index, node) in self.graphs[&graph].nodes.clone().into_iter().enumerate() {
            let lane = node.after.iter().find_map(|parent| tails.remove(parent));
            let lane = lane.unwrap_or_else(|| self.create_stream(context, false, 0, true));
            for clock in node.after.iter().map(|parent| &clocks[*parent]).chain([&start]) {
                self.hold(lane, clock);
            }
            match node.work {
                Work::Child(child) => self.spread(child, lane),
                Work::Conditional(inner) => {
                    let work = self.with_bodies(inner);
                    self.enqueue(lane, &format!("{} in a graph", node.what), work);
                }
                work => _ = self.enqueue(lane, &format!("{} in a graph", node.what), work),
            }
            tails.insert(index, lane);
            clocks.push(self.frontier(lane));
        }
        for lane in tails.into_values() {
            self.hold(stream, &self.frontier(lane));
            self.retire_stream(lane);
        }
    }

    pub(crate) fn dot(&mut self, graph: Id) -> Result<String> {
        let mut text = String::from("digraph dot {\n");
        for (index, node) in self.graph(graph)?.nodes.iter().enumerate() {
            _ = writeln!(text, "{index} [label={:?}];", node.what);
            node.after.iter().for_each(|parent| _ = writeln!(text, "{parent} -> {index};"));
        }
        Ok(text + "}\n")
    }
}
