//! The operators of the default domain: this table, and a function for each in the files beside it.

mod attention;
mod bits;
mod convolution;
mod einsum;
mod elementwise;
mod generators;
mod indexing;
mod linear;
mod losses;
mod normalization;
mod pooling;
mod quantized;
mod recurrent;
mod reduction;
mod resize;
mod sampling;
mod shapes;
mod signal;
mod window;

use xla_builder::{Dims, ElementType, Value};

use crate::Result;
use crate::site::Site;
use crate::tensor::from_end;

/// How an operator is written, and what must be known to write it.
#[derive(Clone, Copy)]
pub(crate) struct Operator {
    pub rule: Rule,
    pub layout: Layout,
    /// The inputs that decide its shapes.
    deciding: &'static [usize],
    pub reads_only_shape: Option<usize>,
    /// Whether what decides its shapes is by nature data, so that no executable should be made for each value.
    pub reads_data_for_size: bool,
    pub is_random: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Rule {
    Unary(fn(Value<'_>) -> Value<'_>),
    /// Of two inputs that have been broadcast against each other.
    Binary(for<'b> fn(Value<'b>, Value<'b>) -> Value<'b>),
    One(for<'b> fn(&Site<'_, 'b>) -> Result<Value<'b>>),
    Many(for<'b> fn(&Site<'_, 'b>) -> Result<Vec<Value<'b>>>),
    If,
    Loop,
    Scan,
}

/// In which order of dimensions an operator takes its inputs and gives its results.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Layout {
    AsWritten,
    /// The first input has its channels last.
    ChannelsLast,
    /// It does if it was computed so.
    OfFirst,
    /// All inputs do, if one was computed so.
    OfAny,
}

impl Operator {
    const fn new(rule: Rule, layout: Layout) -> Self {
        Self {
            rule,
            layout,
            deciding: &[],
            reads_only_shape: None,
            reads_data_for_size: false,
            is_random: false,
        }
    }

    const fn decided_by(self, deciding: &'static [usize]) -> Self {
        Self { deciding, ..self }
    }

    const fn of_shape(self, input: usize) -> Self {
        Self { reads_only_shape: Some(input), ..self }
    }

    const fn laid(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    const fn random(self) -> Self {
        Self { is_random: true, ..self }
    }

    pub fn deciding(&self) -> &'static [usize] {
        self.deciding
    }

