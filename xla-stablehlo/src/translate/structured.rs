//! Ops with no regions that are more than elementwise.

use std::sync::Arc;

use xla_hlo::interchange::ReadOp;
use xla_hlo::*;

use super::Site;
use crate::attribute::{Attribute, Tensor};
use crate::ir::Result;

impl Site<'_, '_> {
    #[inline(never)]
    pub(super) fn without_regions(&mut self) -> Result<Vec<InstrId>> {
        let op = self.op;
        let (sizes, size) =
            (|key| op.get(key, Attribute::as_sizes), |key| op.get(key, Attribute::as_size));
        let optional_sizes = |key| op.get_or(key, Dims::new(), Attribute::as_sizes);
        let flag = |key| op.get_or(key, false, Attribute::as_bool);
        let hlo = match &*op.name {
            "constant" | "chlo.constant" | "arith.constant" | "sdy.constant" => {
                let Tensor { shape, elements } = op.get("value", Attribute::as_tensor)?;
                let stored = self.emit(|e| e.constant(elements))?;
                return Ok(vec![if elements.shape().as_array() == Some(shape) {
                    stored
                } else {
                    self.emit(|e| e.broadcast(stored, shape.dims(), &[]))?
                }]);
            }
            "broadcast_in_dim" | "dynamic_broadcast_in_dim" | "broadcast" => {
                let (x, result) = (self.operand(0)?, self.result_array(0)?);
                let dimensions = if op.name == "broadcast" {
                    (sizes("broadcast_sizes")?.len()..result.rank()).collect()
                } else {
                    sizes("broadcast_dimensions")?
                };
                if op.name.starts_with("dynamic") {
                    self.refuse_dynamic_stretching(1)?;
                }
                let repeated = self.emit(|e| e.broadcast(x, result.dims(), &dimensions))?;
                return Ok(vec![self.with_listed_sizes(repeated, 1)?]);
            }
            "iota" | "dynamic_iota" => {
                let shape = self.result_array(0)?;
                let iota = self.add(Op::Iota { shape, dimension: size("iota_dimension")? }, &[])?;
                return Ok(vec![self.with_listed_sizes(iota, 0)?]);
            }
            "reshape" => Op::Reshape(self.result_array(0)?.dims().into()),
            "dynamic_reshape" => {
                let reshape = self.dynamic_reshape()?;
                return Ok(vec![self.apply_read(reshape)?]);
            }
            "transpose" => Op::Transpose(sizes("permutation")?),
            "reverse" => Op::Reverse(sizes("dimensions")?),
            "concatenate" => Op::Concatenate(size("dimension")?),
            "real_dynamic_slice" if self.known(self.operand(1)?).is_none() => {
                return Ok(vec![self.slice_at_run_time()?]);
            }
            "slice" | "real_dynamic_slice" => {
                let ranges = self.triples(["start_indices", "limit_indices", "strides"], 1)?;
                // A negative number becomes too large a one, which shape inference refuses.
                Op::Slice(
                    ranges
                        .into_iter()
                        .map(|[start, limit, stride]| SliceDim {
                            start: start as usize,
                            limit: limit as usize,
                            stride: stride as usize,
                        })
                        .collect(),
                )
            }
            "pad" | "dynamic_pad" => {
                let padding =
                    self.triples(["edge_padding_low", "edge_padding_high", "interior_padding"], 2)?;
                Op::Pad(
                    padding
                        .into_iter()
                        .map(|[low, high, interior]| PadDim {
                            low,
                            high,
                            interior: interior as usize,
                        })
                        .collect(),
                )
            }
            "dynamic_slice" => Op::DynamicSlice(sizes("slice_sizes")?),
            "dynamic_update_slice" => Op::DynamicUpdateSlice,
            "gather" | "dynamic_gather" => {
                let slice_sizes = self
                    .integers("slice_sizes", 2)?
                    .unwrap_or_default()
                    .into_iter()
                    .map(|size| size as usize)
                    .collect();
                self.operands.truncate(2);
                Op::Gather(Arc::new(Gather {
                    offset_dims: optional_sizes("offset_dims")?,
                    collapsed_slice_dims: optional_sizes("collapsed_slice_dims")?,
                    start_index_map: optional_sizes("start_index_map")?,
                    operand_batching_dims: optional_sizes("operand_batching_dims")?,
                    start_indices_batching_dims: optional_sizes("start_indices_batching_dims")?,
                    index_vector_dim: op.get_or("index_vector_dim", 0, Attribute::as_size)?,
                    slice_sizes,
                }))
            }
            "dot" | "dot_general" => {
                let mut extensions = ["block_scaling_config", "sparsity_config"].into_iter();
                if let Some(key) = extensions.find(|key| op.find(key).is_some()) {
                    return Err(self.fail(format!("`{key}` is not supported")));
                }
                let last = self.array(self.operand(0)?)?.rank().saturating_sub(1);
                let contracting = |key, plain| {
                    if op.name == "dot" {
                        Ok(Dims::from_elem(plain, 1))
                    } else {
                        optional_sizes(key)
                    }
                };
                let dot = Op::Dot(Arc::new(Dot {
                    lhs_batch: optional_sizes("lhs_batching_dimensions")?,
                    rhs_batch: optional_sizes("rhs_batching_dimensions")?,
                    lhs_contracting: contracting("lhs_contracting_dimensions", last)?,
                    rhs_contracting: contracting("rhs_contracting_dimensions", 0)?,
                    result_type: self.result_type(0)?,
                }));
                match self.algorithm()? {
                    Some(algorithm) => {
                        return Ok(vec![self.apply_read(ReadOp::Product(dot, algorithm))?]);
                    }
                    None => dot,
                }
            }
            "convolution" | "dynamic_conv" => self.convolution()?,
            "fft" => Op::Fft {
                kind: op.get("fft_type", |kind| FftKind::from_name(kind.as_str()?))?,
                lengths: sizes("fft_length")?,
            },
            "cholesky" => Op::Cholesky { lower: flag("lower")? },
            "triangular_solve" => Op::TriangularSolve(TriangularSolve {
                left_side: flag("left_side")?,
                lower: flag("lower")?,
                unit_diagonal: flag("unit_diagonal")?,
                transpose_a: op.get("transpose_a", |kind| Transpose::from_name(kind.as_str()?))?,
            }),
            name if let Some(&kind) = BatchNormKind::ALL.iter().find(|kind| {
                name.starts_with("batch_norm") && kind.name().replace('-', "_") == name
            }) =>
            {
                let epsilon_bits =
                    op.get("epsilon", Attribute::as_scalar)?.to_bits(ElementType::F32) as u32;
                Op::BatchNorm(BatchNorm {
                    kind,
                    epsilon_bits,
                    feature_index: size("feature_index")?,
                })
            }
            "rng" => {
                self.operands.truncate(2);
                let distribution = op.get("rng_distribution", |name| {
                    RngDistribution::from_name(&format!("rng_{}", name.as_str()?.to_lowercase()))
                })?;
                Op::Rng { distribution, shape: self.result_array(0)? }
            }
            "rng_bit_generator" => Op::RngBitGenerator {
                algorithm: self.rng_algorithm()?,
                shape: self.result_array(1)?,
            },
            "chlo.top_k" => return self.top_k(),
            "tuple" => Op::Tuple,
            "get_tuple_element" => Op::GetTupleElement(size("index")?),
            "get_dimension_size" => Op::GetDimensionSize(size("dimension")?),
            "set_dimension_size" => {
                return Ok(vec![self.apply_read(ReadOp::SetDimensionSize(size("dimension")?))?]);
            }
            "after_all" | "create_token" => Op::AfterAll,
            "optimization_barrier" => {
                self.operands = vec![self.one_or_tuple(&self.operands.clone())?];
                Op::OptimizationBarrier
            }
            "infeed" => return self.infeed(),
            "outfeed" => {
                let token = self.operands.pop().ok_or_else(|| self.fail("the token is missing"))?;
                self.operands = vec![self.apply(Op::Tuple)?, token];
                Op::Outfeed
            }
            "all_gather" => {
                return self.collective(
                    Collective::AllGather { dimension: size("all_gather_dim")? },
                    None,
                );
            }
            "all_to_all" => {
                let (split, join) = (
                    size("split_dimension")?,
                    op.find("concat_dimension").and_then(Attribute::as_size),
                );
                return self.collective(Collective::AllToAll { dimension: Some(split) }, join);
            }
            "collective_permute" => {
                let to_self =
                    op.get("source_target_pairs", Attribute::as_tensor)?.shape.element_count() > 0;
                return self.collective(Collective::Permute { to_self }, None);
            }
            "collective_broadcast" if flag("has_dynamic_root")? => {
                return Err(self.fail("`has_dynamic_root` is not supported"));
            }
            "collective_broadcast" => return self.collective(Collective::Broadcast, None),
            "replica_id" => Op::ReplicaId,
            "partition_id" => Op::PartitionId,
            _ => return Ok(vec![self.elementwise()?]),
        };
        let result = self.apply_read(ReadOp::Plain(hlo))?;
        self.results(result)
    }

