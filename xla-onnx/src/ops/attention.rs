//! Attention and rotary embeddings. Heads are `[batch, heads, positions, width]`.

use xla_builder::ElementType::{F32, F64, Pred, S64};
use xla_builder::{PadDim, Value};

use super::{along, converted, product, repeated, widened, with_rank};
use crate::Result;
use crate::site::Site;

/// An input that has heads, or that has them side by side in its last dimension.
fn heads<'b>(n: &Site<'_, 'b>, position: usize, count: &str) -> Result<Value<'b>> {
    if n.shape(position)?.rank() == 4 {
        n.optional_int(count)?;
        return n.input(position);
    }
    Ok(split_heads(n.ranked::<3>(position)?.0, n.count(count, None)?))
}

fn split_heads(x: Value<'_>, count: usize) -> Value<'_> {
    x.reshape(&[x.size(0), x.size(1), count, x.size(2) / count]).swap_axes(1, 2)
}

fn join_heads(x: Value<'_>) -> Value<'_> {
    x.swap_axes(1, 2).reshape(&[x.size(0), x.size(2), product(&[x.size(1), x.size(3)])])
}

/// A product in which each head of `shared` serves several neighbouring heads of `x`.
fn grouped<'b>(x: Value<'b>, shared: Value<'b>) -> Value<'b> {
    let rows = product(&[x.size(1) / shared.size(1).max(1), x.size(2)]);
    let y = x.reshape(&[x.size(0), shared.size(1), rows, x.size(3)]).matmul(shared);
    y.reshape(&[x.size(0), x.size(1), x.size(2), shared.size(3)])
}

pub fn attention<'b>(n: &Site<'_, 'b>) -> Result<Vec<Value<'b>>> {
    let queries = heads(n, 0, "q_num_heads")?;
    let with_past = |own, past| {
        let own = heads(n, own, "kv_num_heads")?;
        Ok::<_, String>(n.optional(past).map_or(own, |past| n.b.concatenate(&[past, own], 2)))
    };
    let (keys, values, ty) = (with_past(1, 4)?, with_past(2, 5)?, queries.element_type());
    let scale = n.optional_float("scale")?.unwrap_or((queries.size(3) as f64).sqrt().recip());
    let raw = grouped(widened(queries), widened(keys).swap_axes(2, 3)) * scale;
    let capped = match n.float("softcap", 0.0)? {
        cap if cap > 0.0 => cap * (raw / cap).tanh(),
        _ => raw,
    };
    let scores = masked(n, capped)?;
    let wide = if n.element_type("softmax_precision")? == Some(F64) {
        converted(scores, F64)
    } else {
        scores
    };
    // A row that sees nothing gives zeros.
    let largest = wide.stop_gradient().reduce_max(&[3]).expand_dims(3);
    let weights = (wide - largest.ne(f64::NEG_INFINITY).select(largest, 0)).exp();
    let totals = weights.reduce_sum(&[3]).expand_dims(3);
    let weights = converted(weights / totals.ne(0).select(totals, 1), scores.element_type());
    let y = converted(grouped(weights, converted(values, weights.element_type())), ty);
    let stages = [raw, capped, scores, weights];
    let shown = stages
        .get(n.size("qk_matmul_output_mode", Some(0))?)
        .ok_or("`qk_matmul_output_mode` is over 3")?;
    Ok(vec![
        if n.shape(0)?.rank() == 3 { join_heads(y) } else { y },
        keys,
        values,
        converted(*shown, ty),
    ])
}

fn masked<'b>(n: &Site<'_, 'b>, mut scores: Value<'b>) -> Result<Value<'b>> {
    let (dims, mut conditions) = (scores.dims(), Vec::new());
    if let Some(mask) = n.optional(3).map(|mask| with_rank(mask, 4)) {
        // A short mask hides the keys after it.
        let mut padding = [PadDim::default(); 4];
        padding[3].high = scores.size(3) as i64 - mask.size(3) as i64;
        match mask.element_type() {
            Pred => conditions.push(mask.pad(false, &padding)),
            _ => scores += converted(mask, scores.element_type()).pad(f64::NEG_INFINITY, &padding),
        }
    }
    let (keys, counted) =
        (n.b.iota(S64, &dims, 3), n.optional(6).map(|counts| along(counts, scores, 0)));
    conditions.extend(counted.map(|count| keys.lt(count)));
    let before = match (n.optional(4), counted) {
        (Some(past), _) => n.b.constant(past.size(2) as i64),
        (None, Some(count)) => count - scores.size(2) as u64,
        (None, None) => n.b.constant(0i64),
    };
    let lead = keys - n.b.iota(S64, &dims, 2) - before;
    let [left, right] = [n.int("left_window_size", -1)?, n.int("right_window_size", -1)?];
    conditions.extend(n.flag("is_causal", false)?.then(|| lead.le(0)));
    conditions.extend((left >= 0).then(|| lead.ge(-left)));
    conditions.extend((right >= 0).then(|| lead.le(right)));
    let is_seen = conditions.into_iter().reduce(|all, next| all & next);
    Ok(is_seen.map_or(scores, |is_seen| is_seen.select(scores, f64::NEG_INFINITY)))
}

