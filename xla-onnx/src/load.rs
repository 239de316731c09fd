//! Messages to a [`Graph`]: names become numbers, functions are written out, and stored tensors are read.

use rustc_hash::FxHashMap;
use xla_builder::Literal;

use crate::external::ExternalFiles;
use crate::graph::{Attribute, Graph, Node, ValueId, ValueInfo, Values, blame};
use crate::proto::{
    AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetId,
};
use crate::{Result, ensure, integer_products, ops, quoted, tensor};

/// Of graphs and functions within each other.
const MAX_DEPTH: usize = 32;
/// With a copy of a function for each call.
const MAX_NODES: usize = 1 << 20;

/// The numbers of the kinds of attribute that are lists, which may be empty.
mod list_of {
    pub const FLOATS: i32 = 6;
    pub const TEXTS: i32 = 8;
}

pub(crate) fn load(
    model: &ModelProto,
    main: &GraphProto,
    files: ExternalFiles,
) -> Result<(Graph, Values)> {
    let functions = model.functions.iter().map(|f| ((&*f.domain, &*f.name, &*f.overload), f));
    let mut loader =
        Loader { functions: functions.collect(), files, values: Vec::new(), nodes: 0, depth: 0 };
    let opset = default_opset(&model.opset_import).unwrap_or(1);
    let graph = loader.graph(main, &mut Scope { opset, ..Scope::default() })?;
    Ok((graph, loader.values))
}

fn is_default(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn default_opset(imports: &[OperatorSetId]) -> Option<i64> {
    imports.iter().find(|set| is_default(&set.domain)).map(|set| set.version)
}

struct Loader<'p> {
    /// By domain, name and overload.
    functions: FxHashMap<(&'p str, &'p str, &'p str), &'p FunctionProto>,
    files: ExternalFiles,
    values: Values,
    nodes: usize,
    depth: usize,
}

/// What the main graph or one call of a function sees.
#[derive(Default)]
struct Scope<'p> {
    /// A table for each open graph, the outermost first. `None` is an input that a call leaves out.
    names: Vec<FxHashMap<&'p str, Option<ValueId>>>,
    /// Those of the call.
    attributes: FxHashMap<&'p str, &'p AttributeProto>,
    /// Goes before the names of nodes.
    prefix: String,
    opset: i64,
}

impl<'p> Scope<'p> {
    fn define(&mut self, name: &'p str, id: Option<ValueId>) {
        self.names.last_mut().expect("a graph is open").insert(name, id);
    }

    fn find(&self, name: &str) -> Result<Option<ValueId>> {
        let found = self.names.iter().rev().find_map(|names| names.get(name).copied());
        let found = if name.is_empty() { Some(None) } else { found };
        found.ok_or_else(|| format!("{} is used before it is defined", quoted(name)))
    }

    /// A node's attributes, with those that refer to the call's replaced.
    fn attributes_of(&self, node: &'p NodeProto) -> Vec<(&'p str, &'p AttributeProto)> {
        let resolve = |attribute: &'p AttributeProto| match &*attribute.ref_attr_name {
            "" => Some((&*attribute.name, attribute)),
            outer => Some((&*attribute.name, *self.attributes.get(outer)?)),
        };
        node.attribute.iter().filter_map(resolve).collect()
    }
}

impl<'p> Loader<'p> {
    fn new_value(
        &mut self,
        name: &'p str,
        stored: Option<Result<Literal>>,
        scope: &mut Scope<'p>,
    ) -> ValueId {
        self.values.push(ValueInfo { name: name.to_owned(), stored });
        scope.define(name, Some(self.values.len() - 1));
        self.values.len() - 1
    }

    fn graph(&mut self, proto: &'p GraphProto, scope: &mut Scope<'p>) -> Result<Graph> {
        scope.names.push(FxHashMap::default());
        for stored in &proto.initializer {
            let array = tensor::dense(stored, &mut self.files);
            self.new_value(&stored.name, Some(array), scope);
        }
        for stored in &proto.sparse_initializer {
            let array = tensor::sparse(stored, &mut self.files);
            self.new_value(stored.values.as_ref().map_or("", |own| &own.name), Some(array), scope);
        }
        let mut graph = Graph::default();
        for input in &proto.input {
            // Old files list their initializers as inputs too.
            if !scope.names.last().is_some_and(|own| own.contains_key(&*input.name)) {
                graph.inputs.push(self.new_value(&input.name, None, scope));
            }
        }
        self.nodes(&proto.node, scope, &mut graph.nodes)?;
        for output in &proto.output {
            graph.outputs.push(scope.find(&output.name)?.ok_or("an output has no name")?);
        }
        scope.names.pop();
        integer_products::recognise(&mut graph, &self.values);
        Ok(graph)
    }

