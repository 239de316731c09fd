//! Groups, shardings and the collectives that have them.

use super::Parser;
use super::attributes::Attributes;
use super::cursor::{Cursor, Result};
use super::ops::Head;
use crate::interchange::Scan;
use crate::interchange::{
    Boundary, Grouping, ReadCollective, SdyMesh, SdyText, Subgroup, Tiling, iota_list, mesh_groups,
};
use crate::{Collective, Sharding};

/// Reads the value of `sharding=`: one tiling, or one for each leaf of a tuple.
pub fn parse_tilings(text: &str) -> std::result::Result<Vec<Tiling>, String> {
    Cursor::new(text).tilings().map_err(|failure| failure.message)
}

impl<'a> Parser<'a> {
    pub(super) fn collective(
        &mut self,
        head: &Head<'a, '_>,
        attributes: &Attributes<'a>,
    ) -> Result<Option<ReadCollective>> {
        let mut groups = None;
        let mut reducer = || self.callee(&mut attributes.get("to_apply")?);
        let collective = match head.opcode {
            "all-reduce" => Collective::AllReduce { reducer: reducer()? },
            "all-gather" => Collective::AllGather { dimension: attributes.dimension()? },
            "reduce-scatter" => Collective::ReduceScatter {
                dimension: attributes.dimension()?,
                reducer: reducer()?,
            },
            "all-to-all" => Collective::AllToAll {
                dimension: attributes.sizes_or_none("dimensions")?.first().copied(),
            },
            "collective-permute" => {
                let pairs = groups.insert(attributes.get("source_target_pairs")?.groups()?);
                Collective::Permute { to_self: !pairs.is_empty() }
            }
            "collective-broadcast" if attributes.flag("has_dynamic_root")? => {
                return Err(attributes
                    .get("has_dynamic_root")?
                    .fail("`has_dynamic_root` is not supported"));
            }
            "collective-broadcast" => Collective::Broadcast,
            _ => return Ok(None),
        };
        let grouping = Grouping {
            groups: groups.unwrap_or(attributes.or(
                "replica_groups",
                Vec::new(),
                Cursor::groups,
            )?),
            channel: attributes.or("channel_id", 0, |cursor| cursor.size().map(|id| id.max(1)))?,
            uses_global_ids: attributes.flag("use_global_device_ids")?,
        };
        Ok(Some(ReadCollective { collective, grouping, join: None, is_start: head.is_start }))
    }

    pub(super) fn shardings(
        &mut self,
        attributes: &Attributes<'a>,
    ) -> Result<Vec<Option<Sharding>>> {
        let Some(start) = attributes.find("sharding") else { return Ok(Vec::new()) };
        let tilings = { start }.tilings().map_err(|failure| failure.message);
        self.census.shardings(&mut self.module, tilings).map_err(|reason| start.fail(reason))
    }

    /// Reads the meshes among the attributes of the `HloModule` line.
    pub(super) fn read_meshes(&mut self, attributes: &Attributes<'a>) -> Result<()> {
        let Some(start) = attributes.find("frontend_attributes") else { return Ok(()) };
        let Some((_, text)) = { start }.value()?.split_once("xla.sdy.meshes=") else {
            return Ok(());
        };
        self.census.read_meshes(&mut self.module, text).map_err(|reason| start.fail(reason))
    }

    pub(super) fn boundary(
        &mut self,
        target: &str,
        attributes: &Attributes<'a>,
    ) -> Result<Option<Boundary>> {
        let Some(start) = attributes.find("frontend_attributes") else { return Ok(None) };
        let string = |key: &str| {
            let (_, rest) = { start }.value().ok()?.split_once(&format!("{key}="))?;
            Cursor::new(rest).string().ok()
        };
        Boundary::of_call(&mut self.census, target, string).map_err(|reason| start.fail(reason))
    }
}

