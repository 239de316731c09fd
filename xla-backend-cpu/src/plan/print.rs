//! A plan as text, for `xla opt` and dumps.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use indexmap::IndexSet;

use super::{About, Action, BufferId, Home, Instruction, Kernel, Plan};
use crate::action::Tiles;
use crate::graph::ElementOp;
use crate::nest::{Expr, Piece, Role};

impl fmt::Display for About {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shapes: Vec<_> = self.shapes.iter().map(ToString::to_string).collect();
        write!(f, "{} {}", shapes.join(", "), self.metadata.name.as_deref().unwrap_or_default())
    }
}

impl Plan {
    /// The steps in order, each kernel with the loops and ops that were fused into it.
    pub fn fused_text(&self) -> String {
        let mut text = String::new();
        print_block(&self.instructions, 0, true, &mut text);
        text
    }

    /// The steps in order, then the place of each buffer.
    pub fn buffers_text(&self) -> String {
        let mut text = String::new();
        print_block(&self.instructions, 0, false, &mut text);
        line(&mut text, 0, &format!("\narena: {} bytes", self.arena_bytes));
        for (id, buffer) in self.buffers.iter() {
            let home = match buffer.home {
                Home::Leaf(leaf) => format!("leaf {leaf}"),
                Home::Constant(_) => "constant".to_owned(),
                Home::Arena(offset) => format!("arena + {offset}"),
                Home::Worker(offset) => format!("worker + {offset}"),
            };
            line(&mut text, 0, &format!("{id}: {} bytes, {home}", buffer.bytes));
        }
        text
    }
}

impl Instruction {
    pub fn name(&self) -> &str {
        match &self.action {
            Action::Kernel(_) => "fusion",
            Action::Routine(routine) | Action::WithEpilogue { routine, .. } => routine.name(),
            Action::Copy => "copy",
            Action::While { .. } => "while",
            Action::Conditional(_) => "conditional",
            Action::Tiles(_) => "tiles",
            Action::SortBy { .. } => "sort",
        }
    }
}

impl Action {
    fn matrix_kernel(&self) -> Option<&'static str> {
        match self {
            Self::Routine(routine) | Self::WithEpilogue { routine, .. } => routine.matrix_kernel(),
            _ => None,
        }
    }

    pub(super) fn op_names(&self) -> Vec<&'static str> {
        if let Self::Tiles(Tiles { bodies, .. }) = self {
            let inner = bodies.iter().flat_map(|body| &body.0).flat_map(|step| &step.about.ops);
            return IndexSet::<_>::from_iter(inner.copied()).into_iter().collect();
        }
        let mut names = Vec::from_iter(self.matrix_kernel());
        let (Self::Kernel(kernel) | Self::WithEpilogue { epilogue: kernel, .. }) = self else {
            return names;
        };
        for piece in kernel.members.iter().flat_map(|member| member.pieces.iter()) {
            let fold = (!piece.accumulators.is_empty()).then_some("reduce");
            for name in piece.exprs.values().filter_map(|typed| op_name(&typed.expr)).chain(fold) {
                if !names.contains(&name) {
                    names.push(name);
                }
            }
        }
        names
    }
}

fn print_block(block: &[Instruction], indent: usize, shows_nests: bool, text: &mut String) {
    let list =
        |ids: &[BufferId]| ids.iter().map(BufferId::to_string).collect::<Vec<_>>().join(", ");
    for instruction in block {
        let Instruction { inputs, outputs, about, .. } = instruction;
        let on =
            instruction.action.matrix_kernel().map_or(String::new(), |name| format!("  on {name}"));
        line(
            text,
            indent,
            &format!("{} = {}({})  {about}{on}", list(outputs), instruction.name(), list(inputs)),
        );
        if let (Action::Kernel(kernel) | Action::WithEpilogue { epilogue: kernel, .. }, true) =
            (&instruction.action, shows_nests)
        {
            print_kernel(kernel, indent + 4, text);
        }
        for (index, block) in instruction.action.blocks().into_iter().enumerate() {
            match &instruction.action {
                Action::Tiles(tiles) => {
                    line(text, indent, &format!("{} times {{", tiles.bodies[index].1))
                }
                _ => line(text, indent, "{"),
            }
            print_block(block, indent + 2, shows_nests, text);
            line(text, indent, "}");
        }
    }
}

fn print_kernel(kernel: &Kernel, indent: usize, text: &mut String) {
    if kernel.tiles > 1 {
        line(text, indent, &format!("in {} tiles:", kernel.tiles));
    }
    for piece in kernel.members.iter().flat_map(|member| member.pieces.iter()) {
        line(text, indent, &describe(piece));
    }
}

fn describe(piece: &Piece) -> String {
    let extents = |is_fold: bool| {
        let vars = piece.moving_vars().map(|var| piece.vars[var]);
        vars.filter(|var| (var.1 == Role::Fold) == is_fold).map(|var| var.0).collect::<Vec<_>>()
    };
    let mut counts = BTreeMap::<&str, usize>::new();
    for typed in piece.exprs.values() {
        let name = match typed.expr {
            Expr::Load(..) => Some("load"),
            Expr::Inside(..) => Some("bounds-test"),
            ref other => op_name(other),
        };
        name.into_iter().for_each(|name| *counts.entry(name).or_default() += 1);
    }
    let ops: String = counts.iter().map(|(name, count)| format!("{count} {name}, ")).collect();
    let fold = if piece.accumulators.is_empty() {
        String::new()
    } else {
        format!(" fold {:?}", extents(true))
    };
    format!("for {:?}{fold}: {ops}{} store", extents(false), piece.stores.len())
}

fn op_name(expr: &Expr) -> Option<&'static str> {
    let Expr::Op(op, _) = expr else { return None };
    Some(match op {
        ElementOp::Unary(op) => op.name(),
        ElementOp::Binary(op) => op.name(),
        ElementOp::Compare(_) => "compare",
        ElementOp::Select => "select",
        ElementOp::Convert | ElementOp::Bitcast | ElementOp::ReducePrecision { .. } => "convert",
        ElementOp::MulAdd => "multiply-add",
    })
}

fn line(text: &mut String, indent: usize, content: &str) {
    writeln!(text, "{:indent$}{}", "", content.trim_end()).expect("a string takes any text");
}
