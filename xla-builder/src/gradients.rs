//! Derivatives of closures.

use xla_grad::{GradError, Mark};
use xla_hlo::{Module, Op};
use xla_shape::Shape;

use crate::builder::Closure;
use crate::{Value, Values, XlaBuilder};

/// A closure that gives a tuple, with the arguments that it is to be called on.
struct Function<'b> {
    closure: Closure<'b>,
    /// Its inputs, then what it captures.
    arguments: Vec<Value<'b>>,
    inputs: usize,
    results: usize,
}

impl XlaBuilder {
    /// The gradient of `function`, which gives a float scalar, at `inputs`. What it takes from outside is held constant.
    ///
    /// ```
    /// # use xla_builder::{ElementType::F32, XlaBuilder};
    /// let b = XlaBuilder::new("descend");
    /// let (weights, x) = (b.parameter("weights", F32, &[4, 1]), b.parameter("x", F32, &[8, 4]));
    /// let slope = b.grad(weights, |weights| x.matmul(weights).tanh().reduce_mean(&[0, 1]));
    /// b.build(weights - 0.1 * slope)?;
    /// # Ok::<(), xla_builder::BuildError>(())
    /// ```
    #[track_caller]
    pub fn grad<'b, V: Values<'b>>(
        &'b self,
        inputs: V,
        function: impl FnOnce(V) -> Value<'b>,
    ) -> V {
        self.value_and_grad(inputs, function).1
    }

    /// What `function` gives, and the gradient of the first value in that. Any others, such as metrics, are passed on.
    #[track_caller]
    pub fn value_and_grad<'b, V: Values<'b>, W: Values<'b>>(
        &'b self,
        inputs: V,
        function: impl FnOnce(V) -> W,
    ) -> (W, V) {
        let function = self.function("differentiated", inputs, function);
        let both = self.derive(&function, xla_grad::gradient_with_results);
        let mut results =
            self.call_derived(both.as_ref(), &function.arguments).elements(1 + function.inputs);
        let gradients = results.split_off(1);
        (W::from_values(results[0].elements(function.results)), V::from_values(gradients))
    }

    /// What `function` gives, and a closure that takes cotangents of that to gradients of `inputs`.
    #[track_caller]
    pub fn vjp<'b, V: Values<'b>, W: Values<'b>, F: FnOnce(V) -> W>(
        &'b self,
        inputs: V,
        function: F,
    ) -> (W, impl Fn(W) -> V + use<'b, V, W, F>) {
        let function = self.function("differentiated", inputs, function);
        let halves = self.derive(&function, xla_grad::vjp);
        let [results, saved] = self
            .call_derived(halves.as_ref().map(|own| &own.forward), &function.arguments)
            .untuple();
        let (backward, inputs) = (halves.map(|own| own.backward), function.inputs);
        let pull_back = move |cotangents: W| {
            let arguments = [saved, self.tuple(&cotangents.into_values())];
            V::from_values(self.call_derived(backward.as_ref(), &arguments).elements(inputs))
        };
        (W::from_values(results.elements(function.results)), pull_back)
    }

    /// What `forward` gives, with the gradients that `backward` makes of the inputs, the results and their cotangents.
    ///
    /// Anything else that needs a gradient must be among the inputs too.
    #[track_caller]
    pub fn custom_vjp<'b, V: Values<'b>, W: Values<'b>>(
        &'b self,
        inputs: V,
        forward: impl FnOnce(V) -> W,
        backward: impl FnOnce(V, W, W) -> V,
    ) -> W {
        let forward = self.function("forward", inputs, forward);
        let (count, result) = (forward.inputs, self.result_shape(&forward.closure));
        let backward = self.closure(
            "backward",
            &[shapes(&forward.arguments[..count]), vec![result.clone(); 2]].concat(),
            |p| {
                let [results, cotangents] = [p[count], p[count + 1]]
                    .map(|own| W::from_values(own.elements(forward.results)));
                self.tuple(
                    &backward(V::from_values(p[..count].to_vec()), results, cotangents)
                        .into_values(),
                )
            },
        );
        // Each half is given what either has captured.
        let (all, own) =
            ([&forward.arguments[..], &backward.captures].concat(), forward.arguments.len());
        let first = self.closure("forward", &shapes(&all), |p| {
            self.op(Op::Call(forward.closure.id), &p[..own])
        });
        let second = self.closure("backward", &[shapes(&all), vec![result; 2]].concat(), |p| {
            self.op(
                Op::Call(backward.id),
                &[&p[..count], &p[all.len()..], &p[own..all.len()]].concat(),
            )
        });
        let call = self.emit(&all, |e, ids| {
            let callee = xla_grad::with_custom_rule(e.module, first.id, second.id)?;
            e.add(Op::Call(callee), ids)
        });
        W::from_values(call.elements(forward.results))
    }

    /// What `body` gives. A gradient computes it again, in place of keeping the values inside it until they are needed.
    #[track_caller]
    pub fn recompute<'b, W: Values<'b>>(&'b self, body: impl FnOnce() -> W) -> W {
        let function = self.function(Mark::Recompute.name(), Vec::new(), |_| body());
        W::from_values(
            self.op(Op::Call(function.closure.id), &function.arguments).elements(function.results),
        )
    }

    #[track_caller]
    fn function<'b, V: Values<'b>, W: Values<'b>>(
        &'b self,
        name: &str,
        inputs: V,
        body: impl FnOnce(V) -> W,
    ) -> Function<'b> {
        let (inputs, mut results) = (inputs.into_values(), 0);
        let closure = self.closure(name, &shapes(&inputs), |parameters| {
            let values = body(V::from_values(parameters)).into_values();
            results = values.len();
            self.tuple(&values)
        });
        Function {
            arguments: [&inputs[..], &closure.captures].concat(),
            inputs: inputs.len(),
            closure,
            results,
        }
    }

    fn result_shape(&self, closure: &Closure<'_>) -> Shape {
        let state = self.state.borrow();
        if state.has_failed() {
            Shape::Token
        } else {
            state.module[closure.id].result_shape().clone()
        }
    }

    /// `None` after a mistake.
    #[track_caller]
    fn derive<T>(
        &self,
        function: &Function<'_>,
        derive: fn(&Module, &[usize]) -> Result<T, GradError>,
    ) -> Option<T> {
        let module = Some(self.state.borrow())
            .filter(|state| !state.has_failed())?
            .module
            .with_entry(function.closure.id);
        match derive(&module, &(0..function.inputs).collect::<Vec<_>>()) {
            Ok(derived) => Some(derived),
            Err(error) => {
                self.fail(format!("gradient: {error}"));
                None
            }
        }
    }

    #[track_caller]
    fn call_derived<'b>(&'b self, callee: Option<&Module>, arguments: &[Value<'b>]) -> Value<'b> {
        match callee {
            Some(callee) => self.call(callee, arguments),
            None => Value { builder: self, node: None },
        }
    }
}

fn shapes(values: &[Value<'_>]) -> Vec<Shape> {
    values.iter().map(|value| value.shape()).collect()
}
