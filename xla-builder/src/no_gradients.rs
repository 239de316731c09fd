//! Without the feature `grad`, the ways into `gradients` do not compile, and say why.

use crate::{Value, XlaBuilder};

#[diagnostic::on_unimplemented(
    message = "gradients need the cargo feature `grad`",
    note = "run `cargo add xla-builder --features grad`"
)]
pub trait Differentiable {}

#[doc(hidden)]
impl XlaBuilder {
    pub fn grad<'b, V: Differentiable>(&'b self, _: V, _: impl FnOnce(V) -> Value<'b>) -> V {
        unreachable!("no type is differentiable")
    }

    pub fn value_and_grad<V: Differentiable, W>(&self, _: V, _: impl FnOnce(V) -> W) -> (W, V) {
        unreachable!("no type is differentiable")
    }

    pub fn vjp<V: Differentiable, W>(&self, _: V, _: impl FnOnce(V) -> W) -> (W, fn(W) -> V) {
        unreachable!("no type is differentiable")
    }
}
