//! Tuples, calls, loops and branches.
//!
//! HLO's loops and branches take one value and see nothing else. So a closure becomes a computation
//! with a parameter for each value that it is given or captures, and a small adapter calls it with
//! the elements of one tuple.

use xla_hlo::{ComputationId, Module, Op};
use xla_shape::Shape;

use crate::builder::Closure;
use crate::{Operand, Value, Values, XlaBuilder};

impl Value<'_> {
    /// Element `index` of a tuple.
    #[track_caller]
    pub fn get_tuple_element(self, index: usize) -> Self {
        self.apply(Op::GetTupleElement(index))
    }

    /// The `N` elements of a tuple.
    #[track_caller]
    pub fn untuple<const N: usize>(self) -> [Self; N] {
        if self.shape().as_tuple().map(<[Shape]>::len) != Some(N) {
            self.builder.fail(format!("{} is not a tuple of {N} elements", self.shape()));
        }
        Values::from_values(self.elements(N))
    }

    #[track_caller]
    pub(crate) fn elements(self, count: usize) -> Vec<Self> {
        let mut elements = Vec::with_capacity(count);
        for index in 0..count {
            elements.push(self.get_tuple_element(index));
        }
        elements
    }

    /// The results of an op that gives an array for one input, and a tuple for more.
    #[track_caller]
    pub(crate) fn results(self, count: usize) -> Vec<Self> {
        if count == 1 { vec![self] } else { self.elements(count) }
    }

    /// The same value, through which no gradient flows.
    #[track_caller]
    pub fn stop_gradient(self) -> Self {
        let same = self.builder.closure(xla_hlo::WITHOUT_GRADIENT, &[self.shape()], |p| p[0]);
        self.apply(Op::Call(same.id))
    }
}