    pub(super) fn rng_algorithm(&self) -> Result<RngAlgorithm> {
        self.op.get("rng_algorithm", |name| {
            RngAlgorithm::from_name(&format!("rng_{}", name.as_str()?.to_lowercase()))
        })
    }

    /// The integers in the attribute `key`, or, for the "dynamic" form of an op, in the constant operand at `position`.
    fn integers(&self, key: &str, position: usize) -> Result<Option<Vec<i64>>> {
        let Some(&operand) =
            self.operands.get(position).filter(|_| self.op.name.contains("dynamic"))
        else {
            return self.op.get_or(key, None, |values| values.as_integers().map(Some));
        };
        let computation = &self.body.computation;
        let stored = match computation.parts(operand) {
            (Op::Broadcast { dimensions, .. }, &[scalar]) if dimensions.is_empty() => scalar,
            _ => operand,
        };
        let Op::Constant(elements) = &computation[stored].op else {
            return Err(self.fail(format!(
                "operand {position} must be a constant, as dynamic shapes are not supported here"
            )));
        };
        let values = Attribute::Tensor(Tensor {
            shape: self.array(operand)?,
            elements: Literal::clone(elements),
        })
        .as_integers();
        values
            .map(Some)
            .ok_or_else(|| self.fail(format!("operand {position} must hold a few integers")))
    }