    pub fn apply<'b>(&self, n: &Site<'_, 'b>) -> Result<Vec<Value<'b>>> {
        let results = match self.rule {
            Rule::Unary(function) => vec![function(n.input(0)?)],
            Rule::Binary(function) => {
                let [a, b] = elementwise::pair(n)?;
                vec![function(a, b)]
            }
            Rule::One(function) => vec![function(n)?],
            Rule::Many(function) => function(n)?,
            Rule::If | Rule::Loop | Rule::Scan => {
                unreachable!("the translator walks graphs itself")
            }
        };
        n.check_attributes_were_read()?;
        Ok(results)
    }
}

/// The operator of this name, or why there is none.
pub(crate) fn find(name: &str) -> Result<Operator> {
    use Layout::{AsWritten, ChannelsLast, OfAny, OfFirst};
    use Rule::{Binary, Many, One, Unary};
    let unary = |function| Operator::new(Unary(function), OfAny);
    let binary = |function| Operator::new(Binary(function), OfAny);
    let each = |function| Operator::new(One(function), OfAny);
    let one = |function| Operator::new(One(function), AsWritten);
    let many = |function| Operator::new(Many(function), AsWritten);
    Ok(match name {
        "Abs" => unary(|x| if x.element_type().is_unsigned() { x } else { x.abs() }),
        "Acos" => unary(|x| x.acos()),
        "Acosh" => unary(|x| x.acosh()),
        "Asin" => unary(|x| x.asin()),
        "Asinh" => unary(|x| x.asinh()),
        "Atan" => unary(|x| x.atan2(1)),
        "Atanh" => unary(|x| x.atanh()),
        "BitwiseNot" | "Not" => unary(|x| !x),
        "Ceil" => unary(|x| x.ceil()),
        "Cos" => unary(|x| x.cos()),
        "Cosh" => unary(|x| x.cosh()),
        "Erf" => unary(|x| x.erf()),
        "Exp" => unary(|x| x.exp()),
        "Expm1" => unary(|x| x.expm1()),
        "Floor" => unary(|x| x.floor()),
        "HardSwish" => unary(|x| x * (x / 6.0 + 0.5).clamp(0, 1)),
        "IsNaN" => unary(|x| x.is_nan()),
        "Log" => unary(|x| x.log()),
        "Log1p" => unary(|x| x.log1p()),
        "Mish" => unary(|x| x * elementwise::softplus(x).tanh()),
        "Neg" => unary(|x| -x),
        "Reciprocal" => unary(|x| 1 / x),
        "Relu" => unary(|x| x.relu()),
        "Round" => unary(|x| x.round_ties_even()),
        "Sigmoid" => unary(|x| x.logistic()),
        "Sign" => unary(|x| if x.element_type().is_unsigned() { x.min(1) } else { x.sign() }),
        "Sin" => unary(|x| x.sin()),
        "Sinh" => unary(|x| x.sinh()),
        "Softplus" => unary(elementwise::softplus),
        "Softsign" => unary(|x| x / (1 + x.abs())),
        "Sqrt" => unary(|x| x.sqrt()),
        "Tan" => unary(|x| x.tan()),
        "Tanh" => unary(|x| x.tanh()),

        "Add" => binary(|a, b| a + b),
        "And" | "BitwiseAnd" => binary(|a, b| a & b),
        "Div" => binary(|a, b| a / b),
        "Equal" => binary(|a, b| a.eq(b)),
        "Greater" => binary(|a, b| a.gt(b)),
        "GreaterOrEqual" => binary(|a, b| a.ge(b)),
        "Less" => binary(|a, b| a.lt(b)),
        "LessOrEqual" => binary(|a, b| a.le(b)),
        "Mul" => binary(|a, b| a * b),
        "Or" | "BitwiseOr" => binary(|a, b| a | b),
        "Sub" => binary(|a, b| a - b),
        "Xor" | "BitwiseXor" => binary(|a, b| a ^ b),

        "Cast" => each(elementwise::cast),
        "CastLike" => one(elementwise::cast_like).of_shape(1).laid(OfFirst),
        "Celu" | "Elu" | "HardSigmoid" | "LeakyRelu" | "Selu" | "Shrink" | "Swish"
        | "ThresholdedRelu" => each(elementwise::activation),
        "Clip" => each(elementwise::clip),
        "Dropout" => many(elementwise::dropout).decided_by(&[1, 2]).laid(OfFirst),
        "GeGLU" | "SwiGLU" => each(elementwise::gated),
        "Gelu" => each(elementwise::gelu),
        "IsInf" => each(elementwise::is_infinite),
        "Max" => each(|n| elementwise::fold(n, |a, b| a.max(b))),
        "Mean" => each(|n| Ok(elementwise::fold(n, |a, b| a + b)? / n.inputs.len() as f64)),
        "Min" => each(|n| elementwise::fold(n, |a, b| a.min(b))),
        "Mod" => each(elementwise::modulo),
        "Pow" => each(elementwise::power),
        "PRelu" => each(elementwise::parametric_relu),
        "Sum" => each(|n| elementwise::fold(n, |a, b| a + b)),
        "Where" => each(elementwise::choose),

        "BitCast" => each(bits::bit_cast),
        "BitShift" => each(bits::shift),
        "Pack" => one(bits::pack),
        "Unpack" => one(bits::unpack).decided_by(&[1]),

        "ArgMax" | "ArgMin" => one(reduction::index_of_extreme),
        "CumProd" | "CumSum" => one(reduction::cumulative).decided_by(&[1]),
        "Hardmax" | "LogSoftmax" | "Softmax" => one(reduction::softmax),
        "LogCumSumExp" => one(reduction::log_cumulative_sum_exp),
        "ReduceL1" | "ReduceL2" | "ReduceLogSum" | "ReduceLogSumExp" | "ReduceMax"
        | "ReduceMean" | "ReduceMin" | "ReduceProd" | "ReduceSum" | "ReduceSumSquare" => {
            one(reduction::reduce).decided_by(&[1])
        }
        "TopK" => many(reduction::top_k).decided_by(&[1]),

        "CenterCropPad" => one(shapes::center_crop_pad).decided_by(&[1]),
        "Concat" => each(shapes::concatenate),
        "DepthToSpace" => one(shapes::depth_to_space),
        "Expand" => one(shapes::expand).decided_by(&[1]),
        "Flatten" => one(shapes::flatten),
        "Pad" => one(shapes::pad).decided_by(&[1, 3]).laid(OfFirst),
        "Reshape" => one(shapes::reshape).decided_by(&[1]),
        "Shape" => one(shapes::shape).of_shape(0),
        "Size" => one(|n| Ok(n.b.constant(n.shape(0)?.element_count() as i64))).of_shape(0),
        "Slice" => one(shapes::slice).decided_by(&[1, 2, 3, 4]).laid(OfFirst),
        "SpaceToDepth" => one(shapes::space_to_depth),
        "Split" => many(shapes::split).decided_by(&[1]).laid(OfFirst),
        "Squeeze" => one(shapes::squeeze).decided_by(&[1]),
        "Tile" => one(shapes::tile).decided_by(&[1]),
        "Transpose" => one(shapes::transpose),
        "Unsqueeze" => one(shapes::unsqueeze).decided_by(&[1]),

        "Bernoulli" => one(generators::bernoulli).random(),
        "ConstantOfShape" => one(generators::constant_of_shape).decided_by(&[0]),
        "EyeLike" => one(generators::eye_like).of_shape(0),
        "Multinomial" => one(generators::multinomial).random(),
        "OneHot" => one(generators::one_hot).decided_by(&[1]),
        "RandomNormal" | "RandomNormalLike" | "RandomUniform" | "RandomUniformLike" => {
            one(generators::random).random()
        }
        "Range" => one(generators::range).decided_by(&[0, 1, 2]),
        "Trilu" => one(generators::triangle),

        "Compress" => one(indexing::compress).decided_by(&[1]),
        "Gather" => one(indexing::gather),
        "GatherElements" => one(indexing::gather_elements),
        "GatherND" => one(indexing::gather_nd),
        "NonZero" => {
            Operator { reads_data_for_size: true, ..one(indexing::non_zero).decided_by(&[0]) }
        }
        "ReverseSequence" => one(indexing::reverse_sequence),
        "Scatter" | "ScatterElements" => one(indexing::scatter_elements),
        "ScatterND" => one(indexing::scatter_nd),
        "TensorScatter" => one(indexing::tensor_scatter),

        "Det" => one(linear::determinant),
        "Einsum" => one(einsum::einsum),
        "Gemm" => one(linear::gemm),
        "GroupedMatMul" => one(linear::grouped_matmul),
        "MatMul" => one(|n| Ok(n.input(0)?.matmul(n.input(1)?))),

        "CausalConvWithState" => many(convolution::causal),
        "Col2Im" => one(convolution::columns_to_image).decided_by(&[1, 2]),
        "Conv" => one(convolution::convolution).laid(ChannelsLast),
        "ConvTranspose" => one(convolution::transposed).laid(ChannelsLast),

        "AveragePool" => one(pooling::average).laid(ChannelsLast),
        "GlobalAveragePool" | "GlobalLpPool" | "GlobalMaxPool" => {
            one(pooling::global).laid(OfFirst)
        }
        "LpPool" => one(pooling::norm).laid(ChannelsLast),
        "MaxPool" => many(pooling::maximum).laid(ChannelsLast),
        "MaxUnpool" => one(pooling::unpool).decided_by(&[2]),

        "BatchNormalization" => many(normalization::batch).laid(OfFirst),
        "GroupNormalization" => one(normalization::group),
        "InstanceNormalization" => one(normalization::instance).laid(OfFirst),
        "LayerNormalization" => many(normalization::layer),
        "LpNormalization" => one(normalization::by_norm),
        "LRN" => one(normalization::local_response).laid(OfFirst),
        "MeanVarianceNormalization" => one(normalization::mean_variance),
        "RMSNormalization" => one(normalization::root_mean_square),

        "NegativeLogLikelihoodLoss" => one(|n| losses::negative_likelihood(n, n.at_least(0, 2)?)),
        "SoftmaxCrossEntropyLoss" => many(losses::cross_entropy),

        "ConvInteger" => one(|n| quantized::convolution(n, [0, 2], [1, 3])).laid(ChannelsLast),
        "DequantizeLinear" => one(quantized::dequantize).laid(OfFirst),
        "DynamicQuantizeLinear" => many(quantized::quantize_dynamically).laid(OfFirst),
        "MatMulInteger" => one(|n| quantized::product(n, [0, 2], [1, 3])),
        "QLinearConv" => one(quantized::linear_convolution).laid(ChannelsLast),
        "QLinearMatMul" => one(quantized::linear_product),
        "QuantizeLinear" => one(quantized::quantize).laid(OfFirst),

        "GRU" => many(recurrent::gru),
        "LSTM" => many(recurrent::lstm),
        "RNN" => many(recurrent::rnn),

        "Attention" => many(attention::attention),
        "LinearAttention" => many(attention::linear),
        "RotaryEmbedding" => one(attention::rotary_embedding),

        "AffineGrid" => one(sampling::affine_grid).decided_by(&[1]),
        "DeformConv" => one(sampling::deformable_convolution).laid(ChannelsLast),
        "GridSample" => one(sampling::grid_sample).laid(ChannelsLast),
        "Resize" | "Upsample" => one(resize::resize).decided_by(&[1, 2, 3]).laid(OfFirst),
        "RoiAlign" => one(sampling::align_regions).laid(ChannelsLast),

        "BlackmanWindow" | "HammingWindow" | "HannWindow" => one(signal::window).decided_by(&[0]),
        "DFT" => one(signal::fourier).decided_by(&[1, 2]),
        "MelWeightMatrix" => one(signal::mel_weights).decided_by(&[0, 1, 2, 3, 4]),
        "STFT" => one(signal::short_time_fourier).decided_by(&[1, 3]),

        "OptionalGetElement" => unary(|x| x),
        "OptionalHasElement" => one(|n| Ok(n.b.constant(n.has(0)))).of_shape(0),

        "If" => Operator::new(Rule::If, AsWritten),
        "Loop" => Operator::new(Rule::Loop, AsWritten),
        "Scan" => Operator::new(Rule::Scan, AsWritten),

        "ImageDecoder" | "NonMaxSuppression" | "Unique" => {
            return Err("the size of its result depends on computed data".into());
        }
        _ if name.starts_with("String") || name == "RegexFullMatch" => {
            return Err(crate::tensor::STRINGS.into());
        }
        _ if name.contains("Sequence") => return Err("sequences are not supported".into()),
        "Optional" => return Err("optionals are not supported".into()),
        _ => return Err("the operator is not supported".into()),
    })
}

/// `Conv`, `MatMul` or `Gemm`, on the bytes, scale and zero point of each operand.
pub(crate) fn on_bytes(name: &str) -> Operator {
    let layout = if name == "Conv" { Layout::ChannelsLast } else { Layout::AsWritten };
    Operator::new(Rule::One(quantized::scaled_product), layout)
}

/// With leading dimensions of size 1.
pub(crate) fn with_rank(x: Value<'_>, rank: usize) -> Value<'_> {
    match rank.saturating_sub(x.rank()) {
        0 => x,
        added => x.reshape(&[&Dims::from_elem(1, added)[..], &x.dims()].concat()),
    }
}

/// Ready for the builder to broadcast against each other by NumPy's rule.
fn aligned<const N: usize>(values: [Value<'_>; N]) -> [Value<'_>; N] {
    let rank = values.iter().map(|x| x.rank()).max().unwrap_or(0);
    values.map(|x| if x.rank() == 0 { x } else { with_rank(x, rank) })
}

/// A vector, or one number, repeated to the dimensions of `x`, in which it runs along `dimension`.
fn along<'b>(vector: Value<'b>, x: Value<'b>, dimension: usize) -> Value<'b> {
    vector.reshape_inferring(&[-1]).broadcast_in_dim(&x.dims(), &[dimension])
}

fn converted(x: Value<'_>, ty: ElementType) -> Value<'_> {
    if x.element_type() == ty { x } else { x.convert(ty) }
}

/// A narrow float as `f32`, so that a formula of several steps neither overflows nor rounds at each.
fn widened(x: Value<'_>) -> Value<'_> {
    let ty = x.element_type();
    if ty.is_float() && ty.bit_width() < 32 { x.convert(ElementType::F32) } else { x }
}

/// It saturates, and then the shape that it goes into is refused.
fn product(sizes: &[usize]) -> usize {
    sizes.iter().copied().fold(1, usize::saturating_mul)
}

fn axes(dimensions: impl IntoIterator<Item = usize>) -> Vec<isize> {
    dimensions.into_iter().map(|dimension| dimension as isize).collect()
}

/// What a reduction of `x` over `axes` gave, with those axes back at size 1.
fn kept<'b>(reduced: Value<'b>, x: Value<'b>, axes: &[isize]) -> Value<'b> {
    let size = |(i, &size)| if axes.contains(&i) { 1 } else { size };
    reduced.reshape(&(0..).zip(&x.dims()).map(size).collect::<Dims>())
}

/// Each entry along `dimension`, `times` over.
fn repeated(x: Value<'_>, dimension: usize, times: usize) -> Value<'_> {
    let (mut dims, mut spread) = (x.dims(), x.dims());
    if times == 1 || dimension >= dims.len() {
        return x;
    }
    spread.insert(dimension + 1, times);
    dims[dimension] = dims[dimension].saturating_mul(times);
    x.expand_dims(dimension as isize + 1).broadcast_to(&spread).reshape(&dims)
}