impl XlaBuilder {
    /// A tuple.
    #[track_caller]
    pub fn tuple<'b>(&'b self, elements: &[Value<'b>]) -> Value<'b> {
        self.op(Op::Tuple, elements)
    }

    /// The result of another module.
    #[track_caller]
    pub fn call<'b>(&'b self, callee: &Module, arguments: &[Value<'b>]) -> Value<'b> {
        self.op(Op::Call(self.import(callee)), arguments)
    }

    /// Replaces the state by `body` of it for as long as `condition` of it holds, and gives the
    /// last state.
    ///
    /// ```
    /// # use xla_builder::{ElementType, XlaBuilder};
    /// let b = XlaBuilder::new("steps_to_exceed");
    /// let limit = b.parameter("limit", ElementType::F32, &[]);
    /// let start = [b.constant(1.0f32), b.constant(0)];
    /// let [_, steps] = b.while_loop(start, |[x, _]| x.le(limit), |[x, steps]| [x * 1.5, steps + 1]);
    /// b.build(steps)?;
    /// # Ok::<(), xla_builder::BuildError>(())
    /// ```
    #[track_caller]
    pub fn while_loop<'b, V: Values<'b>>(
        &'b self,
        initial: V,
        condition: impl FnOnce(V) -> Value<'b>,
        body: impl FnOnce(V) -> V,
    ) -> V {
        let initial = initial.into_values();
        let shapes: Vec<_> = initial.iter().map(|value| value.shape()).collect();
        let condition =
            self.closure("condition", &shapes, |state| condition(V::from_values(state)));
        let mut next_shapes = Vec::new();
        let body = self.closure("body", &shapes, |state| {
            let next = body(V::from_values(state)).into_values();
            next_shapes = next.iter().map(|value| value.shape()).collect();
            self.tuple(&next)
        });
        if next_shapes != shapes {
            self.fail(format!(
                "while: the state starts as {shapes:?}, but the body gives {next_shapes:?}"
            ));
        }
        V::from_values(self.run_loop(&initial, &condition, &body))
    }

    /// The tuple that is carried holds the state, the body's captures, then the condition's.
    #[track_caller]
    fn run_loop<'b>(
        &'b self,
        initial: &[Value<'b>],
        condition: &Closure<'b>,
        body: &Closure<'b>,
    ) -> Vec<Value<'b>> {
        let all = [initial, &body.captures, &condition.captures].concat();
        let (state_end, body_end, carried) =
            (initial.len(), initial.len() + body.captures.len(), self.tuple(&all));
        let condition = self.adapter("while_condition", carried, all.len(), |all| {
            self.op(Op::Call(condition.id), &[&all[..state_end], &all[body_end..]].concat())
        });
        let body = self.adapter("while_body", carried, all.len(), |all| {
            let next = self.op(Op::Call(body.id), &all[..body_end]).elements(state_end);
            self.tuple(&[&next, &all[state_end..]].concat())
        });
        self.op(Op::While { condition, body }, &[carried]).elements(state_end)
    }

    /// Runs `body` on the state for each `s32` index from 0 up to `count`.
    #[track_caller]
    pub fn for_loop<'b, V: Values<'b>>(
        &'b self,
        count: impl Operand<'b>,
        initial: V,
        body: impl FnOnce(Value<'b>, V) -> V,
    ) -> V {
        let start = self.constant(0);
        let count = count.beside(start);
        let step = |state: Vec<Value<'b>>| {
            [vec![state[0] + 1], body(state[0], V::from_values(state[1..].to_vec())).into_values()]
                .concat()
        };
        let mut last = self.while_loop(
            [vec![start], initial.into_values()].concat(),
            |state| state[0].lt(count),
            step,
        );
        V::from_values(last.split_off(1))
    }

    /// What one of two closures gives, chosen by a `pred` scalar. Only that one's ops run.
    #[track_caller]
    pub fn if_else<'b, V: Values<'b>>(
        &'b self,
        condition: Value<'b>,
        on_true: impl FnOnce() -> V,
        on_false: impl FnOnce() -> V,
    ) -> V {
        V::from_values(self.choose(condition, vec![self.branch(on_true), self.branch(on_false)]))
    }

    /// What `branch(i)` gives for the `i` below `count` that an `s32` scalar selects; the last, if
    /// it is out of range.
    #[track_caller]
    pub fn switch<'b, V: Values<'b>>(
        &'b self,
        selector: Value<'b>,
        count: usize,
        mut branch: impl FnMut(usize) -> V,
    ) -> V {
        if count == 0 {
            self.fail("switch: there are no branches");
        }
        let mut branches = Vec::new();
        for i in 0..count.max(1) {
            branches.push(self.branch(|| branch(i)));
        }
        V::from_values(self.choose(selector, branches))
    }

    /// A branch, and how many values it gives.
    #[track_caller]
    fn branch<'b, V: Values<'b>>(&'b self, body: impl FnOnce() -> V) -> (Closure<'b>, usize) {
        let mut count = 0;
        let closure = self.closure("branch", &[], |_| {
            let results = body().into_values();
            count = results.len();
            self.tuple(&results)
        });
        (closure, count)
    }

    #[track_caller]
    fn choose<'b>(
        &'b self,
        selector: Value<'b>,
        branches: Vec<(Closure<'b>, usize)>,
    ) -> Vec<Value<'b>> {
        let (mut callees, mut operands) = (Vec::new(), vec![selector]);
        for (branch, _) in &branches {
            let captured = self.tuple(&branch.captures);
            callees.push(self.adapter(
                "conditional_branch",
                captured,
                branch.captures.len(),
                |all| self.op(Op::Call(branch.id), all),
            ));
            operands.push(captured);
        }
        self.op(Op::Conditional(callees.into()), &operands).elements(branches[0].1)
    }

    /// A computation of one parameter, shaped like `tuple`, whose `count` elements `body` is given.
    #[track_caller]
    fn adapter<'b>(
        &'b self,
        name: &str,
        tuple: Value<'b>,
        count: usize,
        body: impl FnOnce(&[Value<'b>]) -> Value<'b>,
    ) -> ComputationId {
        self.closure(name, &[tuple.shape()], |parameters| body(&parameters[0].elements(count))).id
    }
}
