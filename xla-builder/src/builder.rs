//! The builder: parameters and constants, the way of every op into a module, and the first mistake.

use std::cell::RefCell;
use std::panic::Location;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use xla_hlo::{
    ComputationId, Emitter, InferError, InstrId, Mesh, Metadata, Module, Op, Sharding, Signature,
    Source,
};
use xla_literal::{Literal, Scalar};
use xla_shape::{ArrayShape, ElementType, Shape};

use crate::Value;
use crate::devices::stated_results;
use crate::donation::pair_with_results;
use crate::scopes::{Node, Scopes};

/// Collects ops into a [`Module`]. See the [crate's documentation](crate).
pub struct XlaBuilder {
    pub(crate) state: RefCell<State>,
}

/// The first mistake made with a builder.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{location}: {message}")]
#[non_exhaustive]
pub struct BuildError {
    /// The call that made it.
    pub location: &'static Location<'static>,
    /// What was wrong.
    pub message: String,
}

pub(crate) struct State {
    /// The finished computations.
    pub module: Module,
    pub parameters: Vec<Parameter>,
    pub mesh: Mesh,
    scopes: Scopes,
    sources: FxHashMap<&'static Location<'static>, Arc<Source>>,
    label: Option<Metadata>,
    error: Option<BuildError>,
}

/// One of the entry's.
pub(crate) struct Parameter {
    pub node: Option<Node>,
    pub is_donated: bool,
    pub sharding: Option<Sharding>,
    /// With the layouts that callers use.
    shape: Shape,
}

/// A computation made from a closure. It takes `captures` after the parameters that the closure
/// saw.
pub(crate) struct Closure<'b> {
    pub id: ComputationId,
    pub captures: Vec<Value<'b>>,
}

impl XlaBuilder {
    /// A builder for a module of this name.
    pub fn new(name: &str) -> Self {
        let mut state = State {
            module: Module::new(name),
            scopes: Scopes::default(),
            parameters: Vec::new(),
            mesh: Mesh::default(),
            sources: FxHashMap::default(),
            label: None,
            error: None,
        };
        state.scopes.open(name);
        Self { state: RefCell::new(state) }
    }

    /// An independent builder, for a module to give to [`call`](Self::call), [`map`](Self::map) or
    /// [`import`](Self::import).
    pub fn sub_builder(&self, name: &str) -> Self {
        Self::new(&format!("{}.{name}", self.state.borrow().module.name))
    }

    /// The module that computes `root`, or the first mistake. The builder can go on being used.
    #[track_caller]
    pub fn build(&self, root: Value<'_>) -> Result<Module, BuildError> {
        let shape = root.shape();
        self.build_with_layout(root, &shape)
    }

    /// As [`build`](Self::build), with the result in the layouts of `result`.
    #[track_caller]
    pub fn build_with_layout(&self, root: Value<'_>, result: &Shape) -> Result<Module, BuildError> {
        let location = Location::caller();
        let mistake = |message| BuildError { location, message };
        let root = self.resolve(&[root]);
        let mut state = self.state.borrow_mut();
        let Some(root) = root.filter(|_| !state.scopes.is_in_closure()) else {
            let in_closure = || mistake("build is called inside a closure".into());
            return Err(state.error.clone().unwrap_or_else(in_closure));
        };
        let mut entry = state.scopes.innermost().computation.clone();
        entry.set_root(root[0]);
        let mut module = state.module.clone();
        module.push(entry);
        let parameters = state.parameters.iter().map(|parameter| parameter.shape.clone()).collect();
        module.set_signature(Signature { parameters, result: result.clone() });
        let mut devices = module.devices().clone();
        let of_leaves = |parameter: &Parameter| {
            vec![parameter.sharding.clone(); parameter.shape.leaves().len()]
        };
        devices.parameters = state.parameters.iter().flat_map(of_leaves).collect();
        devices.results = vec![None; result.leaves().len()];
        stated_results(module.entry(), module.entry().root(), &mut devices.results);
        module.set_devices(devices);
        let donated =
            (0..state.parameters.len()).filter(|&index| state.parameters[index].is_donated);
        pair_with_results(&mut module, donated).map_err(mistake)?;
        xla_hlo::verify(&module).map_err(|error| mistake(error.to_string()))?;
        Ok(module)
    }

