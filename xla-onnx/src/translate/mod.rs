//! Walks a graph for one set of inputs. A node that decides a shape is evaluated, and any other is written out.

mod control;

use xla_builder::{Value, XlaBuilder};

use crate::analysis::Need;
use crate::graph::{Graph, Node, ValueId, Values};
use crate::operand::Tensor;
use crate::ops::{Layout, Operator, Rule};
use crate::site::Site;
use crate::{Result, ensure, quoted};

/// With a copy of a loop's body for each round that is written out.
const MAX_NODES: usize = 1 << 18;
/// The evaluator is slow, and sizes are few.
const MAX_EVALUATED_WORK: f64 = 1e7;

pub(crate) struct Translator<'m, 'b> {
    b: &'b XlaBuilder,
    values: &'m Values,
    needs: &'m [Need],
    tensors: Vec<Option<Tensor<'b>>>,
    nodes: usize,
}

impl<'m, 'b> Translator<'m, 'b> {
    pub fn new(b: &'b XlaBuilder, values: &'m Values, needs: &'m [Need]) -> Self {
        Self { b, values, needs, tensors: vec![None; values.len()], nodes: 0 }
    }

    pub fn define(&mut self, id: ValueId, tensor: Tensor<'b>) {
        self.tensors[id] = Some(tensor);
    }

    fn tensor(&self, id: ValueId) -> Result<Tensor<'b>> {
        let stored = || Some(Tensor::of_known(self.values[id].stored.clone()?.ok()?));
        let tensor = self.tensors[id].clone().or_else(stored);
        tensor.ok_or_else(|| format!("{} has no value", quoted(&self.values[id].name)))
    }

    /// Its outputs. Its inputs must have been defined.
    pub fn graph(&mut self, graph: &Graph) -> Result<Vec<Tensor<'b>>> {
        self.nodes += graph.nodes.len() + 1;
        ensure!(self.nodes <= MAX_NODES, "there are more nodes than the limit of {MAX_NODES}");
        for node in &graph.nodes {
            let need = node.results().map(|id| self.needs[id]).max().unwrap_or(Need::Unused);
            if need == Need::Unused {
                continue;
            }
            self.b.set_label(&node.name);
            let results = self.node(node, need);
            // After a mistake shapes mean nothing, so that comes before any other complaint.
            let results = self.b.mistake().map_or(results, |mistake| Err(mistake.message));
            let results = results
                .map_err(|why| if why.starts_with("node `") { why } else { node.blame(why) })?;
            for (position, id) in node.outputs.iter().enumerate() {
                let Some(&id) = id.as_ref().filter(|&&id| self.needs[id] != Need::Unused) else {
                    continue;
                };
                let missing = || node.blame(format!("its output {position} is not supported"));
                self.define(id, results.get(position).ok_or_else(missing)?.clone());
            }
        }
        graph.outputs.iter().map(|&id| self.tensor(id)).collect()
    }

    fn node(&mut self, node: &Node, need: Need) -> Result<Vec<Tensor<'b>>> {
        let operator = node.operator.as_ref()?;
        let inputs = node.inputs.iter().map(|id| id.map(|id| self.tensor(id)).transpose());
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let site = Site::new(self.b, node, inputs, self.values);
        match operator.rule {
            Rule::If => self.conditional(&site),
            Rule::Loop => self.repeat(&site),
            Rule::Scan => self.scan(&site),
            _ if need == Need::AtImport => evaluate(&site, operator, self.values),
            _ => write(site, operator),
        }
    }
}

fn write<'b>(mut site: Site<'_, 'b>, operator: &Operator) -> Result<Vec<Tensor<'b>>> {
    let all = || site.inputs.iter().flatten();
    let first = site.inputs.first().and_then(Option::as_ref);
    let is_moved = |tensor: &&Tensor<'_>| tensor.channels_last.is_some();
    let leader = match operator.layout {
        Layout::AsWritten => None,
        Layout::ChannelsLast => first,
        Layout::OfFirst => first.filter(is_moved),
        // Before this opset, an attribute said which dimensions line up.
        Layout::OfAny if site.node.opset < 7 => None,
        Layout::OfAny => {
            let rank = all().map(|tensor| tensor.shape.rank()).max();
            all().filter(is_moved).find(|tensor| Some(tensor.shape.rank()) == rank)
        }
    };
    let rank = leader.map(|tensor| tensor.shape.rank());
    site.move_channels_last(rank, operator.layout == Layout::OfAny);
    let results = operator.apply(&site)?.into_iter();
    let wrap = |value: Value<'b>| match rank == Some(value.rank()) {
        true => Tensor::of_channels_last(value),
        false => Tensor::of(value),
    };
    Ok(results.map(wrap).collect())
}

/// Writes the node into a module of its own, and runs that.
fn evaluate<'b>(
    site: &Site<'_, 'b>,
    operator: &Operator,
    values: &Values,
) -> Result<Vec<Tensor<'b>>> {
    let b = XlaBuilder::new("sizes");
    let inputs = site.inputs.iter().map(|input| input.as_ref().map(Tensor::detached)).collect();
    let results = write(Site::new(&b, site.node, inputs, values), operator);
    let results = b.mistake().map_or(results, |mistake| Err(mistake.message))?;
    let results: Vec<_> = results.iter().map(|result| result.value(&b)).collect();
    let module = b.build(b.tuple(&results)).map_err(|error| error.message)?;
    let shapes = module.entry().iter().filter_map(|(_, instr)| instr.shape.as_array());
    let elements: f64 = shapes.map(|array| array.element_count() as f64).sum();
    let is_small =
        elements < 1e3 || elements + xla_hlo::Cost::of(&module).operations < MAX_EVALUATED_WORK;
    ensure!(is_small, "it decides a shape, and is too large to evaluate while importing");
    let arrays = xla_eval::evaluate(&module, &[]).map_err(|error| error.to_string())?;
    Ok(arrays.arrays().into_iter().cloned().map(Tensor::of_known).collect())
}
