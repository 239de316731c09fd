//! Matching the arrays of input files to a program's parameters.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use xla_hlo::{ArrayShape, Literal, Module, Scalar, Shape, ShapeIndex};
use xla_service::{Client, Data};

use crate::inputs::{self, Array, Contents};
use crate::names::Names;
use crate::report::{quoted, say, some_names};

#[derive(clap::Args)]
pub struct InputArgs {
    /// Arrays for the parameters: .npy, .npz, .safetensors, or packed .bin [default: random values]
    ///
    /// Named arrays go to the parameters of those names. The rest, such as an archive's arr_0,
    /// arr_1, ..., fill the other parameters in order, and tuples depth first. Repeat the option for
    /// several files; `-` is standard input.
    #[arg(long, short, value_name = "FILE")]
    input: Vec<PathBuf>,
    /// Convert inputs to the element types of their parameters
    #[arg(long)]
    cast: bool,
    /// Seeds random inputs
    #[arg(long, default_value_t = 0, value_name = "N")]
    seed: u64,
}

/// One array within one parameter.
struct Slot {
    parameter: usize,
    name: Option<String>,
    path: ShapeIndex,
    shape: ArrayShape,
    value: Option<Literal>,
}

impl InputArgs {
    /// One literal for each parameter, in its layout.
    pub fn load(&self, module: &Module) -> Result<Vec<Literal>> {
        self.load_as(module, &module.signature().parameters)
    }

    /// The same, in other shapes than the parameters' own.
    pub fn load_as(&self, module: &Module, parameters: &[Shape]) -> Result<Vec<Literal>> {
        let mut slots = slots(module, parameters);
        let mut random = fastrand::Rng::with_seed(self.seed);
        for slot in slots.iter_mut().filter(|_| self.input.is_empty()) {
            slot.value =
                Some(random_array(&slot.shape, &mut random).with_context(|| slot.to_string())?);
        }
        let mut files = Vec::new();
        for path in &self.input {
            let parts =
                inputs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            files.extend(parts.into_iter().map(|contents| (path, contents)));
        }
        files.sort_by_key(|(_, contents)| !matches!(contents, Contents::Named { .. }));
        for (path, contents) in files {
            self.place(contents, &mut slots).with_context(|| path.display().to_string())?;
        }
        if let Some(slot) = slots.iter().find(|slot| slot.value.is_none()) {
            let given = slots.iter().filter(|slot| slot.value.is_some()).count();
            bail!(
                "{slot} is {}, but has no input: the program takes {} arrays, and was given {given}",
                slot.shape,
                slots.len()
            );
        }
        let mut arrays = slots.into_iter().filter_map(|slot| slot.value);
        let assemble = |shape: &Shape| {
            Ok(Literal::from_arrays(shape, arrays.by_ref().take(shape.arrays().len()).collect())?)
        };
        parameters.iter().map(assemble).collect()
    }

    fn place(&self, contents: Contents, slots: &mut [Slot]) -> Result<()> {
        let total = slots.len();
        match contents {
            Contents::Named { arrays, is_all } => self.place_by_name(arrays, is_all, slots)?,
            Contents::InOrder(arrays) => {
                let mut empty = slots.iter_mut().filter(|slot| slot.value.is_none());
                for (name, array) in arrays {
                    let name = name.as_deref().unwrap_or("its array");
                    let slot = empty.next().ok_or_else(|| {
                        anyhow!("{name} is one too many: the program takes {total} arrays")
                    })?;
                    self.fill(slot, name, array)?;
                }
            }
            Contents::Packed(mut reader) => {
                for slot in slots.iter_mut().filter(|slot| slot.value.is_none()) {
                    if reader.is_exhausted()? && slot.shape.byte_size() > 0 {
                        break;
                    }
                    slot.value = Some(
                        reader
                            .read(&slot.shape.clone().into())
                            .with_context(|| slot.to_string())?,
                    );
                }
                ensure!(
                    reader.is_exhausted()?,
                    "{} bytes are left after the last parameter; raw data must have the parameters' own types",
                    reader.remaining()?
                );
            }
        }
        Ok(())
    }

