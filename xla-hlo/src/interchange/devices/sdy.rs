//! The attributes of Shardy's dialect, `sdy`. StableHLO has them as they are, and HLO text as strings.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{Axis, BinaryOp, Mesh, Sharding};

type Result<T> = std::result::Result<T, String>;

/// A mesh, with the partition at each position if they are not in order.
#[derive(Clone, Debug, Default)]
pub struct SdyMesh {
    /// Its axes.
    pub mesh: Mesh,
    /// Empty, or one for each position. A mesh with no axes and one of these is that partition alone.
    pub device_ids: Arc<[usize]>,
}

/// An axis by name, or the part of one that follows a part of some size.
#[derive(Clone, Debug)]
pub struct SdyAxis {
    /// The whole axis.
    pub name: Arc<str>,
    /// The size before the part, and its own.
    pub part: Option<[usize; 2]>,
}

/// A sharding whose axes are still names.
#[derive(Clone, Debug)]
pub struct SdySharding {
    /// The mesh's name, or the mesh itself.
    pub mesh: std::result::Result<Arc<str>, SdyMesh>,
    /// The axes of each dimension, and whether it is open.
    pub dimensions: Vec<(Arc<[SdyAxis]>, bool)>,
    /// See [`Sharding::replicated`].
    pub replicated: Vec<SdyAxis>,
    /// See [`Sharding::unreduced`].
    pub unreduced: Vec<SdyAxis>,
    /// See [`Sharding::unreduced_by`].
    pub unreduced_by: Option<BinaryOp>,
}

impl SdyMesh {
    /// The axes of these names, without those of size 1.
    pub fn axes(&self, named: &[SdyAxis]) -> Result<Vec<Axis>> {
        let mut axes = Vec::new();
        for SdyAxis { name, part } in named {
            let whole = self.mesh.axis(name).map_err(|error| error.to_string())?;
            let [before, size] = part.unwrap_or([1, whole.size()]);
            let axis = whole
                .part(before, size)
                .ok_or_else(|| format!("the axis `{name:.60}` has no part ({before}){size}"))?;
            axes.extend((size > 1).then_some(axis));
        }
        Ok(axes)
    }
}

impl SdySharding {
    /// Its mesh, which may be one of those that the module names.
    pub fn mesh<'a>(&'a self, meshes: &'a FxHashMap<Arc<str>, SdyMesh>) -> Result<&'a SdyMesh> {
        match &self.mesh {
            Ok(name) => {
                meshes.get(name).ok_or_else(|| format!("the mesh @{name:.60} is not defined"))
            }
            Err(mesh) => Ok(mesh),
        }
    }

    /// What it means, given the module's meshes.
    pub fn resolve(&self, meshes: &FxHashMap<Arc<str>, SdyMesh>) -> Result<Sharding> {
        /// Lists may be shared, so a short file could name any number.
        const MAX_AXES: usize = 256;
        let mesh = self.mesh(meshes)?;
        let named: usize = self.dimensions.iter().map(|(axes, _)| 1 + axes.len()).sum();
        if named + self.replicated.len() + self.unreduced.len() > MAX_AXES {
            return Err(format!("a sharding has over {MAX_AXES} axes and dimensions"));
        }
        let ids = &mesh.device_ids;
        Ok(Sharding {
            dimensions: self
                .dimensions
                .iter()
                .map(|(axes, _)| mesh.axes(axes))
                .collect::<Result<_>>()?,
            open: (0..self.dimensions.len())
                .filter(|&dimension| self.dimensions[dimension].1)
                .collect(),
            replicated: mesh.axes(&self.replicated)?,
            manual: Vec::new(),
            group: None,
            unreduced: mesh.axes(&self.unreduced)?,
            unreduced_by: self.unreduced_by,
            order: (!ids.is_sorted()).then(|| Arc::clone(ids)),
            partition: if let [only] = ids[..] { Some(only) } else { None },
        })
    }
}

/// Reads the dialect's text. Names keep their escapes, as they are only compared.
pub struct SdyText<'a>(pub &'a str);

impl<'a> SdyText<'a> {
    fn eat(&mut self, token: &str) -> bool {
        self.0.trim_start().strip_prefix(token).inspect(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        match self.eat(token) {
            true => Ok(()),
            false => Err(format!("expected `{token}` in a Shardy attribute, at `{:.20}`", self.0)),
        }
    }

    fn word(&mut self) -> &'a str {
        let text = self.0.trim_start();
        let end = text
            .find(|c: char| !c.is_ascii_alphanumeric() && !"_.$".contains(c))
            .unwrap_or(text.len());
        self.0 = &text[end..];
        &text[..end]
    }