    /// The next parameter: a row-major array.
    #[track_caller]
    pub fn parameter(&self, name: &str, ty: ElementType, dims: &[usize]) -> Value<'_> {
        match Shape::array(ty, dims) {
            Ok(shape) => self.parameter_of_shape(name, &shape),
            Err(error) => self.fail(format!("parameter {name}: {error}")),
        }
    }

    /// The next parameter, of any shape. Its layouts are those that callers use.
    #[track_caller]
    pub fn parameter_of_shape(&self, name: &str, shape: &Shape) -> Value<'_> {
        if self.state.borrow().scopes.is_in_closure() {
            return self.fail(format!("parameter {name} is declared inside a closure"));
        }
        let index = self.state.borrow().parameters.len();
        let value = self.op(Op::Parameter { index, shape: shape.to_row_major() }, &[]).named(name);
        let parameter =
            Parameter { node: value.node, is_donated: false, sharding: None, shape: shape.clone() };
        self.state.borrow_mut().parameters.push(parameter);
        value
    }

    /// A constant: a [`Literal`] of any shape, or a Rust number of the matching type.
    #[track_caller]
    pub fn constant(&self, value: impl Into<Literal>) -> Value<'_> {
        let literal = value.into();
        self.emit(&[], |e, _| e.constant(&literal))
    }

    /// An array filled with `value` converted to `ty`.
    #[track_caller]
    pub fn full(&self, ty: ElementType, dims: &[usize], value: impl Into<Scalar>) -> Value<'_> {
        self.constant(Literal::from_scalar(ty, value.into())).broadcast(dims)
    }

    /// An array of zeros.
    #[track_caller]
    pub fn zeros(&self, ty: ElementType, dims: &[usize]) -> Value<'_> {
        self.full(ty, dims, 0)
    }

    /// An array whose elements are their index along `dimension`.
    #[track_caller]
    pub fn iota(&self, ty: ElementType, dims: &[usize], dimension: usize) -> Value<'_> {
        self.emit(&[], |e, _| {
            e.add(Op::Iota { shape: array_shape("iota", ty, dims)?, dimension }, &[])
        })
    }

    /// Any op, with no implicit broadcasting. [`import`](Self::import) gives the ids of the
    /// computations that it calls.
    #[track_caller]
    pub fn op<'b>(&'b self, op: Op, operands: &[Value<'b>]) -> Value<'b> {
        self.emit(operands, |e, ids| e.add(op, ids))
    }

    /// Copies a module into this one, and returns the id of its entry there.
    #[track_caller]
    pub fn import(&self, module: &Module) -> ComputationId {
        match xla_hlo::verify(module) {
            Ok(()) => self.state.borrow_mut().module.import(module, module.entry_id()),
            Err(error) => {
                let mistake = self.fail(error.to_string());
                // Any id will do, as nothing is built after a mistake.
                self.closure("invalid", &[], |_| mistake).id
            }
        }
    }

    /// Records a mistake of the caller's, unless there already is one. Helpers built on this crate
    /// can use it too.
    #[track_caller]
    pub fn fail(&self, message: impl Into<String>) -> Value<'_> {
        self.state
            .borrow_mut()
            .error
            .get_or_insert(BuildError { location: Location::caller(), message: message.into() });
        Value { builder: self, node: None }
    }

    /// The first mistake so far, which [`build`](Self::build) would report.
    pub fn mistake(&self) -> Option<BuildError> {
        self.state.borrow().error.clone()
    }

    /// Has profiles and errors call the ops from now on by this name, in place of the line of Rust that made them. It
    /// is for a front end, whose users know their own program and not that code. An empty name is none.
    pub fn set_label(&self, name: &str) {
        let source =
            || Arc::new(Source { op_name: name.into(), file: name.into(), ..Source::default() });
        self.state.borrow_mut().label =
            Some(Metadata { name: None, source: (!name.is_empty()).then(source) });
    }

    /// Runs `body` on the innermost open computation, with `operands` as it knows them.
    #[track_caller]
    pub(crate) fn emit<'b>(
        &'b self,
        operands: &[Value<'_>],
        body: impl FnOnce(&mut Emitter<'_>, &[InstrId]) -> Result<InstrId, InferError>,
    ) -> Value<'b> {
        let Some(ids) = self.resolve(operands) else { return Value { builder: self, node: None } };
        let mut state = self.state.borrow_mut();
        let (mut emitter, scope) = state.emitter(Location::caller());
        let result = body(&mut emitter, &ids);
        drop(state);
        match result {
            Ok(id) => Value { builder: self, node: Some(Node { scope, id }) },
            Err(error) => self.fail(error.to_string()),
        }
    }

    /// `None` once there is an error.
    #[track_caller]
    fn resolve(&self, operands: &[Value<'_>]) -> Option<Vec<InstrId>> {
        if operands.iter().any(|operand| !std::ptr::eq(operand.builder, self)) {
            self.fail("a value belongs to another builder");
        }
        let mut state = self.state.borrow_mut();
        if state.error.is_some() {
            return None;
        }
        let ids: Option<Vec<_>> =
            operands.iter().map(|operand| state.scopes.resolve(operand.node?)).collect();
        drop(state);
        if ids.is_none() {
            self.fail("a value is used outside the closure that made it");
        }
        ids
    }

    /// Makes a computation of the ops that `body` builds from parameters of these shapes.
    #[track_caller]
    pub(crate) fn closure<'b>(
        &'b self,
        name: &str,
        parameters: &[Shape],
        body: impl FnOnce(Vec<Value<'b>>) -> Value<'b>,
    ) -> Closure<'b> {
        self.state.borrow_mut().scopes.open(name);
        let mut arguments = Vec::new();
        for (index, shape) in parameters.iter().enumerate() {
            arguments.push(self.op(Op::Parameter { index, shape: shape.clone() }, &[]));
        }
        let root = self.resolve(&[body(arguments)]);
        let mut state = self.state.borrow_mut();
        let mut scope = state.scopes.close();
        if let Some(root) = root {
            scope.computation.set_root(root[0]);
        }
        let captures = scope
            .captures
            .into_iter()
            .map(|node| Value { builder: self, node: Some(node) })
            .collect();
        Closure { id: state.module.push(scope.computation), captures }
    }

    pub(crate) fn shape_of(&self, node: Node) -> Option<Shape> {
        Some(self.state.borrow_mut().scopes.home_of(node)?[node.id].shape.clone())
    }

    pub(crate) fn set_name(&self, node: Node, name: &str) {
        if let Some(computation) = self.state.borrow_mut().scopes.home_of(node) {
            computation.metadata_mut(node.id).name = Some(name.into());
        }
    }
}

impl State {
    #[cfg(feature = "grad")]
    pub fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    fn emitter(&mut self, location: &'static Location<'static>) -> (Emitter<'_>, u32) {
        let source = || {
            Arc::new(Source {
                file: location.file().into(),
                line: location.line(),
                column: location.column(),
                ..Source::default()
            })
        };
        let metadata = self.label.clone().unwrap_or_else(|| {
            let source = self.sources.entry(location).or_insert_with(source);
            Metadata { name: None, source: Some(Arc::clone(source)) }
        });
        let scope = self.scopes.innermost();
        let mut emitter = Emitter::new(&mut self.module, &mut scope.computation);
        emitter.metadata = metadata;
        (emitter, scope.serial)
    }
}

pub(crate) fn array_shape(
    op: &'static str,
    ty: ElementType,
    dims: &[usize],
) -> Result<ArrayShape, InferError> {
    ArrayShape::new(ty, dims).map_err(|error| InferError::new(op, error))
}
