//! A model that has been read.

use std::path::Path;

use prost::bytes::Bytes;
use xla_builder::{ElementType, Literal, Module, XlaBuilder};
use xla_float_mode::FloatMode;
use xla_hlo::interchange::{Port, Size};

use crate::analysis::{Need, Origin, analyse};
use crate::external::ExternalFiles;
use crate::graph::{Graph, ValueId, Values};
use crate::operand::Tensor;
use crate::proto::{Dimension, ValueInfo};
use crate::translate::Translator;
use crate::{Error, Result, ensure, file, load, quoted, tensor};

/// An input or a stored list of integers of up to this many elements may be sizes.
const SHORT: usize = 64;

/// A model whose every operator is supported. See the [crate's documentation](crate).
pub struct OnnxModel {
    name: String,
    graph: Graph,
    values: Values,
    needs: Vec<Need>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    weight_ids: Vec<ValueId>,
    weights: Vec<Literal>,
}

impl OnnxModel {
    /// Reads a file, which must not change meanwhile.
    ///
    /// External data is mapped from the file's folder, and may not lie outside it. Those files must not be changed or
    /// cut short while the model or any of its weights is alive.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let contents = file::contents(path.as_ref()).map_err(|why| Error::Invalid(why.to_string()));
        Self::new(contents?, Some(path.as_ref()))
    }

    /// Reads a model that has no external data.
    pub fn read(bytes: &[u8]) -> Result<Self, Error> {
        Self::new(Bytes::copy_from_slice(bytes), None)
    }

    fn new(contents: Bytes, path: Option<&Path>) -> Result<Self, Error> {
        let invalid = |why: String| Error::Invalid(format!("not a valid ONNX model: {why}"));
        let proto = file::decode(contents).map_err(invalid)?;
        let main = proto.graph.as_ref().ok_or_else(|| invalid("it has no graph".into()))?;
        let loaded = FloatMode::Ieee.run(|| load::load(&proto, main, ExternalFiles::beside(path)));
        let (graph, values) = loaded.map_err(invalid)?;

        let mut refusals = Vec::new();
        let mut ports = |role, infos: &mut dyn Iterator<Item = &ValueInfo>| -> Vec<Port> {
            let one = |info: &ValueInfo| {
                port(info, role).unwrap_or_else(|why| {
                    refusals.push(format!("{role} {}: {why}", quoted(&info.name)));
                    Port::new(&info.name, ElementType::Pred, [])
                })
            };
            infos.map(one).collect()
        };
        let mut names = graph.inputs.iter().map(|&id| &values[id].name).peekable();
        let mut open = main.input.iter().filter(|info| names.next_if_eq(&&info.name).is_some());
        let (inputs, outputs) =
            (ports("input", &mut open), ports("output", &mut main.output.iter()));
        let analysis = analyse(&graph, &values, &inputs.iter().map(origin).collect::<Vec<_>>());
        refusals.extend(analysis.refusals);
        if !refusals.is_empty() {
            return Err(Error::Unsupported(refusals));
        }

        let (needs, name) = (analysis.needs, main.name.clone());
        let stored = (0..values.len()).filter(|&id| needs[id] == Need::AtRunTime);
        let stored = stored.filter_map(|id| Some((id, values[id].stored.clone()?.ok()?)));
        let (weight_ids, weights) = stored.filter(|(_, array)| is_weight(array)).unzip();
        Ok(Self { name, graph, values, needs, inputs, outputs, weight_ids, weights })
    }

    /// The graph's inputs, without those that have an initializer.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The graph's outputs, as the file declares them.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The arguments that every module takes after the inputs. Its parameters have their names.
    pub fn weights(&self) -> &[Literal] {
        &self.weights
    }

    /// Whether the elements of this input decide a shape or a branch, so that a module is only good for those.
    pub fn depends_on_value(&self, input: usize) -> bool {
        self.graph.inputs.get(input).is_some_and(|&id| self.needs[id] == Need::AtImport)
    }

    /// The module for inputs like these. It gives one output as it is, and any other number as a tuple.
    pub fn specialize(&self, inputs: &[&Literal]) -> Result<Module, Error> {
        let module =
            self.check(inputs).and_then(|()| FloatMode::Ieee.run(|| self.translate(inputs)));
        module.map_err(|why| {
            Error::Inputs(self.clash(inputs).map_or(why.clone(), |clash| format!("{clash}; {why}")))
        })
    }

    fn check(&self, inputs: &[&Literal]) -> Result<()> {
        ensure!(
            inputs.len() == self.inputs.len(),
            "there are {} inputs, not {}",
            self.inputs.len(),
            inputs.len()
        );
        for (position, (port, given)) in self.inputs.iter().zip(inputs).enumerate() {
            let (name, shape) = (quoted(port.name()), given.shape());
            let array =
                shape.as_array().filter(|array| array.element_type() == port.element_type());
            let array = array.filter(|array| port.admits(array.dims()));
            let array =
                array.ok_or_else(|| format!("input {name} is {port}, but is given {shape}"))?;
            ensure!(
                !self.depends_on_value(position) || array.element_count() <= SHORT,
                "input {name} decides a shape, so it may have at most {SHORT} elements"
            );
        }
        Ok(())
    }

    /// Two sizes of one name that differ. Exporters name sizes loosely, so that alone is no error.
    fn clash(&self, inputs: &[&Literal]) -> Option<String> {
        let mut seen = rustc_hash::FxHashMap::default();
        for (port, given) in self.inputs.iter().zip(inputs) {
            for (size, &own) in port.sizes().iter().zip(given.dims()) {
                let Size::Named(name) = size else { continue };
                let (first, holder) = *seen.entry(name).or_insert((own, port.name()));
                if first != own {
                    let [name, holder, other] = [name, holder, port.name()].map(quoted);
                    return Some(format!(
                        "the size {name} is {first} in {holder}, but {own} in {other}"
                    ));
                }
            }
        }
        None
    }

    fn translate(&self, inputs: &[&Literal]) -> Result<Module> {
        let b = XlaBuilder::new(if self.name.is_empty() { "model" } else { &self.name });
        let mut translator = Translator::new(&b, &self.values, &self.needs);
        let inputs = self.graph.inputs.iter().zip(inputs.iter().copied());
        for (&id, array) in inputs.chain(self.weight_ids.iter().zip(&self.weights)) {
            b.set_label("");
            let value = b.parameter_of_shape(&self.values[id].name, &array.shape().to_row_major());
            let is_known = self.needs[id] == Need::AtImport || self.values[id].stored.is_some();
            let known = is_known.then(|| array.to_row_major()).transpose();
            translator.define(id, Tensor::of(value).knowing(known.map_err(|why| why.to_string())?));
        }
        let outputs = translator.graph(&self.graph)?;
        b.set_label("");
        let root = match &outputs[..] {
            [only] => only.value(&b),
            all => b.tuple(&all.iter().map(|output| output.value(&b)).collect::<Vec<_>>()),
        };
        b.build(root).map_err(|error| error.message)
    }
}

