//! A choice between an array and an update of it, as an update that may change nothing.

use xla_hlo::{Dims, Instr, InstrId, Literal, Op, Scalar};

use super::Simplifier;

/// `where(p, x.at[i].set(v), x)` then costs what `v` does, and can work in place.
pub(super) fn simplify(s: &mut Simplifier<'_, '_>, instr: &Instr) -> Option<InstrId> {
    let (Op::Select, &[condition, on_true, on_false]) = (&instr.op, &instr.operands[..]) else {
        return None;
    };
    let condition = s.r.repeated_scalar(condition)?;
    let is_update_of = |updated: InstrId, x: InstrId| match s.r.parts(updated) {
        (Op::DynamicUpdateSlice, &[target, part, ..]) | (Op::Scatter(_), &[target, _, part]) => {
            target == x && 4 * s.r[part].array().element_count() <= instr.array().element_count()
        }
        _ => false,
    };
    let updates_if_true = is_update_of(on_true, on_false);
    if !updates_if_true && !is_update_of(on_false, on_true) {
        return None;
    }
    let Instr { op, mut operands, .. } =
        s.r[if updates_if_true { on_true } else { on_false }].clone();
    let (ty, dims) =
        (s.r[operands[1]].array().element_type(), Dims::from_slice(s.dims(operands[1])));
    let idle = match &op {
        // A window that starts outside is skipped.
        Op::Scatter(scatter)
            if ty.is_signed() && !scatter.scatter_dims_to_operand_dims.is_empty() =>
        {
            let outside = s.r.add(Op::constant(Literal::from_scalar(ty, Scalar::Signed(-1))), &[]);
            s.r.repeat(outside, &dims)
        }
        Op::Scatter(_) => return None,
        _ => s.add(Op::DynamicSlice(dims.clone()), &[&operands[..1], &operands[2..]].concat()),
    };
    let (condition, choices) = (s.r.repeat(condition, &dims), [operands[1], idle]);
    operands[1] = s.add(
        Op::Select,
        &[condition, choices[usize::from(!updates_if_true)], choices[usize::from(updates_if_true)]],
    );
    Some(s.r.add(op, &operands))
}

#[cfg(test)]
mod tests {
    use expect_test::expect;

    use super::super::run;
    use crate::passes::testing::check;

    #[test]
    fn the_choice_moves_into_the_update() {
        let before = "x = f32[8] parameter(0)\n v = f32[1] parameter(1)\n i = s32[] parameter(2)
            two = s32[] constant(2)\n p = pred[] compare(i, two), direction=GT
            y = f32[8] dynamic-update-slice(x, v, i)\n ROOT z = f32[8] select(p, x, y)";
        check(
            run,
            before,
            expect![[r#"
            x = f32[8] parameter(0)
            v = f32[1] parameter(1)
            i = s32[] parameter(2)
            two = s32[] constant(2)
            p = pred[] compare(i, two), direction=GT
            dynamic-slice.5 = f32[1] dynamic-slice(x, i), dynamic_slice_sizes={1}
            broadcast.6 = pred[1] broadcast(p), dimensions={}
            select.7 = f32[1] select(broadcast.6, dynamic-slice.5, v)
            ROOT dynamic-update-slice.8 = f32[8] dynamic-update-slice(x, select.7, i)
        "#]],
        );
    }

    #[test]
    fn a_scatter_that_is_not_chosen_goes_outside() {
        let before = "sum { a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] add(a, b) }
            ENTRY main { x = f32[8] parameter(0)\n v = f32[2] parameter(1)\n i = s32[2] parameter(2)
            k = s32[] parameter(3)\n two = s32[] constant(2)\n p = pred[] compare(k, two), direction=GT
            y = f32[8] scatter(x, i, v), update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum
            ROOT z = f32[8] select(p, y, x) }";
        check(
            run,
            before,
            expect![[r#"
            sum {
              a = f32[] parameter(0)
              b = f32[] parameter(1)
              ROOT c = f32[] add(a, b)
            }
            ENTRY main {
              x = f32[8] parameter(0)
              v = f32[2] parameter(1)
              i = s32[2] parameter(2)
              k = s32[] parameter(3)
              two = s32[] constant(2)
              p = pred[] compare(k, two), direction=GT
              constant.6 = s32[] constant(-1)
              broadcast.7 = s32[2] broadcast(constant.6), dimensions={}
              broadcast.8 = pred[2] broadcast(p), dimensions={}
              select.9 = s32[2] select(broadcast.8, i, broadcast.7)
              ROOT scatter.10 = f32[8] scatter(x, select.9, v), update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum
            }
        "#]],
        );
    }
}
