//! Losses over classes, which are the second dimension.

use xla_builder::ElementType::S64;
use xla_builder::Value;

use super::{axes, converted, widened};
use crate::Result;
use crate::site::Site;

pub fn negative_likelihood<'b>(n: &Site<'_, 'b>, log_chances: Value<'b>) -> Result<Value<'b>> {
    let labels = n.input(1)?.convert(S64);
    let chosen = widened(log_chances).take_along_axis(1, labels.expand_dims(1)).squeeze(1);
    let weights = n.optional(2).map_or(chosen.full_like(1), |all| widened(all).take(0, labels));
    let (mut losses, mut weights) = (-chosen * weights, weights);
    if let Some(ignored) = n.optional_int("ignore_index")? {
        [losses, weights] = [losses, weights].map(|x| labels.ne(ignored).select(x, 0));
    }
    let all = axes(0..losses.rank());
    let loss = match n.choice("reduction", &["mean", "sum", "none"])? {
        "mean" => losses.reduce_sum(&all) / weights.reduce_sum(&all),
        "sum" => losses.reduce_sum(&all),
        _ => losses,
    };
    Ok(converted(loss, n.shape(0)?.element_type()))
}

pub fn cross_entropy<'b>(n: &Site<'_, 'b>) -> Result<Vec<Value<'b>>> {
    let scores = n.at_least(0, 2)?;
    let log_chances = widened(scores).log_softmax(1);
    Ok(vec![negative_likelihood(n, log_chances)?, converted(log_chances, scores.element_type())])
}