    fn nodes(
        &mut self,
        protos: &'p [NodeProto],
        scope: &mut Scope<'p>,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        (self.depth, self.nodes) = (self.depth + 1, self.nodes + protos.len());
        ensure!(
            self.depth <= MAX_DEPTH,
            "graphs and functions nest deeper than the limit of {MAX_DEPTH}"
        );
        ensure!(self.nodes <= MAX_NODES, "there are more nodes than the limit of {MAX_NODES}");
        for proto in protos {
            let own = [&proto.name].into_iter().chain(&proto.output).find(|name| !name.is_empty());
            let name = format!("{}{:.200}", scope.prefix, own.unwrap_or(&proto.op_type));
            let inputs = proto.input.iter().map(|input| scope.find(input)).collect::<Result<_>>();
            let inputs = inputs.map_err(|why| blame(&name, &proto.op_type, why))?;
            match self.functions.get(&(&*proto.domain, &*proto.op_type, &*proto.overload)) {
                Some(function) => self.call(function, proto, (name, inputs), scope, nodes)?,
                None => nodes.extend(self.node(proto, name, inputs, scope)?),
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn call(
        &mut self,
        function: &'p FunctionProto,
        call: &'p NodeProto,
        (name, inputs): (String, Vec<Option<ValueId>>),
        outer: &mut Scope<'p>,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        let given = inputs.into_iter().chain(std::iter::repeat(None));
        let defaults = function.attribute_defaults.iter().map(|own| (&*own.name, own));
        let mut scope = Scope {
            names: vec![function.input.iter().map(String::as_str).zip(given).collect()],
            attributes: defaults.chain(outer.attributes_of(call)).collect(),
            prefix: name + "/",
            opset: default_opset(&function.opset_import).unwrap_or(outer.opset),
        };
        self.nodes(&function.node, &mut scope, nodes)?;
        for (name, own) in call.output.iter().zip(&function.output) {
            outer.define(name, scope.find(own)?);
        }
        Ok(())
    }

    /// `None` if it only names a value.
    fn node(
        &mut self,
        proto: &'p NodeProto,
        name: String,
        inputs: Vec<Option<ValueId>>,
        scope: &mut Scope<'p>,
    ) -> Result<Option<Node>> {
        let (op_type, is_default) = (proto.op_type.clone(), is_default(&proto.domain));
        let mut operator = match is_default {
            true => ops::find(&op_type),
            false => Err(format!("the domain {} is not supported", quoted(&proto.domain))),
        };
        let mut attributes = Vec::new();
        for (key, attribute) in scope.attributes_of(proto) {
            let read = match &attribute.g {
                Some(graph) => Ok(Attribute::Graph(self.graph(graph, scope)?)),
                None => self.attribute(attribute),
            };
            match read {
                Ok(attribute) => attributes.push((key.to_owned(), attribute)),
                Err(why) => operator = Err(why),
            }
        }
        match (&*op_type, &proto.output[..], &inputs[..]) {
            ("Identity", [output], &[input]) if is_default => scope.define(output, input),
            ("Constant", [output], _) if is_default => {
                let array = attributes.pop().map(|(_, attribute)| constant(attribute));
                let array = array.unwrap_or(operator.and(Err("it has no value".into())));
                self.new_value(output, Some(array), scope);
            }
            (_, outputs, _) => {
                let define = |name: &'p String| {
                    (!name.is_empty()).then(|| self.new_value(name, None, scope))
                };
                let (outputs, memo) = (outputs.iter().map(define).collect(), Default::default());
                let opset = scope.opset;
                return Ok(Some(Node {
                    name,
                    op_type,
                    operator,
                    opset,
                    inputs,
                    outputs,
                    attributes,
                    memo,
                }));
            }
        }
        Ok(None)
    }

    fn attribute(&mut self, proto: &AttributeProto) -> Result<Attribute> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ok(match proto {
            AttributeProto { t: Some(array), .. } => {
                Attribute::Tensor(tensor::dense(array, &mut self.files)?)
            }
            AttributeProto { sparse_tensor: Some(array), .. } => {
                Attribute::Tensor(tensor::sparse(array, &mut self.files)?)
            }
            // A writer may leave a zero out, and old ones leave out the kind.
            AttributeProto { kind: 1, f, .. } | AttributeProto { kind: 0, f: f @ Some(_), .. } => {
                Attribute::Float(f.unwrap_or_default())
            }
            AttributeProto { kind: 2, i, .. } | AttributeProto { kind: 0, i: i @ Some(_), .. } => {
                Attribute::Int(i.unwrap_or_default())
            }
            AttributeProto { kind: 3, s, .. } | AttributeProto { kind: 0, s: s @ Some(_), .. } => {
                Attribute::Text(text(s.as_deref().unwrap_or_default()))
            }
            _ if proto.kind == list_of::FLOATS || !proto.floats.is_empty() => {
                Attribute::Floats(proto.floats.clone())
            }
            _ if proto.kind == list_of::TEXTS || !proto.strings.is_empty() => {
                Attribute::Texts(proto.strings.iter().map(|bytes| text(bytes)).collect())
            }
            _ => Attribute::Ints(proto.ints.clone()),
        })
    }
}

fn constant(attribute: Attribute) -> Result<Literal> {
    match attribute {
        Attribute::Tensor(array) => Ok(array),
        Attribute::Int(number) => Ok(Literal::scalar(number)),
        Attribute::Float(number) => Ok(Literal::scalar(number)),
        Attribute::Ints(numbers) => Ok(Literal::vector(&numbers)),
        Attribute::Floats(numbers) => Ok(Literal::vector(&numbers)),
        Attribute::Text(_) | Attribute::Texts(_) => Err(tensor::STRINGS.into()),
        Attribute::Graph(_) => Err("its value is a graph".into()),
    }
}