impl std::fmt::Debug for OnnxModel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("OnnxModel");
        fields.field("inputs", &self.inputs).field("outputs", &self.outputs).finish_non_exhaustive()
    }
}

fn port(info: &ValueInfo, role: &str) -> Result<Port> {
    let Some(ty) = &info.ty else {
        ensure!(role == "output", "it has no type");
        return Ok(Port::new(&info.name, ElementType::F32, []));
    };
    let ty = ty.tensor_type.as_ref().ok_or("sequences, maps and optionals are not supported")?;
    ensure!(ty.shape.is_some() || role == "output", "it has no rank");
    let size = |dimension: &Dimension| match dimension.dim_value.map(usize::try_from) {
        Some(Ok(size)) => Size::Fixed(size),
        _ if dimension.dim_param.is_empty() => Size::Unknown,
        _ => Size::Named(dimension.dim_param.as_str().into()),
    };
    let sizes = ty.shape.iter().flat_map(|shape| &shape.dim).map(size);
    Ok(Port::new(&info.name, tensor::element_type(ty.elem_type.into())?, sizes))
}

fn origin(input: &Port) -> Origin {
    let ty = input.element_type();
    match input.sizes() {
        [] | [Size::Fixed(1)] if ty == ElementType::Pred => Origin::Flags,
        [] | [Size::Fixed(..=SHORT)] => Origin::ShortInputs,
        [size] if size.fixed().is_none() && !ty.is_float() => Origin::ShortInputs,
        _ => Origin::Data,
    }
}

/// The rest are constants, which the compiler can fold.
fn is_weight(array: &Literal) -> bool {
    let shape = tensor::shape_of(array);
    shape.element_count() > if shape.element_type().is_float() { 1 } else { SHORT }
}
