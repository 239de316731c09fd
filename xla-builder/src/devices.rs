//! Meshes, shardings and collectives.

use xla_hlo::{
    BinaryOp, Computation, Devices, Emitter, Exchange, ExchangeKind, InferError, InstrId, Mesh,
    MeshError, Op, Sharding,
};
use xla_shape::ElementType;

use crate::{Value, XlaBuilder};

impl XlaBuilder {
    /// A builder for a program whose arrays may be sharded over `mesh`.
    ///
    /// ```
    /// use xla_builder::{ElementType::F32, Mesh, XlaBuilder};
    ///
    /// let b = XlaBuilder::on_mesh("layer", &Mesh::new([("data", 2), ("model", 4)])?);
    /// let x = b.parameter("x", F32, &[32, 64]).sharded(&["data", ""]);
    /// let weights = b.parameter("weights", F32, &[64, 128]).sharded(&["", "model"]);
    /// let module = b.build(x.matmul(weights).tanh())?;
    /// assert_eq!(module.devices().count(), 8);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn on_mesh(name: &str, mesh: &Mesh) -> Self {
        let mut builder = Self::new(name);
        builder.state.get_mut().module.set_devices(Devices::global(mesh.device_count()));
        builder.state.get_mut().mesh = mesh.clone();
        builder
    }

    /// The device's coordinate along some [axes](Mesh::axes), as a `u32`, for use beside [local](Value::local) values.
    #[track_caller]
    pub fn axis_index(&self, axes: &str) -> Value<'_> {
        self.on_axes(
            &[],
            |mesh| mesh.axes(axes),
            |e, _, axes| {
                let (partition, mut index) = (
                    e.add(Op::PartitionId, &[])?,
                    e.splat(&xla_shape::ArrayShape::scalar(ElementType::U32), 0)?,
                );
                for axis in axes {
                    let own = e.binary_scalar(BinaryOp::Divide, partition, axis.stride() as u64)?;
                    let own = e.binary_scalar(BinaryOp::Remainder, own, axis.size() as u64)?;
                    let major = e.binary_scalar(BinaryOp::Multiply, index, axis.size() as u64)?;
                    index = e.binary(BinaryOp::Add, major, own)?;
                }
                Ok(index)
            },
        )
    }

    /// Runs `body` with what `look_up` finds in the mesh.
    #[track_caller]
    fn on_axes<'b, T>(
        &'b self,
        operands: &[Value<'b>],
        look_up: impl FnOnce(&Mesh) -> Result<T, MeshError>,
        body: impl FnOnce(&mut Emitter<'_>, &[InstrId], T) -> Result<InstrId, InferError>,
    ) -> Value<'b> {
        let found = look_up(&self.state.borrow().mesh);
        match found {
            Ok(found) => self.emit(operands, |e, ids| body(e, ids, found)),
            Err(error) => self.fail(error.to_string()),
        }
    }
}