    fn number(&mut self) -> Result<usize> {
        let word = self.word();
        word.parse()
            .map_err(|_| format!("expected a number in a Shardy attribute, found `{word:.20}`"))
    }

    fn name(&mut self) -> Result<&'a str> {
        let Some(quote) = ["\"", "'"].into_iter().find(|quote| self.eat(quote)) else {
            return Ok(self.word());
        };
        let (name, rest) =
            self.0.split_once(quote).ok_or("a name in a Shardy attribute is not closed")?;
        self.0 = rest;
        Ok(name)
    }

    fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.expect(open)?;
        while !self.eat(close) {
            self.expect(if items.is_empty() { "" } else { "," })?;
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Moves past `#sdy.name`, which the ops' own syntax leaves out.
    fn skip_dialect(&mut self) {
        if self.eat("#") {
            self.word();
        }
    }

    /// `["x"=2, "y"=4]`.
    pub fn mesh_axes(&mut self) -> Result<Mesh> {
        let axis =
            |text: &mut Self| Ok((text.name()?, text.expect("=").and_then(|()| text.number())?));
        Mesh::new(self.list(["[", "]"], axis)?).map_err(|error| error.to_string())
    }

    /// `<["x"=2], device_ids=[1, 0]>`.
    pub fn mesh(&mut self) -> Result<SdyMesh> {
        self.skip_dialect();
        self.expect("<")?;
        let mut mesh = SdyMesh { mesh: self.mesh_axes()?, device_ids: Arc::default() };
        if self.eat(",") {
            ["device_ids", "="].into_iter().try_for_each(|token| self.expect(token))?;
            mesh.device_ids = self.list(["[", "]"], Self::number)?.into();
        }
        self.expect(">").map(|()| mesh)
    }

    /// `{name = #sdy.mesh<...>, ...}`.
    pub fn meshes(&mut self) -> Result<FxHashMap<Arc<str>, SdyMesh>> {
        let named = |text: &mut Self| {
            Ok((text.name()?.into(), text.expect("=").and_then(|()| text.mesh())?))
        };
        Ok(self.list(["{", "}"], named)?.into_iter().collect())
    }

    fn axis(&mut self) -> Result<SdyAxis> {
        let mut axis = SdyAxis { name: self.name()?.into(), part: None };
        if self.eat(":(") {
            axis.part = Some([self.number()?, self.expect(")").and_then(|()| self.number())?]);
        }
        Ok(axis)
    }

    /// `{"x", "y":(1)2}`, which `#sdy<manual_axes` may precede.
    pub fn axes(&mut self) -> Result<Vec<SdyAxis>> {
        self.eat("#sdy<manual_axes");
        self.list(["{", "}"], Self::axis)
    }

    /// `{"x", ?}p1`.
    fn dimension(&mut self) -> Result<(Arc<[SdyAxis]>, bool)> {
        let items =
            self.list(
                ["{", "}"],
                |text| if text.eat("?") { Ok(None) } else { text.axis().map(Some) },
            )?;
        // A priority only guides propagation.
        self.word();
        Ok((items.iter().flatten().cloned().collect(), items.iter().any(Option::is_none)))
    }

    /// `<@mesh, [{"x"}, {?}], unreduced={"y"}>`.
    fn sharding(&mut self) -> Result<SdySharding> {
        self.expect("<")?;
        let mesh = if self.eat("@") {
            Ok(self.name()?.into())
        } else {
            Err(self.expect("mesh").and_then(|()| self.mesh())?)
        };
        self.expect(",")?;
        let dimensions = self.list(["[", "]"], Self::dimension)?;
        let mut sharding = SdySharding {
            mesh,
            dimensions,
            replicated: Vec::new(),
            unreduced: Vec::new(),
            unreduced_by: None,
        };
        while self.eat(",") {
            let key = self.word();
            self.expect("=")?;
            match (key, self.word()) {
                ("replicated", "") => sharding.replicated = self.axes()?,
                ("unreduced", by @ ("" | "sum" | "max" | "min")) => {
                    sharding.unreduced_by = [BinaryOp::Maximum, BinaryOp::Minimum]
                        .into_iter()
                        .find(|op| op.name().get(..3) == Some(by));
                    sharding.unreduced = self.axes()?;
                }
                _ => return Err(format!("`{key:.60}` is not supported in a sharding")),
            }
        }
        self.expect(">").map(|()| sharding)
    }

    /// One sharding, or a list with one for each value.
    pub fn shardings(&mut self) -> Result<Vec<SdySharding>> {
        self.skip_dialect();
        if self.eat("<[") {
            return self.list(["", "]"], Self::sharding);
        }
        if self.0.trim_start().starts_with('[') {
            self.list(["[", "]"], Self::sharding)
        } else {
            Ok(vec![self.sharding()?])
        }
    }
}