impl Cursor<'_> {
    fn numbers(&mut self, open: &str, close: &str) -> Result<Vec<usize>> {
        let mut numbers = Vec::new();
        self.expect(open)?;
        self.items(close, |cursor| cursor.size().map(|number| numbers.push(number)))
            .map(|()| numbers)
    }

    /// `[2,4]T(1,0)`.
    fn iota(&mut self) -> Result<Vec<usize>> {
        let (start, dims) = (*self, self.numbers("[", "]")?);
        let permutation =
            if self.rest().starts_with("T(") { self.numbers("T(", ")")? } else { Vec::new() };
        iota_list(&dims, &permutation).map_err(|reason| start.fail(reason))
    }

    /// `{{0,1},{2,3}}`, `[2,2]<=[4]` or `mesh['x'=2,'y'=2] {'y'}`.
    pub(super) fn groups(&mut self) -> Result<Vec<Vec<usize>>> {
        let start = *self;
        if self.eat("mesh") {
            return self.groups_of_mesh();
        }
        if self.peek() != Some(b'[') {
            return self.braced(|cursor| cursor.numbers("{", "}"));
        }
        let sizes = self.numbers("[", "]")?;
        self.expect("<=")?;
        match (&sizes[..], self.iota()?) {
            (&[count, size], devices) if count.checked_mul(size) == Some(devices.len()) => {
                Ok(devices.chunks(size).map(Vec::from).collect())
            }
            (_, devices) => {
                Err(start
                    .fail(format!("{} devices do not make groups of {sizes:?}", devices.len())))
            }
        }
    }

    fn groups_of_mesh(&mut self) -> Result<Vec<Vec<usize>>> {
        let start = *self;
        let mesh = SdyMesh { mesh: self.sdy(SdyText::mesh_axes)?, ..SdyMesh::default() };
        let mut order = Vec::new();
        if self.eat(",") {
            self.expect("device_ids=(")?;
            order = if self.peek() == Some(b'[') {
                self.iota().and_then(|ids| self.expect(")").map(|()| ids))
            } else {
                self.numbers("", ")")
            }?;
        }
        let axes = mesh.axes(&self.sdy(SdyText::axes)?);
        axes.and_then(|axes| mesh_groups(axes, mesh.mesh.device_count(), &order))
            .map_err(|reason| start.fail(reason))
    }

    fn sdy<'t, T>(
        &mut self,
        read: fn(&mut SdyText<'t>) -> std::result::Result<T, String>,
    ) -> Result<T>
    where
        Self: 't,
    {
        let mut text = SdyText(self.rest());
        let value = read(&mut text).map_err(|reason| self.fail(reason))?;
        self.advance(self.rest().len() - text.0.len());
        Ok(value)
    }

    fn tilings(&mut self) -> Result<Vec<Tiling>> {
        let mut inside = *self;
        inside.expect("{")?;
        if matches!(inside.peek(), Some(b'{' | b'}')) {
            self.braced(Self::tiling)
        } else {
            Ok(vec![self.tiling()?])
        }
    }

    fn tiling(&mut self) -> Result<Tiling> {
        let (mut tiling, mut subgroups) = (Tiling::All(Subgroup::Replicated), Vec::new());
        self.expect("{")?;
        while !self.eat("}") {
            let start = *self;
            match self.name()? {
                "maximal" => {}
                "unknown" => tiling = Tiling::Unknown,
                "device" => tiling = Tiling::Maximal(self.expect("=").and_then(|()| self.size())?),
                "devices" => tiling = self.tiles()?,
                "last_tile_dim_replicate" => subgroups.push(Subgroup::Replicated),
                "last_tile_dims" => {
                    self.expect("=")?;
                    subgroups = self.braced(|cursor| {
                        cursor.choice("a kind of subgroup", Subgroup::from_name)
                    })?;
                }
                // Hints, and where it came from.
                "shard_as" | "shard_like" => drop(self.size()?),
                "metadata" => drop(self.expect("=").and_then(|()| self.value())?),
                word => {
                    tiling = Tiling::All(
                        Subgroup::from_name(word).ok_or_else(|| start.expected("a sharding"))?,
                    )
                }
            }
        }
        if let Tiling::Tiled { subgroups: own, .. } = &mut tiling {
            *own = subgroups;
        }
        Ok(tiling)
    }

    /// `=[2,2]<=[4]` or `=[2,2]0,2,1,3`.
    fn tiles(&mut self) -> Result<Tiling> {
        let counts = self.numbers("=[", "]")?;
        let mut partitions = if self.eat("<=") { self.iota()? } else { vec![self.size()?] };
        while self.eat(",") {
            partitions.push(self.size()?);
        }
        Ok(Tiling::Tiled { counts, subgroups: Vec::new(), partitions })
    }
}
