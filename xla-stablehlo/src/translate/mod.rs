//! Operations to HLO: functions, regions and the values in scope. The files beside this one translate the ops.

mod algorithm;
mod bounded;
mod calls;
mod control;
mod devices;
mod elementwise;
mod functions;
mod inert;
mod sizes;
mod structured;

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use xla_hlo::interchange::{Census, Declared, ReadOp, lower_bounded_sizes};
use xla_hlo::{
    Alias, ArrayShape, Computation, ComputationId, ElementType, Emitter, InferError, InstrId,
    MAX_CALL_DEPTH, Metadata, Module, Op, Shape, ShapeIndex,
};

use self::functions::Translated;
pub(crate) use self::functions::{Given, position_of_main};
use crate::Program;
use crate::attribute::Attribute;
use crate::ir::{Failure, Operation, Region, Result, ValueId};
use crate::types::{NoShape, Type, open_type};

/// A function is translated once for each way that it is called, so a short program could otherwise take any time.
const MAX_SOLVED_OPERATIONS: usize = 1 << 21;

/// Where a program came from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    /// It may have any attribute, so one that is not known is refused.
    Text,
    /// The version of each op fixes its attributes.
    Bytecode,
}

/// The program that the top-level `operations` describe: one `module`, or bare functions. If `main` is
/// `given` its arguments, sizes that the types leave open are solved from those.
pub(crate) fn program(operations: &[Operation], form: Form, given: &[Given]) -> Result<Program> {
    Census::take(|census| {
        let mut translator = Translator::new(form, census.clone());
        let program = translator.program(operations, given);
        *census = translator.census;
        program
    })
}

impl<'p> Translator<'p> {
    fn new(form: Form, census: Census) -> Self {
        Self {
            module: Module::new("module"),
            functions: FxHashMap::default(),
            translated: FxHashMap::default(),
            decompositions: FxHashMap::default(),
            bounded: FxHashMap::default(),
            form,
            census,
            custom_call_bytes: 0,
            depth: 0,
            solves_sizes: false,
            operations: 0,
        }
    }

    fn program(&mut self, operations: &'p [Operation], given: &[Given]) -> Result<Program> {
        self.solves_sizes = !given.is_empty();
        let (mut body, mut counts) = (operations, [None; 2]);
        let offset = operations.first().map_or(0, |op| op.offset);
        if let [module] = operations
            && module.name == "module"
        {
            let count = |key| module.get_or(key, None, |count| count.as_size().map(Some));
            counts = [count("mhlo.num_replicas")?, count("mhlo.num_partitions")?];
            self.module.name = module.get_or("sym_name", "module", Attribute::as_str)?.into();
            body = module.regions.first().map_or(&[], |region| &region.operations);
        }
        self.census
            .state(&mut self.module, counts[0], counts[1])
            .map_err(|message| Failure::new(offset, message))?;
        body.iter()
            .filter(|op| op.name == "sdy.mesh")
            .try_for_each(|mesh| self.define_mesh(mesh))?;
        let main = &body[position_of_main(body)?];
        for function in body.iter().filter(|op| op.name == "func") {
            if self
                .functions
                .insert(function.get("sym_name", Attribute::as_str)?, function)
                .is_some()
            {
                return Err(function.fail("a function of this name is already defined"));
            }
        }
        self.function(main.get("sym_name", Attribute::as_str)?, given.to_vec(), main)?;
        let result = self.declared_result(main);
        let parameters = self.interface_shardings(main, "arg_attrs")?;
        let results = self.interface_shardings(main, "res_attrs")?;
        let mut module = std::mem::replace(&mut self.module, Module::new(""));
        module.input_output_alias = donations(main, module.entry());
        xla_hlo::verify(&module).map_err(|error| main.fail(error))?;
        let result_shape = module.entry().result_shape();
        let shapes = result_shape
            .as_tuple()
            .filter(|_| results.len() != 1)
            .unwrap_or(std::slice::from_ref(result_shape));
        let for_each_leaf = |(own, shape): (&Vec<_>, &Shape)| {
            let padded = own.iter().cloned().cycle().chain(std::iter::repeat(None));
            padded.take(shape.leaves().len()).collect::<Vec<_>>()
        };
        let results: Vec<_> = results.iter().zip(shapes).flat_map(for_each_leaf).collect();
        let module =
            self.census.finish(module, &parameters, &results).map_err(|error| main.fail(error))?;
        let module =
            lower_bounded_sizes(module, Some(&result)).map_err(|error| main.fail(error))?;
        Ok(Program::new(module, main))
    }
}

