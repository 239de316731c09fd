//! The attributes of a custom call, out of its `backend_config`.

use std::collections::BTreeMap;

use xla_float_mode::FloatMode;
use xla_hlo::{Literal, ParseError};

use crate::attribute::{Attribute, MAX_CUSTOM_CALL_BYTES, Tensor};
use crate::ir::Failure;
use crate::{ImportError, text};

/// An attribute of a custom call.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum ConfigValue {
    /// A number or a boolean, as an array of rank 0.
    Scalar(Literal),
    /// An array of any rank.
    Array(Literal),
    /// A string, which need not be UTF-8.
    Text(Vec<u8>),
    /// More attributes, by name.
    Dictionary(BTreeMap<String, ConfigValue>),
}

/// Reads a `backend_config` that is a dictionary in MLIR's syntax, as those of `jax.ffi` calls are.
///
/// ```
/// use xla_hlo::Literal;
/// use xla_stablehlo::{ConfigValue, parse_backend_config};
///
/// let attributes = parse_backend_config("{eps = 0.5 : f32}")?;
/// assert_eq!(attributes["eps"], ConfigValue::Scalar(Literal::scalar(0.5f32)));
/// # Ok::<(), xla_stablehlo::ImportError>(())
/// ```
pub fn parse_backend_config(config: &str) -> Result<BTreeMap<String, ConfigValue>, ImportError> {
    let read = || {
        let mut budget = MAX_CUSTOM_CALL_BYTES;
        let fail = |message| Failure::new(0, message);
        match value("the configuration", &text::parse_attribute(config)?, &mut budget)
            .map_err(fail)?
        {
            ConfigValue::Dictionary(entries) => Ok(entries),
            _ => Err(fail("the configuration is not a dictionary".into())),
        }
    };
    let entries = FloatMode::Ieee.run(read);
    entries.map_err(|failure| ParseError::new(config, failure.offset, failure.message).into())
}

/// `budget` is the bytes that arrays may still take, as a short splat can stand for any number.
fn value(name: &str, attribute: &Attribute, budget: &mut usize) -> Result<ConfigValue, String> {
    Ok(match attribute {
        Attribute::Number(value, ty) => ConfigValue::Scalar(Literal::from_scalar(*ty, *value)),
        Attribute::Text(bytes) => ConfigValue::Text(bytes.to_vec()),
        Attribute::Tensor(Tensor { shape, elements }) => {
            *budget = budget.checked_sub(shape.byte_size()).ok_or_else(|| {
                format!("`{name:.60}` is over the limit of {MAX_CUSTOM_CALL_BYTES} bytes")
            })?;
            let all = Literal::from_scalars(shape.clone(), elements.scalars().cycle());
            ConfigValue::Array(all.map_err(|error| error.to_string())?)
        }
        Attribute::Dictionary(entries) => {
            let entry = |(key, inner): (&str, _)| Ok((key.to_owned(), value(key, inner, budget)?));
            ConfigValue::Dictionary(entries.iter().map(entry).collect::<Result<_, String>>()?)
        }
        Attribute::List(..) | Attribute::Absent | Attribute::Shardy(_) | Attribute::Other => {
            return Err(format!("`{name:.60}` is not a number, string, dense array or dictionary"));
        }
    })
}
