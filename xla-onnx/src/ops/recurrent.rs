//! Recurrent layers. The inputs of all steps are multiplied at once, before the loop.

use xla_builder::ElementType::S32;
use xla_builder::Value;

use super::elementwise::activate;
use super::{converted, widened};
use crate::site::Site;
use crate::{Result, ensure};

/// A name, and its two parameters.
type Activation = (String, Option<f64>, Option<f64>);

/// One direction of a layer.
struct Cell<'b> {
    /// `[gates * hidden, hidden]`.
    recurrence: Value<'b>,
    /// The second half of the bias, which goes with the recurrence.
    bias: Value<'b>,
    activations: Vec<Activation>,
    clip: Option<f64>,
    direction: isize,
}

impl<'b> Cell<'b> {
    /// The share of the state in these gates, of `count` in all.
    fn recur(&self, state: Value<'b>, gates: std::ops::Range<usize>, count: usize) -> Value<'b> {
        let hidden = self.recurrence.size(0) / count;
        let rows = gates.start * hidden..gates.end * hidden;
        let y = state.matmul(self.recurrence.slice_axis(0, rows.clone()).swap_axes(0, 1));
        y + self.bias.slice_axis(0, rows).broadcast_like(y)
    }

    fn unclipped(&self, which: usize, x: Value<'b>) -> Value<'b> {
        let (name, alpha, beta) = &self.activations[which];
        activate(name, x, *alpha, *beta).unwrap_or_else(|why| x.builder().fail(why))
    }

    fn activate(&self, which: usize, x: Value<'b>) -> Value<'b> {
        self.unclipped(which, self.clip.map_or(x, |most| x.clamp(-most, most)))
    }
}

pub fn rnn<'b>(n: &Site<'_, 'b>) -> Result<Vec<Value<'b>>> {
    layer(n, &["Tanh"], |cell, x, [h]| [cell.activate(0, x + cell.recur(h, 0..1, 1))])
}

pub fn gru<'b>(n: &Site<'_, 'b>) -> Result<Vec<Value<'b>>> {
    let resets_after = n.flag("linear_before_reset", false)?;
    layer(n, &["Sigmoid", "Tanh"], |cell, x, [h]| {
        let ([x_update, x_reset, x_new], [h_update, h_reset]) =
            (x.split(1), cell.recur(h, 0..2, 3).split(1));
        let [update, reset] = [x_update + h_update, x_reset + h_reset].map(|x| cell.activate(0, x));
        let h_new = if resets_after {
            reset * cell.recur(h, 2..3, 3)
        } else {
            cell.recur(reset * h, 2..3, 3)
        };
        [(1 - update) * cell.activate(1, x_new + h_new) + update * h]
    })
}

pub fn lstm<'b>(n: &Site<'_, 'b>) -> Result<Vec<Value<'b>>> {
    let (is_coupled, peepholes) = (n.flag("input_forget", false)?, n.optional(7).map(widened));
    layer(n, &["Sigmoid", "Tanh", "Tanh"], |cell, x, [h, c]| {
        let [input, output, forget, new] = (x + cell.recur(h, 0..4, 4)).split(1);
        let gate = |which: usize, x: Value<'b>, c: Value<'b>| {
            let own = peepholes.map(|all| all.index_axis(0, cell.direction).split::<3>(0)[which]);
            cell.activate(0, own.map_or(x, |peephole| x + peephole.broadcast_like(c) * c))
        };
        let input = gate(0, input, c);
        let c = if is_coupled { 1 - input } else { gate(2, forget, c) } * c
            + input * cell.activate(1, new);
        [gate(1, output, c) * cell.unclipped(2, c), c]
    })
}

/// Gives the first part of the state at each step, and then each part after the last.
fn layer<'b, const PARTS: usize>(
    n: &Site<'_, 'b>,
    defaults: &[&str],
    step: impl Fn(&Cell<'b>, Value<'b>, [Value<'b>; PARTS]) -> [Value<'b>; PARTS],
) -> Result<Vec<Value<'b>>> {
    let (b, is_batch_first) = (n.b, n.flag("layout", false)?);
    let turned = |x: Value<'b>| if is_batch_first { x.swap_axes(0, 1) } else { x };
    let (ty, x) = (n.shape(0)?.element_type(), turned(widened(n.ranked::<3>(0)?.0)));
    let (weights, (recurrence, [directions, rows, hidden])) = (widened(n.input(1)?), n.ranked(2)?);
    let (length, batch, way) =
        (x.size(0), x.size(1), n.choice("direction", &["forward", "reverse", "bidirectional"])?);
    ensure!(
        directions == 1 + usize::from(way == "bidirectional"),
        "its weights are for {directions} directions"
    );
    ensure!(
        n.size("hidden_size", Some(hidden))? == hidden,
        "`hidden_size` does not fit its weights"
    );
    let zeros = |dims: &[usize]| b.zeros(x.element_type(), dims);
    let bias = n.optional(3).map_or(zeros(&[directions, 2 * rows]), widened);
    let lengths = n.optional(4).map(|lengths| lengths.convert(S32).expand_dims(1));
    let mut activations = activations(n, defaults, directions)?;

    let mut results = vec![Vec::new(); 1 + PARTS];
    for direction in 0..directions as isize {
        let own = |all: Value<'b>| all.index_axis(0, direction);
        let ([input_bias, bias], clip) = (own(bias).split(0), n.optional_float("clip")?);
        let activations = activations.drain(..defaults.len()).collect();
        let cell =
            Cell { recurrence: own(widened(recurrence)), bias, activations, clip, direction };
        let inputs = x.matmul(own(weights).swap_axes(0, 1));
        let inputs = inputs + input_bias.broadcast_like(inputs);
        let initial =
            |i| n.optional(5 + i).map_or(zeros(&[batch, hidden]), |all| own(turned(widened(all))));
        let mut all: Vec<_> =
            [zeros(&[length, batch, hidden])].into_iter().chain((0..PARTS).map(initial)).collect();
        if length > 0 {
            all = b.for_loop(length as u64, all, |round, all| {
                let time = if way == "reverse" || direction == 1 {
                    length as i64 - 1 - round
                } else {
                    round
                };
                let old: [_; PARTS] = std::array::from_fn(|i| all[1 + i]);
                let new = step(&cell, inputs.dynamic_slice_axis(0, time, 1).squeeze(0), old);
                let unless_over =
                    |new, old| lengths.map_or(new, |lengths| lengths.gt(time).select(new, old));
                let output = unless_over(new[0], new[0].scalar_like(0)).expand_dims(0);
                let state = new.into_iter().zip(old).map(|(new, old)| unless_over(new, old));
                [all[0].dynamic_update_axis(0, time, output)].into_iter().chain(state).collect()
            });
        }
        results.iter_mut().zip(all).for_each(|(each, own)| each.push(own));
    }
    let outputs = b.stack(&results.remove(0), 1);
    let outputs = if is_batch_first { outputs.transpose(&[2, 0, 1, 3]) } else { outputs };
    let last = results.iter().map(|each| turned(b.stack(each, 0)));
    Ok([outputs].into_iter().chain(last).map(|y| converted(y, ty)).collect())
}

/// Those of each direction in turn. The lists of parameters have entries only for the functions that take them.
fn activations(n: &Site<'_, '_>, defaults: &[&str], directions: usize) -> Result<Vec<Activation>> {
    let count = directions * defaults.len();
    let names = n
        .texts("activations")?
        .map_or(defaults.repeat(directions), |all| all.iter().map(|name| &**name).collect());
    ensure!(names.len() >= count, "it has {} activations, not {count}", names.len());
    let parameters =
        |name| Ok::<_, String>(n.floats(name)?.unwrap_or_default().iter().map(|&x| f64::from(x)));
    let (mut alphas, mut betas) = (parameters("activation_alpha")?, parameters("activation_beta")?);
    let one = |name: &str| {
        let name = name.to_ascii_lowercase();
        let takes_two = matches!(&*name, "affine" | "hardsigmoid" | "scaledtanh");
        let takes_one = takes_two || matches!(&*name, "elu" | "leakyrelu" | "thresholdedrelu");
        (
            name,
            takes_one.then(|| alphas.next()).flatten(),
            takes_two.then(|| betas.next()).flatten(),
        )
    };
    Ok(names.into_iter().map(one).collect())
}
