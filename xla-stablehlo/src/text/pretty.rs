//! The ops' own syntaxes.
//!
//! Nearly all are some order of operands, `key = value` pairs and bare values, then a colon and types. So one loop reads
//! them, and a table gives each pair or bare value its attribute's name.

use xla_hlo::interchange::Scan;

use super::{Declared, Parser};
use crate::attribute::Attribute;
use crate::ir::{Argument, Operation, Region, Result, short_name};
use crate::types::{Type, of_element, open_type};

/// The attribute that an op's syntax calls `key`. Bare values are called "0", "1", ... in order.
fn attribute_name<'k>(op: &str, key: &'k str) -> &'k str {
    match (op, key) {
        ("broadcast_in_dim" | "dynamic_broadcast_in_dim", "dims") => "broadcast_dimensions",
        ("broadcast", "sizes") => "broadcast_sizes",
        ("transpose", "dims") => "permutation",
        ("iota" | "dynamic_iota", "dim") => "iota_dimension",
        ("compare" | "chlo.broadcast_compare", "0") => "comparison_direction",
        ("compare" | "chlo.broadcast_compare", "1") => "compare_type",
        ("call", "0") => "callee",
        ("custom_call", "0") => "call_target_name",
        ("composite", "0") => "name",
        ("get_tuple_element", "0") => "index",
        ("fft", "type") => "fft_type",
        ("fft", "length") => "fft_length",
        ("rng", "distribution") => "rng_distribution",
        ("rng_bit_generator", "algorithm") => "rng_algorithm",
        ("pad", "low") => "edge_padding_low",
        ("pad", "high") => "edge_padding_high",
        ("pad", "interior") => "interior_padding",
        (_, "dim") => "dimension",
        (_, "dims") => "dimensions",
        (_, "sizes") => "slice_sizes",
        (_, "stride") => "window_strides",
        (_, "pad") => "padding",
        (_, "lhs_dilate") => "lhs_dilation",
        (_, "rhs_dilate") => "rhs_dilation",
        (_, "reverse") => "window_reversal",
        _ => key,
    }
}

