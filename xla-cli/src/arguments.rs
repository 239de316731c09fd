//! The values for a program's parameters: those of files, or random ones.

use std::cell::Cell;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use xla_hlo::{ArrayShape, Literal, Module, Scalar, Shape};
use xla_model::{Arguments, Definition, Port, Size};
use xla_service::{Client, Data};

use crate::report::{WrongUsage, quoted, say};

#[derive(clap::Args)]
pub struct InputArgs {
    /// Arrays for the parameters: .npy, .npz, .safetensors, or packed .bin [default: random values]
    ///
    /// Named arrays go to the parameters of those names. The rest, such as an archive's arr_0,
    /// arr_1, ..., fill the other parameters in order, and tuples depth first. Repeat the option for
    /// several files; `-` is standard input. A program with open sizes takes them from these arrays.
    #[arg(long, short, value_name = "FILE")]
    input: Vec<PathBuf>,
    /// The open sizes of inputs that no file gives, such as batch=8 [default: 1]
    #[arg(long, value_name = "NAME=N", value_delimiter = ',', value_parser = named_size)]
    size: Vec<(String, usize)>,
    /// Convert inputs to the element types of their parameters
    #[arg(long)]
    cast: bool,
    /// Seeds random inputs
    #[arg(long, default_value_t = 0, value_name = "N")]
    seed: u64,
}

fn named_size(text: &str) -> Result<(String, usize)> {
    let (name, size) = text.rsplit_once('=').context("expected NAME=N")?;
    Ok((name.trim().to_owned(), size.trim().parse()?))
}

/// Where the arguments of one module come from.
pub struct Supply<'a> {
    options: &'a InputArgs,
    /// Those that had to be read to get the module.
    read: Cell<Option<Vec<Literal>>>,
    /// How many of the last ones are the model's own.
    weights: usize,
    /// The time that getting it took, without that of reading them.
    pub specializing: Duration,
}

/// What a command wants of the inputs.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Values,
    Shapes,
}

impl InputArgs {
    /// The module for these inputs.
    pub fn specialize(&self, definition: &Definition, need: Need) -> Result<(Module, Supply<'_>)> {
        self.check_sizes(definition.inputs())?;
        let weights = definition.weights().len();
        let mut supply =
            Supply { options: self, read: None.into(), weights, specializing: Duration::ZERO };
        if let Some(module) = definition.fixed_module() {
            return Ok((module.clone(), supply));
        }
        let (arguments, start) = (self.gather(definition.arguments(), need)?, Instant::now());
        let (module, values) = definition.specialize(arguments)?;
        (supply.read, supply.specializing) = (Some(values).into(), start.elapsed());
        Ok((module, supply))
    }

    fn check_sizes(&self, inputs: &[Port]) -> Result<()> {
        let open = inputs.iter().flat_map(Port::sizes).filter(|size| size.fixed().is_none());
        let mut names: Vec<_> = open.map(|size| quoted(&size.to_string())).collect();
        names.sort();
        names.dedup();
        for name in self.size.iter().map(|(name, _)| quoted(name)) {
            let known = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            let complaint =
                format!("no size is named {name}; the program's open sizes are {known}");
            ensure!(names.contains(&name), WrongUsage(complaint));
        }
        names.retain(|own| self.size.iter().all(|(name, _)| quoted(name) != *own));
        if self.input.is_empty() && !names.is_empty() {
            say(format_args!(
                "warning: with no --input or --size, 1 is taken for {}",
                names.join(", ")
            ));
        }
        Ok(())
    }

    fn gather(&self, arguments: Arguments, need: Need) -> Result<Arguments> {
        let mut arguments = arguments.with_casts(self.cast);
        let warnings = arguments.read_files(&self.input).map_err(|error| match error {
            xla_model::Error::InputType(_) => anyhow!("{error}; pass --cast to convert it"),
            _ => error.into(),
        })?;
        warnings.iter().for_each(|warning| say(format_args!("warning: {warning}")));
        if self.input.is_empty() || !self.size.is_empty() || need == Need::Shapes {
            let mut random = fastrand::Rng::with_seed(self.seed);
            arguments.fill_with(|port| {
                let made = self.shape_of(port).and_then(|shape| match need {
                    Need::Values => random_array(shape, &mut random),
                    Need::Shapes => Ok(Literal::zeros(&shape.into())?),
                });
                made.with_context(|| format!("parameter {}, which is {port}", quoted(port.name())))
            })?;
        }
        Ok(arguments)
    }

    fn shape_of(&self, port: &Port) -> Result<ArrayShape> {
        let chosen = |size: &Size| self.size.iter().rfind(|(name, _)| *name == size.to_string());
        let dims = port.sizes().iter().map(|size| size.fixed().or(chosen(size).map(|pair| pair.1)));
        Ok(ArrayShape::new(
            port.element_type(),
            &dims.map(|size| size.unwrap_or(1)).collect::<Vec<_>>(),
        )?)
    }
}

impl Supply<'_> {
    /// One literal for each parameter, in its layout.
    pub fn load(&self, module: &Module) -> Result<Vec<Literal>> {
        self.load_as(module, &module.signature().parameters)
    }

    /// The same, in other shapes than the parameters' own.
    pub fn load_as(&self, module: &Module, parameters: &[Shape]) -> Result<Vec<Literal>> {
        if let Some(values) = self.read.take() {
            return Ok(values);
        }
        let arguments = Arguments::for_shapes(module, parameters);
        Ok(self.options.gather(arguments, Need::Values)?.into_values(parameters)?)
    }

    /// Moves arguments to the device one at a time, so that the host never holds them twice. Weights stay where they are.
    pub fn upload(&self, client: &Client, arguments: Vec<Literal>) -> Result<Vec<Data>> {
        let inputs = arguments.len() - self.weights;
        let one = |(position, literal)| match position < inputs {
            true => client.transfer_to_server(&literal),
            false => client.share_with_server(&literal),
        };
        Ok(arguments.into_iter().enumerate().map(one).collect::<Result<_, _>>()?)
    }
}

/// Floats lie between -1 and 1. Integers are small and not negative, as they are often indices or counts.
fn random_array(shape: ArrayShape, random: &mut fastrand::Rng) -> Result<Literal> {
    let ty = shape.element_type();
    let draw = || match ty.integer_range() {
        Some((_, highest)) => Scalar::from(random.u8(..=highest.min(7) as u8)),
        None if ty.is_complex() => {
            xla_literal::Complex64::new(2.0 * random.f64() - 1.0, 2.0 * random.f64() - 1.0).into()
        }
        None if ty.is_float() => Scalar::from(2.0 * random.f64() - 1.0),
        None => Scalar::from(random.bool()),
    };
    Ok(Literal::from_scalars(shape, std::iter::repeat_with(draw))?)
}
