//! Which values decide shapes, which are used at all, and which nodes cannot be run. None of it depends on the sizes.
//!
//! Origins flow forwards and needs flow backwards. Loops carry both round, so each is repeated until nothing changes.

use crate::graph::{Attribute, Graph, Node, ValueId, Values};
use crate::ops::{Operator, Rule};
use crate::{quoted, tensor};

/// The most that a value depends on. Later ones include earlier ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    /// Stored tensors, and the inputs' shapes.
    Fixed,
    /// Boolean inputs, which have too few values to fill a cache.
    Flags,
    /// Inputs that are a number or a short list.
    ShortInputs,
    Data,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    Unused,
    AtRunTime,
    /// It is evaluated while importing.
    AtImport,
}

pub(crate) struct Analysis {
    pub needs: Vec<Need>,
    /// Each node that cannot be run, and why.
    pub refusals: Vec<String>,
}

/// `inputs` has the origin of each of the graph's.
pub(crate) fn analyse(graph: &Graph, values: &Values, inputs: &[Origin]) -> Analysis {
    let first = analyse_once(graph, values, inputs);
    // An input that has an executable for each value anyway may as well choose branches too.
    let lowered = |(&id, &origin): (&ValueId, &Origin)| match first.needs[id] {
        Need::AtImport => Origin::Flags,
        _ => origin,
    };
    let again: Vec<_> = graph.inputs.iter().zip(inputs).map(lowered).collect();
    if again == inputs { first } else { analyse_once(graph, values, &again) }
}

fn analyse_once(graph: &Graph, values: &Values, inputs: &[Origin]) -> Analysis {
    let mut flow = Flow {
        values,
        origins: vec![Origin::Fixed; values.len()],
        needs: vec![Need::Unused; values.len()],
        has_changed: true,
    };
    graph.inputs.iter().zip(inputs).for_each(|(&id, &origin)| flow.origins[id] = origin);
    while std::mem::take(&mut flow.has_changed) {
        flow.forwards(graph);
    }
    graph.outputs.iter().for_each(|&id| flow.need(id, Need::AtRunTime));
    while std::mem::take(&mut flow.has_changed) {
        flow.backwards(graph);
    }
    let mut refusals = Vec::new();
    flow.refuse(graph, &mut refusals);
    Analysis { needs: flow.needs, refusals }
}

/// The inputs of a `Loop` before its state, and likewise those of its body.
const COUNT_AND_CONDITION: usize = 2;

/// Whether a loop's body gives back the condition that it was given, or a constant that is true.
pub(crate) fn keeps_condition(body: &Graph, values: &Values) -> bool {
    let Some(&given) = body.outputs.first() else { return false };
    let stored = values[given].stored.iter().flatten().next();
    body.inputs.get(1) == Some(&given)
        || stored.is_some_and(|array| array.scalars().all(|flag| flag.is_nonzero()))
}

/// Whether a loop stacks a value from each round, so that their number is a size.
pub(crate) fn stacks(node: &Node) -> bool {
    node.outputs.len() + COUNT_AND_CONDITION > node.inputs.len().max(COUNT_AND_CONDITION)
}

struct Flow<'a> {
    values: &'a Values,
    origins: Vec<Origin>,
    needs: Vec<Need>,
    has_changed: bool,
}

