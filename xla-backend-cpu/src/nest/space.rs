//! A box of indices, and the two ways to refine it: factor a variable, or cut its range.

use cranelift_entity::EntityRef;

use xla_hlo::ordering::Order;

use super::{Affine, AtomId, Role};

/// Each axis is a start plus multiples of its variables.
#[derive(Clone)]
pub(super) struct Space {
    starts: Vec<i64>,
    pub vars: Vec<Var>,
    /// Variables of a fold that have no loop: each step is taken for all their values.
    written_out: Vec<Var>,
}

#[derive(Clone, Copy)]
pub(super) struct Var {
    axis: usize,
    stride: i64,
    pub extent: i64,
    pub role: Role,
}

/// What would make an expression simpler.
pub(super) enum Refinement {
    /// Two variables in place of one, the inner with this extent.
    Factor(usize, i64),
    /// A space for each stretch of a variable between these ascending values.
    Cut(usize, Vec<i64>),
    /// The steps for each value of a fold's variable, in place of its loop.
    WriteOut(usize),
}

impl Space {
    /// Variables are ordered by role, and then as their axes are.
    pub fn new(axes: &[(usize, Role)]) -> Self {
        let var = |(axis, &(extent, role)): (usize, &(usize, Role))| Var {
            axis,
            stride: 1,
            extent: extent as i64,
            role,
        };
        let mut vars: Vec<_> =
            axes.iter().enumerate().map(var).filter(|var| var.extent > 1).collect();
        vars.order_by_key(|var| var.role);
        Self { starts: vec![0; axes.len()], vars, written_out: Vec::new() }
    }

    /// The index along each axis.
    pub fn axes(&self) -> Vec<Affine> {
        let mut axes: Vec<Affine> = self.starts.iter().map(|&start| start.into()).collect();
        for (number, var) in self.vars.iter().enumerate() {
            axes[var.axis].terms.push((AtomId::new(number), var.stride));
        }
        axes
    }

    /// For each combination of the values that are written out, what it adds to each axis.
    pub fn offsets(&self) -> Vec<Vec<i64>> {
        self.written_out.iter().fold(vec![vec![0; self.starts.len()]], |all, var| {
            let with = |mut offsets: Vec<i64>, value: i64| {
                offsets[var.axis] += value * var.stride;
                offsets
            };
            all.iter()
                .flat_map(|offsets| (0..var.extent).map(|value| with(offsets.clone(), value)))
                .collect()
        })
    }

    pub fn refined(mut self, refinement: &Refinement) -> Vec<Self> {
        match *refinement {
            Refinement::Factor(number, extent) => {
                let var = self.vars[number];
                self.vars[number] =
                    Var { stride: var.stride * extent, extent: var.extent / extent, ..var };
                self.vars.insert(number + 1, Var { extent, ..var });
                vec![self]
            }
            Refinement::WriteOut(number) => {
                self.written_out.push(self.vars.remove(number));
                vec![self]
            }
            Refinement::Cut(number, ref points) => {
                let var = self.vars[number];
                let starts = std::iter::once(&0).chain(points);
                let stretch = |(&start, &end): (&i64, &i64)| {
                    let mut part = self.clone();
                    part.starts[var.axis] += start * var.stride;
                    part.vars[number].extent = end - start;
                    part.vars.retain(|var| var.extent > 1);
                    part
                };
                starts.zip(points.iter().chain([&var.extent])).map(stretch).collect()
            }
        }
    }
}
