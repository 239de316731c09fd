//! Names for the axes of a grid of partitions.

use super::{Axis, MAX_DEVICES, Sharding};

/// Partitions laid out row-major along named axes.
///
/// ```
/// use xla_hlo::{ArrayShape, ElementType, Mesh};
///
/// let mesh = Mesh::new([("data", 2), ("model", 3)])?;
/// let weights = ArrayShape::new(ElementType::F32, &[8, 12])?;
/// assert_eq!(mesh.sharding(&["", "model"])?.shard_dims(&weights).unwrap()[..], [8, 4]);
/// assert_eq!(mesh.groups("data")?, [[0, 3], [1, 4], [2, 5]]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mesh {
    axes: Vec<(String, Axis)>,
}

/// Why a mesh cannot be made, or has no such axes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct MeshError(String);

impl Mesh {
    /// A mesh with axes of these names and sizes, the major one first.
    pub fn new<'a>(axes: impl IntoIterator<Item = (&'a str, usize)>) -> Result<Self, MeshError> {
        /// Keeps the search for a name short. All but a few would have the size 1.
        const MAX_AXES: usize = 64;
        let (mut mesh, mut count) = (Self::default(), 1usize);
        for (name, size) in axes {
            count = count.saturating_mul(size);
            if !(1..=MAX_DEVICES).contains(&count) || mesh.axes.len() == MAX_AXES {
                return Err(MeshError(format!(
                    "a mesh has 1 to {MAX_DEVICES} devices, and at most {MAX_AXES} axes"
                )));
            }
            if mesh.axis(name).is_ok() {
                return Err(MeshError(format!("a mesh has two axes named `{name:.60}`")));
            }
            mesh.axes
                .iter_mut()
                .for_each(|(_, axis)| *axis = Axis::new(axis.stride() * size, axis.size()));
            mesh.axes.push((name.to_owned(), Axis::new(1, size)));
        }
        Ok(mesh)
    }

    /// The number of partitions.
    pub fn device_count(&self) -> usize {
        self.axes.iter().map(|(_, axis)| axis.size()).product()
    }

    /// Every axis, the major one first.
    pub fn all_axes(&self) -> Vec<Axis> {
        self.axes.iter().map(|&(_, axis)| axis).collect()
    }

    /// The axis of this name.
    pub fn axis(&self, name: &str) -> Result<Axis, MeshError> {
        let found = self.axes.iter().find(|(own, _)| own == name).map(|&(_, axis)| axis);
        found.ok_or_else(|| {
            let names: Vec<_> = self.axes.iter().map(|(name, _)| name.as_str()).collect();
            MeshError(format!(
                "the mesh has no axis `{name:.60}`; it has [{:.200}]",
                names.join(", ")
            ))
        })
    }

    /// The axes whose names are in `names`, with commas between them.
    pub fn axes(&self, names: &str) -> Result<Vec<Axis>, MeshError> {
        let axes = names
            .split(',')
            .map(str::trim)
            .filter(|name| !name.is_empty())
            .map(|name| self.axis(name));
        let sharding =
            Sharding { dimensions: vec![axes.collect::<Result<_, _>>()?], ..Sharding::default() };
        sharding.check(1, self.device_count()).map_err(MeshError)?;
        Ok(sharding.dimensions.concat())
    }

    /// Splits each dimension along the [axes](Self::axes) that are named for it. With `""`, or past the end, it is whole.
    pub fn sharding(&self, dimensions: &[&str]) -> Result<Sharding, MeshError> {
        let axes = dimensions.iter().map(|names| self.axes(names)).collect::<Result<_, _>>()?;
        let sharding = Sharding { dimensions: axes, ..Sharding::default() };
        sharding.check(dimensions.len(), self.device_count()).map_err(MeshError)?;
        Ok(sharding)
    }

    /// The sets of partitions that differ only along these [axes](Self::axes).
    pub fn groups(&self, names: &str) -> Result<Vec<Vec<usize>>, MeshError> {
        Ok(Axis::groups(&self.axes(names)?, self.device_count()))
    }
}