impl Flow<'_> {
    fn raise(&mut self, id: ValueId, origin: Origin) {
        self.has_changed |= origin > self.origins[id];
        self.origins[id] = self.origins[id].max(origin);
    }

    fn need(&mut self, id: ValueId, need: Need) {
        self.has_changed |= need > self.needs[id];
        self.needs[id] = self.needs[id].max(need);
    }

    fn origin_of(&self, ids: impl IntoIterator<Item = ValueId>) -> Origin {
        ids.into_iter().map(|id| self.origins[id]).max().unwrap_or(Origin::Fixed)
    }

    fn need_of(&self, ids: impl IntoIterator<Item = ValueId>) -> Need {
        ids.into_iter().map(|id| self.needs[id]).max().unwrap_or(Need::Unused)
    }

    fn forwards(&mut self, graph: &Graph) {
        for node in &graph.nodes {
            let rule = node.operator.as_ref().ok().map(|operator| operator.rule);
            for body in node.graphs() {
                for (position, &id) in body.inputs.iter().enumerate() {
                    let origin = match rule {
                        Some(Rule::Loop) => self.origin_of(carried(node, body, position)),
                        _ => Origin::Data,
                    };
                    self.raise(id, origin);
                }
                self.forwards(body);
            }
            for (position, id) in node.outputs.iter().enumerate() {
                let origin = match (&node.operator, rule) {
                    (_, Some(Rule::If)) => {
                        self.origin_of(chosen(node, position).chain(node.input(0)))
                    }
                    (_, Some(Rule::Loop | Rule::Scan)) => Origin::Data,
                    (Ok(operator), _) if operator.is_random => Origin::Data,
                    (Ok(operator), _) => self.origin_of(read_whole(node, operator)),
                    // It is refused itself, and its readers need not be.
                    (Err(_), _) => Origin::Fixed,
                };
                id.iter().for_each(|&id| self.raise(id, origin));
            }
        }
    }

    fn backwards(&mut self, graph: &Graph) {
        for node in graph.nodes.iter().rev() {
            let need = self.need_of(node.results());
            if need == Need::Unused {
                continue;
            }
            let outputs = node.graphs().flat_map(|body| &body.outputs);
            node.inputs
                .iter()
                .flatten()
                .chain(outputs)
                .for_each(|&id| self.need(id, Need::AtRunTime));
            node.graphs().for_each(|body| self.backwards(body));
            let mut wanted = self.deciding(node);
            match node.operator.as_ref().map(|operator| (operator, operator.rule)) {
                Ok((_, Rule::If)) => {
                    let is_wanted = |&i: &usize| self.need_of(node.outputs[i]) == Need::AtImport;
                    wanted.extend(
                        (0..node.outputs.len()).filter(is_wanted).flat_map(|i| chosen(node, i)),
                    );
                    if need == Need::AtImport || self.origin_of(node.input(0)) <= Origin::Flags {
                        wanted.extend(node.input(0));
                    }
                }
                Ok((operator, _)) if need == Need::AtImport => {
                    wanted.extend(read_whole(node, operator))
                }
                _ => {}
            }
            // What comes from data cannot be had, and whoever asked for it is refused.
            wanted.retain(|&id| self.origins[id] != Origin::Data);
            wanted.into_iter().for_each(|id| self.need(id, Need::AtImport));
        }
    }

    /// The values without which a node's shapes are not known.
    fn deciding(&self, node: &Node) -> Vec<ValueId> {
        let Ok(operator) = &node.operator else { return Vec::new() };
        let (Rule::Loop, Ok(body)) = (operator.rule, node.graph("body")) else {
            return operator.deciding().iter().filter_map(|&i| node.input(i)).collect();
        };
        let is_wanted = |&i: &usize| self.needs[body.inputs[i]] == Need::AtImport;
        let mut positions: Vec<_> = (0..body.inputs.len()).filter(is_wanted).collect();
        if stacks(node) || !positions.is_empty() {
            positions.extend(0..COUNT_AND_CONDITION);
        }
        let is_kept = |id| keeps_condition(body, self.values) && body.outputs.first() == Some(&id);
        let all = positions.into_iter().flat_map(|position| carried(node, body, position));
        all.filter(|&id| !is_kept(id)).collect()
    }

    fn refuse(&self, graph: &Graph, refusals: &mut Vec<String>) {
        for node in graph.nodes.iter().filter(|node| self.need_of(node.results()) != Need::Unused) {
            refusals.extend(self.refusal(node).map(|reason| node.blame(reason)));
            node.graphs().for_each(|body| self.refuse(body, refusals));
        }
        refusals.extend(graph.outputs.iter().filter_map(|&id| self.unreadable(id)));
    }

    fn refusal(&self, node: &Node) -> Option<String> {
        let operator = match &node.operator {
            Ok(operator) => operator,
            Err(reason) => return Some(reason.clone()),
        };
        if matches!(node.attribute("to"), Some(&Attribute::Int(tensor::STRING))) {
            return Some(tensor::STRINGS.into());
        }
        let most = if operator.reads_data_for_size { Origin::Fixed } else { Origin::ShortInputs };
        let computed = self.deciding(node).into_iter().find(|&id| self.origins[id] > most);
        let computed = computed.map(|id| {
            let name = quoted(&self.values[id].name);
            format!("the size of its result depends on computed data, in {name}")
        });
        computed.or_else(|| node.inputs.iter().flatten().find_map(|&id| self.unreadable(id)))
    }

    fn unreadable(&self, id: ValueId) -> Option<String> {
        let reason = self.values[id].stored.as_ref()?.as_ref().err()?;
        Some(format!("tensor {}: {reason}", quoted(&self.values[id].name)))
    }
}

/// The inputs of which a node reads more than the shape.
fn read_whole(node: &Node, operator: &Operator) -> Vec<ValueId> {
    let positions = (0..node.inputs.len()).filter(|&i| operator.reads_only_shape != Some(i));
    positions.filter_map(|position| node.input(position)).collect()
}

/// What each branch of an `If` gives for one output.
fn chosen(node: &Node, position: usize) -> impl Iterator<Item = ValueId> {
    node.graphs().filter_map(move |branch| branch.outputs.get(position).copied())
}

/// What an input of a loop's body comes from: the loop's own input, and the round before.
fn carried(node: &Node, body: &Graph, position: usize) -> impl Iterator<Item = ValueId> {
    let before = position.checked_sub(1).and_then(|position| body.outputs.get(position).copied());
    node.input(position).into_iter().chain(before)
}
