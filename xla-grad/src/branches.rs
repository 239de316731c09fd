//! A conditional becomes one that also gives what its branch saves, and a second that goes back through the same branch.

use xla_hlo::{ComputationId, Op};

use crate::Result;
use crate::joint::{Cut, Input, Joint};
use crate::sheet::Term;
use crate::tape::{Gradient, Step};

struct Branch {
    joint: Joint,
    cut: Cut,
    /// Its leaves among the step's operands.
    leaves: std::ops::Range<usize>,
}

pub(crate) fn backward<'a>(
    step: &Step<'a>,
    callees: &[ComputationId],
    seeds: &[Gradient<'a>],
) -> Result<Vec<Gradient<'a>>> {
    let (sheet, inputs, mut branches, mut start) = (step.sheet(), step.inputs(), Vec::new(), 1);
    for &callee in callees {
        let leaves =
            start..start + sheet.book.computation(callee).signature().parameters[0].leaves().len();
        let known: Vec<_> = step.operands[leaves.clone()].iter().map(Input::of).collect();
        let joint = Joint::of(sheet.book, callee, &known, &|leaf| seeds[leaf].is_some())?;
        start = leaves.end;
        branches.push(Branch { cut: joint.cut(&[]), joint, leaves });
    }
    let wanted: Vec<_> = (branches.iter())
        .flat_map(|own| {
            own.leaves.clone().filter(|leaf| own.joint.has_gradient(leaf - own.leaves.start))
        })
        .collect();
    let saved = forward(step, &branches);
    let (mut saved, mut callees, mut operands) = (&saved[..], Vec::new(), vec![inputs[0]]);
    for Branch { joint, cut, leaves } in &branches {
        let own =
            saved.split_off(..joint.saved_shapes(cut).len()).expect("each branch has its place");
        let read = inputs[leaves.clone()]
            .iter()
            .zip(&cut.is_read)
            .map(|(&term, &is_read)| is_read.then_some(term));
        let offered: Vec<_> = read.chain(seeds.iter().copied()).collect();
        let operand =
            sheet.tuple(&own.iter().chain(offered.iter().flatten()).copied().collect::<Vec<_>>());

        let inner = sheet.subsheet("branch");
        let mut given = inner.parameter(&operand.shape()).leaves().into_iter();
        let own: Vec<_> = given.by_ref().take(own.len()).collect();
        let offered: Vec<_> = offered.iter().map(|term| term.and_then(|_| given.next())).collect();
        let (read, seeds) = offered.split_at(leaves.len());
        let gradients = joint.write_backward(&inner, cut, read, &own, seeds);
        let gradient = |&leaf: &usize| {
            let own = leaves.contains(&leaf).then(|| gradients[leaf - leaves.start]).flatten();
            own.unwrap_or_else(|| inner.full(&inputs[leaf].array(), 0))
        };
        callees.push(inner.finish(inner.tuple(&wanted.iter().map(gradient).collect::<Vec<_>>())));
        operands.push(operand);
    }
    let (mut gradients, found) =
        (vec![None; inputs.len()], sheet.op(Op::Conditional(callees.into()), &operands));
    wanted
        .iter()
        .zip(found.leaves())
        .for_each(|(&leaf, gradient)| gradients[leaf] = Some(gradient));
    Ok(gradients)
}

/// Replaces the conditional, and gives what each branch saves: zeros, for those that do not run.
fn forward<'a>(step: &Step<'a>, branches: &[Branch]) -> Vec<Term<'a>> {
    let (sheet, inputs) = (step.sheet(), step.inputs());
    let (mut callees, mut operands) = (Vec::new(), vec![inputs[0]]);
    for (number, Branch { joint, cut, leaves }) in branches.iter().enumerate() {
        let (operand, inner) = (sheet.tuple(&inputs[leaves.clone()]), sheet.subsheet("branch"));
        let (mut results, saved) =
            joint.write_forward(&inner, cut, &inner.parameter(&operand.shape()).leaves());
        for (other, Branch { joint, cut, .. }) in branches.iter().enumerate() {
            match other == number {
                true => results.extend(&saved),
                false => {
                    results.extend(joint.saved_shapes(cut).iter().map(|shape| inner.full(shape, 0)))
                }
            }
        }
        callees.push(inner.finish(inner.tuple(&results)));
        operands.push(operand);
    }
    step.replace_by(sheet.op(Op::Conditional(callees.into()), &operands))
}
