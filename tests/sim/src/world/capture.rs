//! Streams that record their work into a graph.

use cuda_sys::driver::*;

use super::work::Work;
use super::{Id, Result, World, fail};

/// Where a stream stands in a capture, or where an event was recorded.
#[derive(Clone)]
pub(crate) struct Point {
    pub(crate) graph: Id,
    /// What the next node depends on.
    pub(crate) after: Vec<Id>,
}

pub(super) struct Capture {
    origin: Id,
    spoiled: bool,
    owns_graph: bool,
}

impl World {
    /// Starts recording into a new graph, or `into` one that exists.
    pub(crate) fn begin_capture(&mut self, stream: Id, into: Option<Point>) -> Result {
        let queue = &self.streams[&stream];
        if queue.implicit || queue.point.is_some() {
            return Err(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED.into());
        }
        let (context, owns_graph) = (queue.context, into.is_none());
        let point =
            into.unwrap_or_else(|| Point { graph: self.create_graph(context), after: Vec::new() });
        self.indices(point.graph, &point.after)?;
        self.captures.insert(point.graph, Capture { origin: stream, spoiled: false, owns_graph });
        self.queue_mut(stream).point = Some(point);
        Ok(())
    }

    pub(crate) fn end_capture(&mut self, stream: Id) -> Result<Id> {
        let Some(Point { graph, after }) = self.streams[&stream].point.clone() else {
            return fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
        };
        if self.captures[&graph].origin != stream {
            return Err(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED.into());
        }
        for queue in self.streams.values_mut() {
            queue.point.take_if(|point| point.graph == graph);
        }
        let Capture { spoiled, owns_graph, .. } =
            self.captures.remove(&graph).expect("it was just seen");
        let nodes = &self.graphs[&graph].nodes;
        let mut joined: Vec<bool> = nodes.iter().map(|node| after.contains(&node.id)).collect();
        nodes.iter().flat_map(|node| &node.after).for_each(|parent| joined[*parent] = true);
        if spoiled || joined.contains(&false) {
            if owns_graph {
                self.remove_graph(graph);
            }
            let [spoilt, unjoined] =
                [CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, CUDA_ERROR_STREAM_CAPTURE_UNJOINED];
            return Err(if spoiled { spoilt } else { unjoined }.into());
        }
        Ok(graph)
    }

    /// Adds `work` to the stream's capture.
    pub(super) fn capture(
        &mut self,
        stream: Id,
        Point { graph, after }: Point,
        what: &str,
        work: Work,
    ) {
        if let Ok(node) = self.add_node(graph, &after, what, work) {
            self.queue_mut(stream).point = Some(Point { graph, after: vec![node] });
        }
    }

    pub(crate) fn capture_point(&mut self, stream: Id) -> &mut Option<Point> {
        &mut self.queue_mut(stream).point
    }

    pub(super) fn is_spoiled(&self, stream: Id) -> bool {
        self.streams[&stream]
            .point
            .as_ref()
            .is_some_and(|point| self.captures[&point.graph].spoiled)
    }

    pub(super) fn spoil(&mut self, graph: Id, code: CUresult, what: &str) -> Result {
        self.captures.entry(graph).and_modify(|capture| capture.spoiled = true);
        fail(code, format!("{what} is not allowed here during a capture, and has spoiled it"))
    }

    pub(crate) fn refuse_in_capture(&mut self, stream: Id, what: &str) -> Result {
        let graph = self.streams[&stream].point.as_ref().map(|point| point.graph);
        graph.map_or(Ok(()), |graph| self.spoil(graph, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, what))
    }

    pub(super) fn refuse_in_any_capture(&mut self, context: Id, what: &str) -> Result {
        let open = self.captures.values().map(|capture| capture.origin);
        let origins: Vec<Id> =
            open.filter(|origin| self.streams[origin].context == context).collect();
        origins
            .into_iter()
            .map(|origin| self.refuse_in_capture(origin, what))
            .fold(Ok(()), Result::and)
    }

    /// A wait where the stream or the event is in a capture. It draws the stream in.
    pub(super) fn wait_in_capture(&mut self, stream: Id, event: Option<Point>) -> Result {
        let what = "a wait for an event from elsewhere";
        let joined = match (self.streams[&stream].point.clone(), event) {
            (_, Some(event)) if !self.captures.contains_key(&event.graph) => {
                return Err(CUDA_ERROR_CAPTURED_EVENT.into());
            }
            (Some(own), Some(event)) if own.graph == event.graph => {
                let new = event.after.into_iter().filter(|node| !own.after.contains(node));
                Point { after: own.after.iter().copied().chain(new).collect(), ..own }
            }
            (Some(own), _) => {
                return self.spoil(own.graph, CUDA_ERROR_STREAM_CAPTURE_ISOLATION, what);
            }
            (None, Some(event)) => event,
            (None, None) => return Ok(()),
        };
        self.queue_mut(stream).point = Some(joined);
        Ok(())
    }
}