/// Shardings name the [axes](Mesh::axes) that split each dimension, as in `&["data", ""]`.
impl Value<'_> {
    /// The same array, split so. For a parameter, or for a result, it is how callers see it.
    #[track_caller]
    pub fn sharded(self, dimensions: &[&str]) -> Self {
        let (mut stated, rank) = (None, self.rank());
        let sharded = self.builder.on_axes(
            &[self],
            |mesh| mesh.sharding(dimensions),
            |e, ids, sharding| {
                sharding
                    .check(rank, e.module.devices().partitions)
                    .map_err(|reason| InferError::new("sharded", reason))?;
                e.array(ids[0]).and_then(|_| e.constrain(ids[0], stated.insert(sharding).clone()))
            },
        );
        let mut state = self.builder.state.borrow_mut();
        if let Some(parameter) = state
            .parameters
            .iter_mut()
            .find(|parameter| parameter.node == self.node && parameter.sharding.is_none())
        {
            parameter.sharding = stated;
        }
        sharded
    }

    /// Each device's own part of the array when it is split so. What is computed from it is each device's own too, and
    /// only collectives cross devices, until [`global`](Self::global).
    #[track_caller]
    pub fn local(self, dimensions: &[&str]) -> Self {
        let whole = self.sharded(dimensions);
        self.builder.on_axes(
            &[whole],
            |mesh| Ok((mesh.sharding(dimensions)?, mesh.all_axes())),
            |e, ids, (sharding, all)| e.to_local(ids[0], &sharding, &all),
        )
    }

    /// The array that has each device's value as its part. Along axes that are not named, the values must be equal.
    #[track_caller]
    pub fn global(self, dimensions: &[&str]) -> Self {
        let rank = self.rank();
        self.builder.on_axes(
            &[self],
            |mesh| Ok((mesh.sharding(dimensions)?, mesh.all_axes())),
            |e, ids, (sharding, all)| {
                sharding
                    .check(rank, e.module.devices().partitions)
                    .map_err(|reason| InferError::new("global", reason))?;
                e.to_global(ids[0], &sharding, &all)
            },
        )
    }

    /// A collective on a [local](Self::local) value, among the devices that differ only along `axes`.
    ///
    /// ```
    /// use xla_builder::{BinaryOp, ElementType::F32, ExchangeKind, Mesh, XlaBuilder};
    ///
    /// let b = XlaBuilder::on_mesh("largest", &Mesh::new([("i", 4)])?);
    /// let own = b.parameter("x", F32, &[4, 3]).local(&["i"]);
    /// let largest = own.exchange(ExchangeKind::AllReduce(BinaryOp::Maximum), "i").global(&[]);
    /// assert_eq!(b.build(largest)?.signature().to_string(), "(f32[4,3])->f32[1,3]");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn exchange(self, kind: ExchangeKind, axes: &str) -> Self {
        if kind == ExchangeKind::Permute {
            return self.builder.fail("a permute needs its pairs: use `permute`");
        }
        self.builder.on_axes(
            &[self],
            |mesh| mesh.groups(axes),
            |e, ids, groups| e.exchange(ids[0], &Exchange::new(kind, groups)),
        )
    }

    /// Sends a local value from the first coordinate of each pair to the second, along `axes`. The others get zeros.
    #[track_caller]
    pub fn permute(self, axes: &str, pairs: &[(usize, usize)]) -> Self {
        self.builder.on_axes(
            &[self],
            |mesh| mesh.groups(axes),
            |e, ids, groups| {
                let between = |group: &Vec<usize>, &(source, target): &(usize, usize)| {
                    Some(vec![*group.get(source)?, *group.get(target)?])
                };
                let pairs = groups
                    .iter()
                    .flat_map(|group| pairs.iter().map(move |pair| between(group, pair)))
                    .collect::<Option<_>>();
                let outside = || {
                    InferError::new(
                        "collective-permute",
                        format!("a coordinate is not under {}", groups[0].len()),
                    )
                };
                e.exchange(
                    ids[0],
                    &Exchange::new(ExchangeKind::Permute, pairs.ok_or_else(outside)?),
                )
            },
        )
    }
}

/// Fills in the sharding of each leaf of `value` that has just been given one.
pub(crate) fn stated_results(
    entry: &Computation,
    value: InstrId,
    mut leaves: &mut [Option<Sharding>],
) {
    match (entry.parts(value), &mut *leaves) {
        ((Op::Tuple, elements), _) => {
            for &element in elements {
                let own = leaves.split_off_mut(..entry[element].shape.leaves().len());
                stated_results(entry, element, own.unwrap_or_default());
            }
        }
        ((op, _), [only]) => {
            *only = op
                .as_annotation()
                .and_then(|mut annotation| annotation.shardings.pop())
                .filter(|own| own.manual.is_empty())
        }
        _ => {}
    }
}