    /// Three lists of integers, one triple for each dimension. They replace the operands from `first` on.
    fn triples(&mut self, keys: [&str; 3], first: usize) -> Result<Vec<[i64; 3]>> {
        let lists = (0..3)
            .map(|i| Ok(self.integers(keys[i], first + i)?.unwrap_or_default()))
            .collect::<Result<Vec<_>>>()?;
        if lists.iter().any(|list| list.len() != lists[0].len()) {
            return Err(self.fail(format!("{} differ in length", keys.join(", "))));
        }
        self.operands.truncate(first);
        Ok((0..lists[0].len()).map(|i| [lists[0][i], lists[1][i], lists[2][i]]).collect())
    }

    /// A window of these sizes. Ops differ in what they call the two dilations.
    pub(super) fn window(
        &self,
        sizes: &[usize],
        base_dilation: &str,
        window_dilation: &str,
    ) -> Result<Window> {
        let checked =
            |key: &str, values: Option<Vec<i64>>, each: usize, default: i64| match values
                .filter(|values| !values.is_empty())
            {
                None => Ok(vec![default; each * sizes.len()]),
                Some(values) if values.len() == each * sizes.len() => Ok(values),
                Some(_) => Err(self
                    .fail(format!("`{key}` does not fit a window of {} dimensions", sizes.len()))),
            };
        let field = |key, default| checked(key, self.integers(key, usize::MAX)?, 1, default);
        let padding = checked("padding", self.integers("padding", 2)?, 2, 0)?;
        let (strides, reversed) = (field("window_strides", 1)?, field("window_reversal", 0)?);
        let (base_dilations, window_dilations) =
            (field(base_dilation, 1)?, field(window_dilation, 1)?);
        let along = |(i, &size): (usize, &usize)| WindowDim {
            size,
            stride: strides[i] as usize,
            padding_low: padding[2 * i],
            padding_high: padding[2 * i + 1],
            window_dilation: window_dilations[i] as usize,
            base_dilation: base_dilations[i] as usize,
            reversed: reversed[i] != 0,
        };
        Ok(sizes.iter().enumerate().map(along).collect())
    }

    fn convolution(&mut self) -> Result<Op> {
        let op = self.op;
        let (size, sizes) = (
            |key, default| op.get_or(key, default, Attribute::as_size),
            |key| op.get_or(key, Dims::new(), Attribute::as_sizes),
        );
        let dims = ConvolutionDims {
            input_batch: size("input_batch_dimension", 0)?,
            input_feature: size("input_feature_dimension", 0)?,
            input_spatial: sizes("input_spatial_dimensions")?,
            kernel_input_feature: size("kernel_input_feature_dimension", 0)?,
            kernel_output_feature: size("kernel_output_feature_dimension", 0)?,
            kernel_spatial: sizes("kernel_spatial_dimensions")?,
            output_batch: size("output_batch_dimension", 0)?,
            output_feature: size("output_feature_dimension", 0)?,
            output_spatial: sizes("output_spatial_dimensions")?,
        };
        let kernel = self.array(self.operand(1)?)?;
        let window_sizes: Dims = dims
            .kernel_spatial
            .iter()
            .map(|&dimension| kernel.dims().get(dimension).copied().unwrap_or(0))
            .collect();
        let window = self.window(&window_sizes, "lhs_dilation", "rhs_dilation")?;
        self.operands.truncate(2);
        Ok(Op::Convolution(Arc::new(Convolution {
            window,
            dims,
            feature_group_count: size("feature_group_count", 1)?,
            batch_group_count: size("batch_group_count", 1)?,
            result_type: self.result_type(0)?,
        })))
    }

    /// The values travel as one tuple, as they do in XLA.
    fn infeed(&mut self) -> Result<Vec<InstrId>> {
        let mut shapes = self.result_shapes()?;
        shapes.pop();
        let count = shapes.len();
        let pair =
            self.apply(Op::Infeed(Shape::tuple(shapes).map_err(|error| self.fail(error))?))?;
        let parts = self.elements(pair, 2)?;
        Ok([self.elements(parts[0], count)?, vec![parts[1]]].concat())
    }
}
