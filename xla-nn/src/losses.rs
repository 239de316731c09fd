//! Each is a mean over the whole batch, in at least `f32`.

use xla_builder::{ElementType, Value};

/// For classes along the last dimension of `logits`, and integer `labels` that lack it. A label that is no class gives NaN.
#[track_caller]
pub fn cross_entropy<'b>(logits: Value<'b>, labels: Value<'b>) -> Value<'b> {
    if !labels.element_type().is_integer()
        || logits.dims().split_last().is_none_or(|(_, rows)| labels.dims()[..] != *rows)
    {
        let (logits, shape) = (logits.shape(), labels.shape());
        return labels.builder().fail(format!(
            "cross_entropy: {shape} is not an integer label for each row of {logits}"
        ));
    }
    let labels = labels.convert(ElementType::S64).expand_dims(-1);
    let is_class = labels.ge(0) & labels.lt(logits.size(-1) as u64);
    -mean(is_class.select(widened(logits).log_softmax(-1).take_along_axis(-1, labels), f64::NAN))
}

/// For `targets` from 0 to 1, of the same dimensions as `logits`.
#[track_caller]
pub fn binary_cross_entropy<'b>(logits: Value<'b>, targets: Value<'b>) -> Value<'b> {
    let (x, targets) = alike("binary_cross_entropy", logits, targets);
    // Each side is smooth up to 0, so the slope there is right.
    let softplus = x.gt(0).select(x + (-x).exp().log1p(), x.exp().log1p());
    mean(softplus - x * targets)
}

/// For `targets` of the same dimensions as `predictions`.
#[track_caller]
pub fn mean_squared_error<'b>(predictions: Value<'b>, targets: Value<'b>) -> Value<'b> {
    let (predictions, targets) = alike("mean_squared_error", predictions, targets);
    let error = predictions - targets;
    mean(error * error)
}

/// Broadcasting one against the other would give a loss, but the wrong one.
#[track_caller]
fn alike<'b>(loss: &str, x: Value<'b>, targets: Value<'b>) -> (Value<'b>, Value<'b>) {
    if x.dims() != targets.dims() {
        x.builder().fail(format!(
            "{loss}: {} and its targets {} differ in dimensions",
            x.shape(),
            targets.shape()
        ));
    }
    let x = widened(x);
    (x, targets.convert(x.element_type()))
}

#[track_caller]
pub(crate) fn widened(x: Value<'_>) -> Value<'_> {
    if x.element_type() == ElementType::F64 { x } else { x.convert(ElementType::F32) }
}

#[track_caller]
fn mean(x: Value<'_>) -> Value<'_> {
    x.reduce_mean(&(0..x.rank() as isize).collect::<Vec<_>>())
}