    fn place_by_name(
        &self,
        arrays: Vec<(String, Array)>,
        is_all: bool,
        slots: &mut [Slot],
    ) -> Result<()> {
        let whole = slots.iter().enumerate().filter(|(_, slot)| slot.path.is_empty());
        let parameters: Vec<_> =
            whole.filter_map(|(i, slot)| Some((slot.name.as_deref()?, i))).collect();
        let names = Names::new(parameters.iter().copied());
        let (unknown, known): (Vec<_>, Vec<_>) =
            arrays.into_iter().partition(|(name, _)| names.find(name).is_empty());
        let unknown = some_names(unknown.iter().map(|(name, _)| name.as_str()));
        let advice = "to fill them in order, save the arrays without names, as arr_0, arr_1, ...";
        ensure!(
            !(is_all && parameters.is_empty()),
            "its arrays have names ({unknown}), but the parameters do not; {advice}, \
             or keep the names in JAX's `as_text` with `debug_info=True`"
        );
        if is_all && known.is_empty() {
            let names = some_names(parameters.iter().map(|&(name, _)| name));
            bail!("its arrays ({unknown}) match none of the parameters ({names}); {advice}");
        } else if !unknown.is_empty() {
            say(format_args!("warning: no parameter is named {unknown}"));
        }
        for (name, array) in known {
            let (places, name) = (names.find(&name), quoted(&name));
            if let [first, second, ..] = *places {
                bail!("{name} could mean {} or {}", slots[first], slots[second]);
            }
            let slot = &mut slots[places[0]];
            ensure!(slot.value.is_none(), "{name} is for {slot}, which has been given already");
            self.fill(slot, &name, array)?;
        }
        Ok(())
    }

    fn fill(&self, slot: &mut Slot, name: &str, array: Array) -> Result<()> {
        let (wanted, ty) = (&slot.shape, slot.shape.element_type());
        let literal = array
            .into_literal(ty)
            .with_context(|| format!("{name}, for {slot}, which is {wanted}"))?;
        let found = literal.array_shape()?.to_row_major();
        let complaint = || format!("{slot} is {wanted}, but {name} is {found}");
        ensure!(found.dims() == wanted.dims(), complaint());
        ensure!(
            found.element_type() == ty || self.cast,
            "{}; pass --cast to convert it",
            complaint()
        );
        let converted = literal.convert(ty)?;
        // Rounding a float is what a cast is for. Changing an index or a label is not.
        if ty.is_integer() && found.element_type() != ty {
            let changed =
                literal.scalars().zip(converted.scalars()).find(|(a, b)| match a.as_integer() {
                    Some(a) => Some(a) != b.as_integer(),
                    None => a.to_complex() != b.to_complex(),
                });
            if let Some((value, _)) = changed {
                bail!(
                    "{}, and holds {}, which {ty} cannot",
                    complaint(),
                    value.display(found.element_type())
                );
            }
        }
        slot.value = Some(converted.relayout(&wanted.clone().into())?);
        Ok(())
    }
}

/// Moves arguments to the device one at a time, so that the host never holds them twice.
pub fn upload(client: &Client, arguments: Vec<Literal>) -> Result<Vec<Data>> {
    arguments.into_iter().map(|literal| Ok(client.transfer_to_server(&literal)?)).collect()
}

fn slots(module: &Module, parameters: &[Shape]) -> Vec<Slot> {
    let mut slots = Vec::new();
    for (parameter, (shape, &id)) in parameters.iter().zip(module.entry().parameters()).enumerate()
    {
        let name = module.entry()[id].metadata.name.as_deref().map(str::to_owned);
        let arrays = shape
            .leaves()
            .into_iter()
            .filter_map(|(path, leaf)| Some((path, leaf.as_array()?.clone())));
        slots.extend(arrays.map(|(path, shape)| Slot {
            parameter,
            name: name.clone(),
            path,
            shape,
            value: None,
        }));
    }
    slots
}

/// Floats lie between -1 and 1. Integers are small and not negative, as they are often indices or counts.
fn random_array(shape: &ArrayShape, random: &mut fastrand::Rng) -> Result<Literal> {
    let ty = shape.element_type();
    let draw = || match ty.integer_range() {
        Some((_, highest)) => Scalar::from(random.u8(..=highest.min(7) as u8)),
        None if ty.is_complex() => {
            xla_literal::Complex64::new(2.0 * random.f64() - 1.0, 2.0 * random.f64() - 1.0).into()
        }
        None if ty.is_float() => Scalar::from(2.0 * random.f64() - 1.0),
        None => Scalar::from(random.bool()),
    };
    Ok(Literal::from_scalars(shape.clone(), std::iter::repeat_with(draw))?)
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.is_empty() {
            write!(f, "element {} of ", self.path)?;
        }
        write!(f, "parameter {}", self.parameter)?;
        self.name.iter().try_for_each(|name| write!(f, " ({})", quoted(name)))
    }
}
