//! The panels of a compiled program: a node for each step, which reads from the steps that last
//! wrote its buffers.

use std::collections::{BTreeMap, HashMap};

use xla_hlo::Module;
use xla_service::{StepBuffer, StepInfo};

use super::{Kind, Node, Panel, origin};

const OPS_ON_A_LINE: usize = 3;

/// `module` is the one that the backend was given.
pub(super) fn panels(module: &Module, steps: &[StepInfo]) -> Vec<Panel> {
    let (entry, signature) = (module.entry(), module.signature());
    let mut leaves = Vec::new();
    for (number, (shape, &id)) in signature.parameters.iter().zip(entry.parameters()).enumerate() {
        let name = entry[id].metadata.name.as_deref().unwrap_or_default();
        leaves.extend(shape.leaves().iter().map(|(path, leaf)| {
            let path = if path.is_empty() { String::new() } else { path.to_string() };
            vec![format!("parameter {number}{path}"), leaf.to_string(), name.to_owned()]
        }));
    }
    let arguments = leaves.len();
    let results = signature.result.leaves().into_iter().enumerate();
    leaves.extend(
        results.map(|(number, (_, leaf))| vec![format!("result {number}"), leaf.to_string()]),
    );

    let mut builder = Builder { leaves, arguments, panels: Vec::new(), controls: 0 };
    builder.block(entry.name.to_string(), steps, None);
    builder.panels
}

struct Builder {
    /// The lines for each argument's array, then for each result's.
    leaves: Vec<Vec<String>>,
    /// How many of those are arguments'.
    arguments: usize,
    panels: Vec<Panel>,
    /// The loops and conditionals so far, which numbers their panels.
    controls: usize,
}

impl Builder {
    /// `outside` describes what the blocks around this one have left in their buffers.
    fn block(&mut self, title: String, steps: &[StepInfo], outside: Option<&Contents>) {
        let position = self.panels.len();
        self.panels.push(Panel { title, nodes: Vec::new() });
        let mut contents = outside.cloned().unwrap_or_default();
        let (mut nodes, mut holders) = (Vec::new(), HashMap::new());
        let mut written_leaves = BTreeMap::new();
        for step in steps {
            let mut reads = Vec::new();
            for &buffer in &step.reads {
                reads.push(*holders.entry(buffer).or_insert_with(|| {
                    nodes.push(Node::new(Kind::Input, self.input(buffer, &contents), Vec::new()));
                    nodes.len() - 1
                }));
            }
            // A step that writes over an earlier value updates it in place.
            reads.extend(step.writes.iter().filter_map(|buffer| holders.get(buffer)));
            let shapes: Vec<_> = step.results.iter().map(ToString::to_string).collect();
            for (position, &buffer) in step.writes.iter().enumerate() {
                holders.insert(buffer, nodes.len());
                contents.insert(buffer, shapes.get(position).cloned());
                if let StepBuffer::Leaf(leaf) = buffer {
                    written_leaves.insert(leaf, nodes.len());
                }
            }
            let mut lines = vec![step.kind.clone(), shapes.join(", ")];
            lines.extend(step.ops.chunks(OPS_ON_A_LINE).map(|ops| ops.join(", ")));
            for (title, block) in self.titles(step).into_iter().zip(&step.blocks) {
                lines.push(format!("→ {title}"));
                self.block(title, block, Some(&contents));
            }
            lines.extend(origin(&step.metadata));
            nodes.push(Node::new(kind(step), lines, reads));
        }
        if outside.is_none() {
            for (leaf, writer) in written_leaves {
                let mut lines = self.leaves[leaf].clone();
                if leaf < self.arguments {
                    lines[0] += ", updated";
                }
                nodes.push(Node::new(Kind::Output, lines, vec![writer]));
            }
        }
        self.panels[position].nodes = nodes;
    }

    fn input(&self, buffer: StepBuffer, contents: &Contents) -> Vec<String> {
        match (buffer, contents.get(&buffer)) {
            (_, Some(shape)) => {
                ["from outside".to_owned()].into_iter().chain(shape.clone()).collect()
            }
            (StepBuffer::Leaf(leaf), None) => self.leaves[leaf].clone(),
            _ => vec!["constant".to_owned()],
        }
    }

    fn titles(&mut self, step: &StepInfo) -> Vec<String> {
        self.controls += usize::from(!step.blocks.is_empty());
        let number = self.controls;
        match step.kind.as_str() {
            "while" => vec![format!("condition.{number}"), format!("body.{number}")],
            _ => (0..step.blocks.len()).map(|branch| format!("branch{branch}.{number}")).collect(),
        }
    }
}

/// For each buffer that has been written, the shape of what it holds.
type Contents = HashMap<StepBuffer, Option<String>>;

fn kind(step: &StepInfo) -> Kind {
    match step.kind.as_str() {
        "fusion" => Kind::Arithmetic,
        "while" | "conditional" => Kind::Control,
        "copy" => Kind::Movement,
        _ => Kind::Library,
    }
}
