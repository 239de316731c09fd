//! Functions to computations. One whose types leave sizes open gets a computation for each way that it is called.

use std::rc::Rc;

use xla_hlo::{ComputationId, InstrId, Literal, Metadata, Op, Shape};

use super::{Body, Site, Translator};
use crate::attribute::Attribute;
use crate::ir::{Failure, Operation, Region, Result};

/// What is known of an argument.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Given {
    Shape(Shape),
    /// It could be a size. The computation has no parameter for it.
    Value(Literal),
}

pub(super) struct Translated {
    pub id: ComputationId,
    /// The results that could be sizes, and are known.
    known: Vec<Option<Literal>>,
}

/// That of the function `main`, or else of the only one.
pub(crate) fn position_of_main(body: &[Operation]) -> Result<usize> {
    let functions: Vec<_> = (0..body.len()).filter(|&i| body[i].name == "func").collect();
    let is_main =
        |&&i: &&usize| body[i].find("sym_name").and_then(Attribute::as_str) == Some("main");
    let main =
        functions.iter().find(is_main).or(functions.first().filter(|_| functions.len() == 1));
    let stray = body.iter().find(|op| !matches!(&*op.name, "func" | "sdy.mesh"));
    if let Some(op) = stray {
        return Err(op.fail(format!("expected a function, found {}", op.name)));
    }
    main.copied().ok_or_else(|| {
        Failure::new(body.first().map_or(0, |op| op.offset), "there is no function named main")
    })
}

impl<'p> Translator<'p> {
    /// The computation for the function `name`, which `caller` needs. With nothing `given`, its types are as declared.
    pub(super) fn function(
        &mut self,
        name: &'p str,
        given: Vec<Given>,
        caller: &Operation,
    ) -> Result<Rc<Translated>> {
        let key = (name, given);
        if let Some(translated) = self.translated.get(&key) {
            return Ok(Rc::clone(translated));
        }
        let op = *self
            .functions
            .get(name)
            .ok_or_else(|| caller.fail(format!("function @{name} is not defined")))?;
        let mut body = Body::new(name);
        let mut site = Site { translator: self, body: &mut body, op, operands: Vec::new() };
        let region = site.region(0)?;
        let arguments = site.parameters(region, &key.1)?;
        let results = site.inline(region, &arguments)?;
        let declared = op.get_or("result_count", results.len(), Attribute::as_size)?;
        if declared != results.len() {
            return Err(op.fail(format!(
                "function @{name} declares {declared} results, but returns {}",
                results.len()
            )));
        }
        let known = results.iter().filter(|_| site.translator.solves_sizes);
        let known = known.map(|&result| site.known_as_size(result)).collect();
        let root = site.one_or_tuple(&results)?;
        let translated = Rc::new(Translated { id: site.finish(root), known });
        self.translated.insert(key, Rc::clone(&translated));
        Ok(translated)
    }
}

impl Site<'_, '_> {
    /// Calls the function that the attribute `key` names.
    pub(super) fn call(&mut self, key: &str) -> Result<Vec<InstrId>> {
        let mut given = Vec::new();
        if self.translator.solves_sizes {
            given.extend(self.operands.iter().map(|&operand| self.given(operand)));
            let mut is_passed = given.iter().map(|given| matches!(given, Given::Shape(_)));
            self.operands.retain(|_| is_passed.next() == Some(true));
        }
        let name = self.op.get(key, Attribute::as_str)?;
        let callee = self.translator.function(name, given, self.op)?;
        let result = self.apply(Op::Call(callee.id))?;
        let mut results = self.results(result)?;
        for (result, known) in results.iter_mut().zip(&callee.known) {
            if let Some(value) = known {
                *result = self.add(Op::constant(value.clone()), &[])?;
            }
        }
        Ok(results)
    }

    fn given(&self, operand: InstrId) -> Given {
        let shape = &self.body.computation[operand].shape;
        self.known_as_size(operand).map_or_else(|| Given::Shape(shape.clone()), Given::Value)
    }

    /// The one function that a custom call names.
    pub(super) fn called_computation(&mut self) -> Result<ComputationId> {
        let name =
            self.op.get("called_computations", |names| names.as_list()?.first()?.as_str())?;
        Ok(self.translator.function(name, Vec::new(), self.op)?.id)
    }

    /// A value for each of the region's arguments. A parameter has the name that its location gives.
    pub(super) fn parameters(&mut self, region: &Region, given: &[Given]) -> Result<Vec<InstrId>> {
        let mut values = Vec::new();
        for (position, argument) in region.arguments.iter().enumerate() {
            let shape = match given.get(position) {
                Some(Given::Value(value)) => {
                    values.push(self.add(Op::constant(value.clone()), &[])?);
                    continue;
                }
                Some(Given::Shape(shape)) => shape,
                None => self.op.shape_of(&argument.ty)?,
            };
            let index = self.body.computation.parameters().len();
            let id = self.add(Op::Parameter { index, shape: shape.clone() }, &[])?;
            self.check_type("an argument", &argument.ty, id)?;
            let name = argument
                .source
                .as_ref()
                .map(|source| &*source.op_name)
                .filter(|name| !name.is_empty());
            *self.body.computation.metadata_mut(id) =
                Metadata { name: name.map(Into::into), source: argument.source.clone() };
            values.push(id);
        }
        Ok(values)
    }
}