pub fn rotary_embedding<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let x = heads(n, 0, "num_heads")?;
    let (leading, width) = ([x.size(0), x.size(1), x.size(2)], x.size(3));
    let turning =
        Some(n.size("rotary_embedding_dim", Some(0))?).filter(|&size| size > 0).unwrap_or(width);
    let table = |position| {
        let all = widened(n.input(position)?);
        let own = n.optional(3).map_or(all, |positions| all.take(0, positions));
        Ok::<_, String>(with_rank(own, 3).expand_dims(1).slice_axis(3, 0..turning / 2))
    };
    let (cos, sin, is_interleaved) = (table(1)?, table(2)?, n.flag("interleaved", false)?);
    let (pairs, side) = if is_interleaved { ([turning / 2, 2], 4) } else { ([2, turning / 2], 3) };
    let paired = widened(x).slice_axis(3, 0..turning).reshape(&[&leading[..], &pairs].concat());
    let [first, second] = [0, 1].map(|i| paired.index_axis(side as isize, i));
    let turned = n.b.stack(&[cos * first - sin * second, sin * first + cos * second], side);
    let turned = converted(turned.reshape(&[&leading[..], &[turning]].concat()), x.element_type());
    let y = n.b.concatenate(&[turned, x.slice_axis(3, turning..width)], 3);
    Ok(if n.shape(0)?.rank() == 3 { join_heads(y) } else { y })
}

/// Each head's state is a matrix from keys to values, which decays and learns a little at each position.
pub fn linear<'b>(n: &Site<'_, 'b>) -> Result<Vec<Value<'b>>> {
    let (query_heads, key_heads) = (n.count("q_num_heads", None)?, n.count("kv_num_heads", None)?);
    let count =
        Some(n.size("v_num_heads", Some(0))?).filter(|&count| count > 0).unwrap_or(key_heads);
    let read = |position, heads| {
        Ok::<_, String>(split_heads(n.ranked::<3>(position)?.0.convert(F32), heads))
    };
    let queries = repeated(read(0, query_heads)?, 1, (count / query_heads).max(1));
    let (keys, values) = (repeated(read(1, key_heads)?, 1, count / key_heads), read(2, count)?);
    let rule = n.choice("update_rule", &["gated_delta", "linear", "gated", "delta"])?;
    let decays = rule.starts_with("gated").then(|| read(4, count)).transpose()?;
    let rates = rule.ends_with("delta").then(|| n.ranked::<3>(5)).transpose()?;
    let rates = rates.map(|(rates, _)| rates.convert(F32).swap_axes(1, 2).expand_dims(3));
    let scale = Some(n.float("scale", 0.0)?).filter(|&scale| scale != 0.0);
    let scale = scale.unwrap_or((keys.size(3) as f64).sqrt().recip());
    n.optional_int("chunk_size")?;

    let (batch, length, width) = (values.size(0), values.size(2), values.size(3));
    let state = n
        .optional(3)
        .map_or(n.b.zeros(F32, &[batch, count, keys.size(3), width]), |past| past.convert(F32));
    // Nothing computes the states on the way unless they are wanted.
    let states = n.b.zeros(F32, &[batch, length, count, keys.size(3), width]);
    let mut all = [n.b.zeros(F32, &[batch, queries.size(1), length, width]), state, states];
    if length > 0 {
        all = n.b.for_loop(length as u64, all, |time, [outputs, state, states]| {
            let now = |all: Value<'b>| all.dynamic_slice_axis(2, time, 1);
            let state = decays.map_or(state, |decays| state * now(decays).exp().swap_axes(2, 3));
            let news = rates
                .map_or(now(values), |rates| now(rates) * (now(values) - now(keys).matmul(state)));
            let state = state + now(keys).swap_axes(2, 3) * news;
            let outputs =
                outputs.dynamic_update_axis(2, time, grouped(now(queries), state) * scale);
            [outputs, state, states.dynamic_update_axis(1, time, state.expand_dims(1))]
        });
    }
    let (ty, state_type) = (n.shape(0)?.element_type(), n.shape(3).or(n.shape(0))?.element_type());
    Ok(vec![
        converted(join_heads(all[0]), ty),
        converted(all[1], state_type),
        converted(all[2], state_type),
    ])
}