/// Pairs each donated argument with the result that JAX chose for it, or else with a free one of its size.
fn donations(main: &Operation, entry: &Computation) -> Vec<Alias> {
    let arguments = main.find("arg_attrs").and_then(Attribute::as_list).unwrap_or_default();
    let marked = |key: &'static str| {
        arguments.iter().enumerate().filter_map(move |(parameter, marks)| {
            Some((parameter, marks.as_dictionary()?.find(key)?))
        })
    };
    let mut results: Vec<_> = entry
        .result_shape()
        .leaves()
        .into_iter()
        .map(|(index, shape)| Some((index, shape.as_array()?.byte_size())))
        .collect();
    let mut by_size = FxHashMap::<usize, VecDeque<usize>>::default();
    for (position, result) in results.iter().enumerate() {
        result.iter().for_each(|(_, size)| by_size.entry(*size).or_default().push_back(position));
    }
    let mut aliases = Vec::new();
    for (parameter, mark) in marked("tf.aliasing_output")
        .chain(marked("jax.buffer_donor").filter(|(_, mark)| mark.as_bool() == Some(true)))
    {
        let Some(size) = entry
            .parameters()
            .get(parameter)
            .and_then(|&id| Some(entry[id].shape.as_array()?.byte_size()))
        else {
            continue;
        };
        let fits = |&position: &usize| matches!(results.get(position), Some(Some((_, bytes))) if *bytes == size);
        let position = match mark {
            Attribute::Number(_, xla_hlo::ElementType::Pred) => {
                std::iter::from_fn(|| by_size.get_mut(&size)?.pop_front()).find(fits)
            }
            _ => mark.as_size().filter(fits),
        };
        let chosen = position.and_then(|position| results[position].take());
        aliases.extend(chosen.map(|(output, _)| Alias {
            output,
            parameter,
            parameter_index: ShapeIndex::default(),
        }));
    }
    aliases
}

