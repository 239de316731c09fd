//! Division, bounds and run-time values in indices, decided from their ranges where possible.

use xla_hlo::BinaryOp;
use xla_hlo::ordering::Order;
use xla_literal::Scalar;
use xla_shape::ElementType;

use super::{Attempt, Expander, Indices, Place, Stop};
use crate::gcd;
use crate::graph::ElementOp;
use crate::nest::piece::AtomInfo;
use crate::nest::space::Refinement;
use crate::nest::{Affine, Atom, Expr, ExprId, Role};

/// An index that is safe to read at, and the condition under which it is the one asked for.
pub(super) struct Guarded<T> {
    pub index: T,
    pub condition: Option<ExprId>,
}

impl Expander<'_> {
    /// A place's index along each dimension.
    pub(super) fn indices(&mut self, place: &Place, dims: &[usize]) -> Attempt<Indices> {
        if let Some(indices) = &place.indices {
            return Ok(indices.iter().cloned().collect());
        }
        let mut indices = Indices::from_elem(Affine::default(), dims.len());
        let mut rest = place.flat.clone();
        let outermost = dims.iter().position(|&size| size != 1).unwrap_or(dims.len());
        for dimension in (outermost..dims.len()).rev() {
            (rest, indices[dimension]) = match dimension == outermost {
                true => (Affine::default(), rest),
                false => self.divide(&rest, dims[dimension] as i64)?,
            };
        }
        Ok(indices)
    }

    /// The quotient, rounded down, and the remainder.
    pub(super) fn divide(&mut self, index: &Affine, divisor: i64) -> Attempt<(Affine, Affine)> {
        let (mut quotient, mut rest) = (Affine::default(), Affine::from(index.constant));
        for &(atom, factor) in &index.terms {
            match factor % divisor {
                0 => quotient.terms.push((atom, factor / divisor)),
                _ => rest.terms.push((atom, factor)),
            }
        }
        let (low, high) = self.piece.range(&rest);
        let whole = low.div_euclid(divisor);
        let (quotient, rest, high) =
            (quotient + whole, rest - whole * divisor, high - whole * divisor);
        if high < divisor {
            return Ok((quotient, rest));
        }
        for &(atom, factor) in &rest.terms {
            let (Some(var), period) = (self.var_of(atom), divisor / factor.abs()) else { continue };
            let (extent, role) = self.piece.vars[var];
            if divisor % factor != 0 || period >= extent {
                continue;
            } else if extent % period == 0 {
                return Err(Stop::Refine(Refinement::Factor(var, period)));
            } else if role == Role::Parallel {
                self.cut(var, [extent - extent % period])?;
            }
        }
        if high < 2 * divisor {
            self.cut_at_borders(&rest, &[divisor])?;
        }
        let more = self.atom(Atom::Quotient(rest.clone(), divisor), (0, high / divisor));
        // The remainder is an atom so that its narrow range is known.
        let remainder = self.clamp(rest.plus(&more, -divisor), divisor - 1);
        Ok((quotient.plus(&more, 1), remainder))
    }

    /// Guards an index into a dimension of size `extent`. Gives `None` if it is never inside.
    pub(super) fn inside(
        &mut self,
        index: Affine,
        extent: i64,
    ) -> Attempt<Option<Guarded<Affine>>> {
        let (low, high) = self.piece.range(&index);
        if high < 0 || low >= extent || extent == 0 {
            return Ok(None);
        }
        if low >= 0 && high < extent {
            return Ok(Some(Guarded { index, condition: None }));
        }
        self.cut_at_borders(&index, &[0, extent])?;
        let condition = Some(self.expr(Expr::Inside(index.clone(), extent), ElementType::Pred));
        Ok(Some(Guarded { index: self.clamp(index, extent - 1), condition }))
    }

    /// Guards indices into an array that is padded, with its elements spaced `step` apart: each
    /// entry is a position counted from the first element, that step, and the array's size.
    pub(super) fn inside_spaced(
        &mut self,
        positions: impl IntoIterator<Item = (Affine, usize, usize)>,
    ) -> Attempt<Option<Guarded<Indices>>> {
        let mut all = Guarded { index: Indices::new(), condition: None };
        for (position, step, size) in positions {
            let (index, remainder) = self.divide(&position, step as i64)?;
            let Some(on_element) = self.inside(remainder, 1)? else { return Ok(None) };
            let Some(within) = self.inside(index, size as i64)? else { return Ok(None) };
            let condition = self.both(on_element.condition, within.condition);
            all.condition = self.both(all.condition, condition);
            all.index.push(within.index);
        }
        Ok(Some(all))
    }

    /// Asks for a cut, if one would put more of the space wholly on one side of a border.
    pub(super) fn cut_at_borders(&self, index: &Affine, borders: &[i64]) -> Attempt<()> {
        let (low, high) = self.piece.range(index);
        let mut terms = index.terms.clone();
        terms.order_by_key(|term| std::cmp::Reverse(term.1.abs()));
        for (atom, factor) in terms {
            let Some(var) = self.var_of(atom) else { continue };
            let reach = factor * (self.piece.vars[var].0 - 1);
            // The range of the index while the variable is 0.
            let ends = [low.saturating_sub(reach.min(0)), high.saturating_sub(reach.max(0))];
            let crossing = |border: i64, end: i64| match factor > 0 {
                true => border.saturating_sub(end).saturating_add(factor - 1).div_euclid(factor),
                false => end.saturating_sub(border).div_euclid(-factor).saturating_add(1),
            };
            let points = borders.iter().flat_map(|&border| ends.map(|end| crossing(border, end)));
            match self.piece.vars[var].1 {
                Role::Parallel => self.cut(var, points)?,
                Role::Fold if self.piece.thin_vars.is_some() => self.write_out(var, points)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// A sum cannot be cut into pieces, but it can take a step on each side of the points by turns.
    fn write_out(&self, var: usize, points: impl Iterator<Item = i64>) -> Attempt<()> {
        const MOST_STEPS_TOGETHER: i64 = 8;
        let extent = self.piece.vars[var].0;
        let period = points.filter(|point| (1..extent).contains(point)).fold(extent, gcd);
        let steps = (extent / period).saturating_mul(self.space.offsets().len() as i64);
        match period {
            _ if period == extent || steps > MOST_STEPS_TOGETHER => Ok(()),
            1 => Err(Stop::Refine(Refinement::WriteOut(var))),
            _ => Err(Stop::Refine(Refinement::Factor(var, period))),
        }
    }

    fn cut(&self, var: usize, points: impl IntoIterator<Item = i64>) -> Attempt<()> {
        let extent = self.piece.vars[var].0;
        let mut points: Vec<_> =
            points.into_iter().filter(|point| (1..extent).contains(point)).collect();
        points.order();
        points.dedup();
        match (1..=self.spare_pieces).contains(&points.len()) {
            true => Err(Stop::Refine(Refinement::Cut(var, points))),
            false => Ok(()),
        }
    }

    /// An index limited to the range from 0 to `most`.
    pub(super) fn clamp(&mut self, index: Affine, most: i64) -> Affine {
        let (low, high) = self.piece.range(&index);
        let range = (low.clamp(0, most), high.clamp(0, most));
        match range {
            (only, last) if only == last => only.into(),
            _ if range == (low, high) => index,
            _ => self.atom(Atom::Clamped(index, most), range),
        }
    }

    /// An integer element as an index, which is to be clamped or guarded before anything else.
    pub(super) fn index_from(&mut self, mut value: ExprId) -> Affine {
        let ty = self.ty(value);
        let fit = |number: i128| number.min(i64::MAX.into()) as i64;
        if let Expr::Const(bits) = self.piece.exprs[value].expr {
            return fit(Scalar::from_bits(ty, bits).as_integer().expect("indices are integers"))
                .into();
        }
        if ty == ElementType::U64 {
            let most = self.constant(Scalar::Signed(i64::MAX), ty);
            value = self.op(ElementOp::Binary(BinaryOp::Minimum), &[value, most], ty);
        }
        let (low, high) = ty.integer_range().expect("indices are integers");
        self.atom(Atom::Value(value), (fit(low), fit(high)))
    }

    /// An index as an element of any type.
    pub(super) fn position(&mut self, index: Affine, ty: ElementType) -> ExprId {
        if let Some(constant) = index.as_constant() {
            return self.constant(Scalar::Signed(constant), ty);
        }
        let is_small = self.piece.range(&index).1 <= i32::MAX.into();
        let position = self.expr(
            Expr::Position(index),
            if is_small { ElementType::S32 } else { ElementType::S64 },
        );
        self.convert(position, ty)
    }

    fn atom(&mut self, atom: Atom, range: (i64, i64)) -> Affine {
        let piece = &mut self.piece;
        let id = *self.known_atoms.entry(atom).or_insert_with_key(|atom| {
            let vars = match atom {
                Atom::Quotient(index, _) | Atom::Clamped(index, _) => piece.vars_of(index),
                Atom::Value(value) => piece.exprs[*value].vars,
                Atom::Var => unreachable!("variables come from the space"),
            };
            piece.atoms.push(AtomInfo { atom: atom.clone(), range, vars })
        });
        id.into()
    }
}