impl Parser<'_> {
    /// Reads what follows the name of an op with `count` results, and returns their types.
    pub(super) fn pretty(&mut self, op: &mut Operation, count: usize) -> Result<Vec<Type>> {
        match &*op.name {
            "module" => self.module(op).map(|()| Vec::new()),
            "func" => self.function(op).map(|()| Vec::new()),
            "while" => self.while_loop(op),
            "reduce" => self.reduce(op),
            "constant" | "chlo.constant" | "arith.constant" | "sdy.constant" => self.constant(op),
            "sdy.mesh" => self.mesh(op).map(|()| Vec::new()),
            "sdy.manual_computation" | "sdy.named_computation" => self.scoped(op),
            "return" | "sdy.return" | "optimization_barrier"
                if !self.cursor.at("%") && !self.cursor.at("{") =>
            {
                self.cursor.eat("()");
                Ok(Vec::new())
            }
            _ => {
                self.items(op, ":")?;
                self.result_types(count)
            }
        }
    }

    /// Operands and attributes, up to and including `close`.
    fn items(&mut self, op: &mut Operation, close: &str) -> Result<()> {
        let mut bare = 0;
        while !self.cursor.eat(close) {
            let mut after_key = self.cursor;
            let key = after_key.word();
            if self.cursor.eat(",") {
            } else if self.cursor.at("%") {
                op.operands.push(self.operand()?);
            } else if self.cursor.eat("(") {
                self.nested(|parser| parser.items(op, ")"))?;
            } else if self.cursor.at("{") {
                self.optional_attributes(op)?;
            } else if self.cursor.at("<") && op.name.starts_with("sdy.") {
                op.attributes.insert("sharding", self.shardy_text(self.cursor)?);
            } else if self.cursor.at("[") && op.name == "slice" {
                self.slice_ranges(op)?;
            } else if !key.is_empty() && after_key.eat("=") {
                self.cursor = after_key;
                self.pair(op, key)?;
            } else {
                let value = match self.attribute_value(false)? {
                    Attribute::List(items, _) if items.len() == 1 => items[0].clone(),
                    value => value,
                };
                op.attributes.insert(attribute_name(&op.name, &bare.to_string()), value);
                bare += 1;
            }
        }
        Ok(())
    }

    /// The value of `key = value`.
    fn pair(&mut self, op: &mut Operation, key: &str) -> Result<()> {
        match key {
            "dim_numbers" => self.convolution_dimensions(&mut op.attributes)?,
            "window" => self
                .cursor
                .expect("{")
                .and_then(|()| self.nested(|parser| parser.items(op, "}")))?,
            "batching_dims" | "contracting_dims" => {
                let role = key.trim_end_matches("_dims");
                op.attributes.insert(&format!("lhs_{role}_dimensions"), self.attribute()?);
                self.cursor.expect("x")?;
                op.attributes.insert(&format!("rhs_{role}_dimensions"), self.attribute()?);
            }
            "algorithm" if op.name == "dot_general" => {
                self.entries("<", ">", &mut op.attributes)?
            }
            "format" => {
                for (prefix, key) in [("e", "exponent_bits"), ("m", "mantissa_bits")] {
                    self.cursor.expect(prefix)?;
                    op.attributes.insert(key, self.size_attribute()?);
                }
            }
            _ => op.attributes.insert(attribute_name(&op.name, key), self.attribute_value(false)?),
        }
        Ok(())
    }

    pub(super) fn size_attribute(&mut self) -> Result<Attribute> {
        Ok(Attribute::integer(i64::try_from(self.cursor.size()?).unwrap_or(i64::MAX)))
    }

    /// `[0:4, 1:5:2]`.
    fn slice_ranges(&mut self, op: &mut Operation) -> Result<()> {
        let ranges = self.list("[", "]", |parser| {
            let start = parser.size_attribute()?;
            parser.cursor.expect(":")?;
            Ok([
                start,
                parser.size_attribute()?,
                if parser.cursor.eat(":") {
                    parser.size_attribute()?
                } else {
                    Attribute::integer(1)
                },
            ])
        })?;
        for (i, key) in ["start_indices", "limit_indices", "strides"].into_iter().enumerate() {
            op.attributes.insert(
                key,
                Attribute::list(ranges.iter().map(|range| range[i].clone()).collect::<Vec<_>>()),
            );
        }
        Ok(())
    }

    fn constant(&mut self, op: &mut Operation) -> Result<Vec<Type>> {
        if self.cursor.at("(") {
            return self.generic(op);
        }
        self.optional_attributes(op)?;
        let (start, value) = (self.cursor, self.attribute()?);
        let shape =
            value.as_tensor().ok_or_else(|| start.expected("a dense tensor"))?.shape.clone();
        op.attributes.insert("value", value);
        Ok(vec![Ok(xla_hlo::Shape::from(shape).into())])
    }

    /// `@name = <[axes]> {attributes}`.
    fn mesh(&mut self, op: &mut Operation) -> Result<()> {
        op.attributes.insert("sym_name", self.attribute()?);
        self.cursor.expect("=")?;
        op.attributes.insert("mesh", self.shardy_text(self.cursor)?);
        self.optional_attributes(op)
    }

    /// `(operands) key=value ... (arguments) {region} : type`: Shardy's ops that enclose a part of the program.
    fn scoped(&mut self, op: &mut Operation) -> Result<Vec<Type>> {
        if self.cursor.at("<") {
            self.cursor.skip_brackets()?;
        }
        op.operands = self.list("(", ")", Self::operand)?;
        while let key = self.cursor.word()
            && !key.is_empty()
        {
            self.cursor.expect("=")?;
            op.attributes.insert(key, self.shardy_text(self.cursor)?);
        }
        let arguments = self.arguments()?;
        op.regions.push(self.region(arguments)?);
        self.optional_attributes(op)?;
        self.cursor.expect(":")?;
        self.result_types(0)
    }

    /// `(%name = %operand, ...) : types attributes {...} cond {...} do {...}`.
    fn while_loop(&mut self, op: &mut Operation) -> Result<Vec<Type>> {
        let names = self.list("(", ")", |parser| {
            let name = parser.cursor.value_name()?;
            parser.cursor.expect("=")?;
            op.operands.push(parser.operand()?);
            Ok(name)
        })?;
        let types = if self.cursor.eat(":") { self.types()? } else { Vec::new() };
        if self.cursor.eat_word("attributes") {
            self.optional_attributes(op)?;
        }
        for keyword in ["cond", "do"] {
            self.cursor.expect(keyword)?;
            op.regions.push(
                self.region(
                    names
                        .iter()
                        .zip(&types)
                        .map(|(&name, ty)| Declared { name, ty: ty.clone(), source: None })
                        .collect(),
                )?,
            );
        }
        Ok(types)
    }

    /// `(%x init: %zero), ... applies op across dimensions = [...] : type`, or with `reducer(...) {...}` after the type.
    fn reduce(&mut self, op: &mut Operation) -> Result<Vec<Type>> {
        let mut initial = Vec::new();
        while self.cursor.eat("(") {
            op.operands.push(self.operand()?);
            self.cursor.expect("init")?;
            self.cursor.expect(":")?;
            initial.push(self.operand()?);
            self.cursor.expect(")")?;
            self.cursor.eat(",");
        }
        op.operands.extend(initial);
        let applied = self.cursor.eat_word("applies").then(|| self.cursor.word());
        self.cursor.expect("across")?;
        self.items(op, ":")?;
        let types = self.result_types(0)?;
        let region = match applied {
            Some(name) => self.applying(short_name(name), op.offset, &types),
            None => {
                self.cursor.expect("reducer")?;
                let (mut accumulators, mut elements) = (Vec::new(), Vec::new());
                while self.cursor.at("(") {
                    let mut pair = self.arguments()?.into_iter();
                    accumulators.extend(pair.next());
                    elements.extend(pair);
                }
                accumulators.extend(elements);
                self.region(accumulators)?
            }
        };
        op.regions.push(region);
        Ok(types)
    }

    /// The region that `applies name` stands for.
    fn applying(&mut self, name: &str, offset: usize, results: &[Type]) -> Region {
        let ty: Type = (results.first().and_then(open_type))
            .map(|tensor| of_element(tensor.element))
            .ok_or_else(|| "the result is not a tensor".into());
        let [lhs, rhs, result] = [0, 1, 2].map(|i| self.value_count + i);
        self.value_count += 3;
        let applied = Operation {
            name: name.into(),
            operands: vec![lhs, rhs],
            results: vec![(result, ty.clone())],
            offset,
            ..Operation::default()
        };
        let terminator = Operation {
            name: "return".into(),
            operands: vec![result],
            offset,
            ..Operation::default()
        };
        Region {
            arguments: [lhs, rhs].map(|id| Argument { id, ty: ty.clone(), source: None }).into(),
            operations: vec![applied, terminator],
        }
    }
}