struct Translator<'p> {
    module: Module,
    functions: FxHashMap<&'p str, &'p Operation>,
    translated: FxHashMap<(&'p str, Vec<Given>), Rc<Translated>>,
    /// The computation for each CHLO op and operand shapes that has been met.
    decompositions: FxHashMap<(&'p str, Vec<ArrayShape>), ComputationId>,
    /// The types of the values that are declared with a bounded dynamic size.
    bounded: FxHashMap<ValueId, &'p Declared>,
    form: Form,
    census: Census,
    custom_call_bytes: usize,
    depth: usize,
    solves_sizes: bool,
    /// How many have been translated.
    operations: usize,
}

/// A computation that is being written.
struct Body {
    computation: Computation,
    values: FxHashMap<ValueId, InstrId>,
}

/// One operation that is being translated into a body.
struct Site<'a, 'p> {
    translator: &'a mut Translator<'p>,
    body: &'a mut Body,
    op: &'p Operation,
    operands: Vec<InstrId>,
}

impl Body {
    fn new(name: &str) -> Self {
        Self { computation: Computation::new(name), values: FxHashMap::default() }
    }
}

impl<'p> Translator<'p> {
    fn declare(&mut self, id: ValueId, ty: &'p Type) {
        let bounded = ty.as_ref().ok().filter(|declared| !declared.bounded.is_empty());
        self.bounded.extend(bounded.map(|declared| (id, declared)));
    }

    /// The result of the entry, with the bounded dimensions of the values that `main` returns.
    fn declared_result(&self, main: &Operation) -> Declared {
        let mut operations = main.regions.iter().flat_map(|region| &region.operations);
        let values = operations.find(|op| op.name == "return").map_or(&[][..], |op| &op.operands);
        let places = values.iter().enumerate().flat_map(|(position, id)| {
            let outer = (values.len() > 1).then_some(position);
            let places =
                self.bounded.get(id).into_iter().flat_map(|declared| declared.bounded.iter());
            places.map(move |(index, dimension)| {
                ([outer.as_slice(), index].concat()[..].into(), *dimension)
            })
        });
        Declared { shape: self.module.entry().result_shape().clone(), bounded: places.collect() }
    }
}

impl<'p> Site<'_, 'p> {
    /// Runs `emit` on the body, and gives any error this operation's place.
    fn emit<T>(
        &mut self,
        emit: impl FnOnce(&mut Emitter<'_>) -> std::result::Result<T, InferError>,
    ) -> Result<T> {
        self.emit_with_census(|e, _| emit(e))
    }

    fn emit_with_census<T>(
        &mut self,
        emit: impl FnOnce(&mut Emitter<'_>, &mut Census) -> std::result::Result<T, InferError>,
    ) -> Result<T> {
        let mut emitter = Emitter::new(&mut self.translator.module, &mut self.body.computation);
        emitter.metadata = Metadata { name: None, source: self.op.source.clone() };
        emit(&mut emitter, &mut self.translator.census).map_err(|error| self.op.fail(error))
    }

    fn add(&mut self, op: Op, operands: &[InstrId]) -> Result<InstrId> {
        self.emit(|e| e.add(op, operands))
    }

    /// `op` on all this operation's operands.
    fn apply(&mut self, op: Op) -> Result<InstrId> {
        self.add(op, &self.operands.clone())
    }

    /// The same, for an op that the IR may lack.
    fn apply_read(&mut self, op: ReadOp) -> Result<InstrId> {
        let declared = match &self.op.results[..] {
            [(_, ty)] => ty.as_ref().ok(),
            _ => None,
        };
        let operands = self.operands.clone();
        self.emit(|e| op.emit(e, &operands, declared))
    }

    fn fail(&self, message: impl std::fmt::Display) -> Failure {
        self.op.fail(format!("{}: {message}", self.op.name))
    }

    fn operand(&self, position: usize) -> Result<InstrId> {
        self.operands
            .get(position)
            .copied()
            .ok_or_else(|| self.fail(format!("operand {position} is missing")))
    }

    fn array(&self, id: InstrId) -> Result<ArrayShape> {
        let shape = &self.body.computation[id].shape;
        shape
            .as_array()
            .cloned()
            .ok_or_else(|| self.fail(format!("expected a tensor, found {shape}")))
    }

    fn declared(&self, position: usize) -> Result<&'p Type> {
        let result = self.op.results.get(position).map(|(_, ty)| ty);
        result.ok_or_else(|| self.fail(format!("result {position} is missing")))
    }

    fn result_shape(&self, position: usize) -> Result<Shape> {
        match self.declared(position)? {
            Err(NoShape::Open(open)) if self.translator.solves_sizes => {
                Ok(self.solved_result(position, open)?.into())
            }
            ty => self.op.shape_of(ty).cloned(),
        }
    }

    fn result_array(&self, position: usize) -> Result<ArrayShape> {
        let array = self.result_shape(position)?.as_array().cloned();
        array.ok_or_else(|| self.fail(format!("result {position} must be a tensor")))
    }

    fn result_type(&self, position: usize) -> Result<ElementType> {
        match self.declared(position)? {
            Err(NoShape::Open(open)) => Ok(open.element),
            _ => Ok(self.result_array(position)?.element_type()),
        }
    }

    /// One size of a result, which its type must state.
    fn result_size(&self, position: usize, dimension: usize) -> Result<usize> {
        let size = open_type(self.declared(position)?).and_then(|ty| *ty.sizes.get(dimension)?);
        size.ok_or_else(|| {
            self.fail(format!("result {position} lacks the size of dimension {dimension}"))
        })
    }

    fn result_shapes(&self) -> Result<Vec<Shape>> {
        (0..self.op.results.len()).map(|position| self.result_shape(position)).collect()
    }

    /// Fails unless `ty` has a shape, or can be given one.
    fn check_supported(&self, ty: &Type) -> Result<()> {
        match ty {
            Err(NoShape::Open(_)) if self.translator.solves_sizes => Ok(()),
            _ => self.op.shape_of(ty).map(drop),
        }
    }

    fn check_type(&self, what: &str, ty: &Type, value: InstrId) -> Result<()> {
        let found = &self.body.computation[value].shape;
        let declared = match ty {
            Ok(declared) if declared.shape != *found => declared.shape.to_string(),
            Err(NoShape::Open(open))
                if !found.as_array().is_some_and(|array| open.admits(array)) =>
            {
                open.to_string()
            }
            _ => return Ok(()),
        };
        let found = format!("the operands and attributes give {found}");
        Err(self.fail(format!("{what} is declared as {declared}, but {found}")))
    }

    fn region(&self, position: usize) -> Result<&'p Region> {
        self.op
            .regions
            .get(position)
            .ok_or_else(|| self.fail(format!("region {position} is missing")))
    }

    fn one_or_tuple(&mut self, values: &[InstrId]) -> Result<InstrId> {
        if let [value] = values { Ok(*value) } else { self.add(Op::Tuple, values) }
    }

    fn elements(&mut self, tuple: InstrId, count: usize) -> Result<Vec<InstrId>> {
        (0..count).map(|index| self.add(Op::GetTupleElement(index), &[tuple])).collect()
    }

    /// This operation's results, from an instruction that gives one as it is and any other number as a tuple.
    fn results(&mut self, value: InstrId) -> Result<Vec<InstrId>> {
        if self.op.results.len() == 1 {
            Ok(vec![value])
        } else {
            self.elements(value, self.op.results.len())
        }
    }

    /// The same operation, writing into another body.
    fn within<'b>(&'b mut self, body: &'b mut Body) -> Site<'b, 'p> {
        Site { translator: self.translator, body, op: self.op, operands: Vec::new() }
    }

    /// Moves the body into the module.
    fn finish(&mut self, root: InstrId) -> ComputationId {
        self.body.computation.set_root(root);
        let whole = std::mem::replace(&mut self.body.computation, Computation::new(""));
        let solves_sizes = self.translator.solves_sizes;
        self.translator.module.push(if solves_sizes {
            sizes::without_spent_sizes(&whole)
        } else {
            whole
        })
    }

    /// Translates a region into this body, and returns what it returns.
    fn inline(&mut self, region: &'p Region, arguments: &[InstrId]) -> Result<Vec<InstrId>> {
        if region.arguments.len() != arguments.len() {
            return Err(self.fail(format!(
                "a region takes {} arguments, but is given {}",
                region.arguments.len(),
                arguments.len()
            )));
        }
        if self.translator.depth == MAX_CALL_DEPTH {
            return Err(self.fail(format!(
                "calls are recursive, or nested deeper than the limit of {MAX_CALL_DEPTH}"
            )));
        }
        self.translator.depth += 1;
        region
            .arguments
            .iter()
            .for_each(|argument| self.translator.declare(argument.id, &argument.ty));
        self.body.values.extend(
            region.arguments.iter().map(|argument| argument.id).zip(arguments.iter().copied()),
        );
        for op in &region.operations {
            let operands: Option<Vec<_>> =
                op.operands.iter().map(|id| self.body.values.get(id).copied()).collect();
            let operands = operands.ok_or_else(|| {
                op.fail(format!("{}: an operand is not defined before it", op.name))
            })?;
            if matches!(&*op.name, "return" | "sdy.return") {
                self.translator.depth -= 1;
                return Ok(operands);
            }
            Site { translator: self.translator, body: self.body, op, operands }.translate()?;
        }
        Err(self.fail("a region does not end in a return"))
    }

    fn translate(&mut self) -> Result<()> {
        let op = self.op;
        // Shardy's ops have builtin types, which are not decoded.
        let is_annotation = op.name.starts_with("sdy.") || op.name == "unrealized_conversion_cast";
        let declared = if is_annotation { &[] } else { &op.results[..] };
        declared.iter().try_for_each(|(_, ty)| self.check_supported(ty))?;
        self.translator.operations += 1;
        if self.translator.solves_sizes && self.translator.operations > MAX_SOLVED_OPERATIONS {
            let limit = format!("the limit of {MAX_SOLVED_OPERATIONS} operations");
            return Err(self.fail(format!("at these sizes the program is over {limit}")));
        }
        let mut results = self.dispatch()?;
        self.annotate_results(&mut results)?;
        if self.translator.form == Form::Text
            && !is_annotation
            && let Some(key) = op.unread().find(|key| !inert::is_inert(&op.name, key))
        {
            return Err(self.fail(format!(
                "attribute `{key:.60}` is not supported, and might change the result"
            )));
        }
        if results.len() != op.results.len() {
            return Err(self.fail(format!(
                "gives {} results, but declares {}",
                results.len(),
                op.results.len()
            )));
        }
        for ((_, ty), result) in declared.iter().zip(&mut results) {
            self.check_type("a result", ty, *result)?;
            if self.translator.solves_sizes {
                *result = self.folded(*result)?;
            }
        }
        op.results.iter().for_each(|(id, ty)| self.translator.declare(*id, ty));
        self.body.values.extend(op.results.iter().map(|&(id, _)| id).zip(results));
        Ok(())
    }

    /// Ops that hold regions or calls come first, so that recursion passes through small stack frames only.
    fn dispatch(&mut self) -> Result<Vec<InstrId>> {
        match &*self.op.name {
            "while" => self.while_loop(),
            "if" | "case" => self.conditional(),
            "call" => self.call("callee"),
            "composite" => self.composite(),
            "custom_call" => self.custom_call(),
            "sdy.manual_computation" => self.manual_computation(),
            "sdy.named_computation" => self.inline(self.region(0)?, &self.operands.clone()),
            "sdy.sharding_constraint" | "sdy.reshard" => self.constraint(),
            "sdy.propagation_barrier" | "unrealized_conversion_cast" => Ok(self.operands.clone()),
            "sdy.sharding_group" => self.sharding_group().map(|()| Vec::new()),
            "reduce" | "reduce_window" | "scatter" | "select_and_scatter" | "sort" | "map"
            | "all_reduce" | "collective_reduce" | "reduce_scatter" => self.on_elements(),
            _ => self.without_regions(),
        }
    }

    /// The values from outside that the regions use, in order of first use.
    fn captures(regions: &[Region]) -> Vec<ValueId> {
        fn visit(region: &Region, known: &mut FxHashSet<ValueId>, captures: &mut Vec<ValueId>) {
            known.extend(region.arguments.iter().map(|argument| argument.id));
            for op in &region.operations {
                captures.extend(op.operands.iter().filter(|&&id| known.insert(id)));
                op.regions.iter().for_each(|region| visit(region, known, captures));
                known.extend(op.results.iter().map(|&(id, _)| id));
            }
        }
        let (mut known, mut captures) = (FxHashSet::default(), Vec::new());
        regions.iter().for_each(|region| visit(region, &mut known, &mut captures));
        captures
    }
}
