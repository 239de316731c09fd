//! The panels of a module before fusion: a node for each instruction.

use std::collections::HashMap;

use xla_hlo::{Computation, Instr, InstrId, Module, Op};

use super::{Kind, Node, Panel, origin};

/// The entry, then what its loops, conditionals and calls run. Reducers and comparators are
/// seldom worth a panel, so they have one only if `all` are wanted.
pub(super) fn panels(module: &Module, all: bool) -> Vec<Panel> {
    let mut shown = vec![all; module.len()];
    shown[module.entry_id().index()] = true;
    let (titles, mut panels) = (titles(module), Vec::new());
    for (id, computation) in module.iter().rev() {
        if !shown[id.index()] {
            continue;
        }
        for (_, instr) in computation.iter().filter(|(_, instr)| kind(&instr.op) == Kind::Control) {
            instr.op.callees().iter().for_each(|callee| shown[callee.index()] = true);
        }
        let nodes = nodes(module, computation, &titles);
        panels.push(Panel { title: titles[id.index()].clone(), nodes });
    }
    panels[1..].reverse();
    panels
}

/// The computations' names, with a number after any that several share.
fn titles(module: &Module) -> Vec<String> {
    let mut counts = HashMap::<&str, usize>::new();
    module.iter().for_each(|(_, computation)| *counts.entry(&computation.name).or_default() += 1);
    let titles = module.iter().map(|(id, computation)| match counts[&*computation.name] {
        1 => computation.name.to_string(),
        _ => format!("{}.{}", computation.name, id.index()),
    });
    titles.collect()
}

fn nodes(module: &Module, computation: &Computation, titles: &[String]) -> Vec<Node> {
    let (mut nodes, mut node_of) = (Vec::new(), Vec::<Option<usize>>::new());
    for (id, instr) in computation.iter() {
        let is_root = id == computation.root();
        if !is_root && number(computation, id).is_some() {
            node_of.push(None);
            continue;
        }
        let mut lines = vec![action(module, computation, instr), instr.shape.to_string()];
        if is_root {
            lines[0].insert_str(0, "ROOT ");
        }
        let kind = kind(&instr.op);
        if kind == Kind::Control {
            lines.extend(instr.op.callees().iter().map(|id| format!("→ {}", titles[id.index()])));
        }
        lines.extend(match instr.op {
            Op::Parameter { .. } => instr.metadata.name.as_deref().map(str::to_owned),
            _ => origin(&instr.metadata),
        });
        let reads = instr.operands.iter().filter_map(|operand| node_of[operand.index()]).collect();
        node_of.push(Some(nodes.len()));
        nodes.push(Node::new(if is_root { Kind::Output } else { kind }, lines, reads));
    }
    nodes
}

/// A scalar constant, or a broadcast of one. It is written inside its users, as in `multiply(_, 0.5)`:
/// as nodes, such numbers would be a third of the picture.
fn number(computation: &Computation, id: InstrId) -> Option<String> {
    let scalar = match computation.parts(id) {
        (Op::Broadcast { .. }, &[operand]) => operand,
        _ => id,
    };
    scalar_constant(&computation[scalar].op)
}

fn scalar_constant(op: &Op) -> Option<String> {
    let Op::Constant(value) = op else { return None };
    value.shape().as_array()?.is_scalar().then(|| value.display_elements().to_string())
}

fn action(module: &Module, computation: &Computation, instr: &Instr) -> String {
    let name = instr.op.name();
    let action = match &instr.op {
        Op::Parameter { index, .. } => format!("parameter {index}"),
        Op::GetTupleElement(index) => format!("element {index}"),
        Op::Compare(comparison) => format!("{name} {}", comparison.direction.name()),
        Op::CustomCall(call) if !instr.op.is_fma() => call.target.clone(),
        op => match op.callees()[..] {
            // A reducer of one op.
            [callee] if kind(op) != Kind::Control && module[callee].len() == 3 => {
                format!("{name} {}", module[callee][module[callee].root()].op.name())
            }
            _ => scalar_constant(op).unwrap_or_else(|| name.to_owned()),
        },
    };
    let numbers: Vec<_> = instr.operands.iter().map(|&id| number(computation, id)).collect();
    if numbers.iter().all(Option::is_none) {
        return action;
    }
    let operands: Vec<_> = numbers.iter().map(|number| number.as_deref().unwrap_or("_")).collect();
    format!("{action}({})", operands.join(", "))
}

fn kind(op: &Op) -> Kind {
    match op {
        Op::Parameter { .. } | Op::Constant(_) | Op::Iota { .. } => Kind::Input,
        op if op.is_fma() => Kind::Arithmetic,
        Op::Dot(_) | Op::Convolution(_) | Op::Sort { .. } | Op::Fft { .. } | Op::CustomCall(_) => {
            Kind::Library
        }
        Op::While { .. } | Op::Conditional(_) | Op::Call(_) | Op::Fusion { .. } | Op::Map(_) => {
            Kind::Control
        }
        op if op.is_elementwise() || !op.callees().is_empty() => Kind::Arithmetic,
        _ => Kind::Movement,
    }
}
