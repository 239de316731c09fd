//! The attributes that speak of meshes: Shardy's, and VHLO's for the groups of a collective.

use std::sync::Arc;

use xla_hlo::interchange::{SdyAxis, SdyMesh, SdySharding};
use xla_hlo::{BinaryOp, Mesh};

use super::entries::Entries;
use super::reader::Reader;
use crate::attribute::{Attribute, Dictionary};
use crate::ir::{Result, location_text};
use crate::shardy::Shardy;

/// More than any array has dimensions, or any mesh axes.
const MAX_ITEMS: usize = 256;

impl<'a> Entries<'a> {
    /// An attribute whose parts are not what they should be is `Other`.
    pub(super) fn shardy_attribute(
        &mut self,
        reader: &mut Reader<'a>,
        depth: usize,
    ) -> Result<Attribute> {
        let number = |reader: &mut Reader<'a>| reader.signed().map(Attribute::integer);
        let value = match reader.index()? {
            0 => {
                let axis = |name: &Attribute| {
                    Some(SdyAxis { name: location_text(name.as_str()?).into(), part: None })
                };
                self.few(reader, depth)?.iter().map(axis).collect::<Option<_>>().map(Shardy::Axes)
            }
            1 => return Ok(Attribute::list([self.next_string(reader)?, number(reader)?])),
            2 => mesh(&self.few(reader, depth)?, reader.list(Reader::signed)?),
            3 => return Ok(Attribute::list([number(reader)?, number(reader)?])),
            4 => {
                let (name, part) = (self.next_string(reader)?, self.next_optional(reader, depth)?);
                let part = part.as_sizes().and_then(|sizes| sizes[..].try_into().ok());
                name.as_str().map(|name| {
                    Shardy::Axes([SdyAxis { name: location_text(name).into(), part }].into())
                })
            }
            5 => {
                let (axes, is_closed) = (self.axes(reader, depth)?, reader.byte()? != 0);
                axes.map(|axes| Shardy::Dimension(axes.into(), !is_closed))
            }
            code @ (6 | 15 | 17) => self.sharding(code, reader, depth)?,
            7 | 16 => {
                return Ok(Attribute::list(
                    reader.list(|reader| self.next_attribute(reader, depth))?,
                ));
            }
            _ => None,
        };
        Ok(value.map_or(Attribute::Other, Attribute::Shardy))
    }

    fn few(&mut self, reader: &mut Reader<'a>, depth: usize) -> Result<Vec<Attribute>> {
        if { *reader }.index()? > MAX_ITEMS {
            return Err(reader.fail(format!("a mesh or sharding has over {MAX_ITEMS} parts")));
        }
        reader.list(|reader| self.next_attribute(reader, depth))
    }

    fn next_optional(&mut self, reader: &mut Reader<'a>, depth: usize) -> Result<Attribute> {
        match reader.flagged()? {
            (index, true) => self.attribute(reader, index, depth),
            (_, false) => Ok(Attribute::Absent),
        }
    }

    fn axes(&mut self, reader: &mut Reader<'a>, depth: usize) -> Result<Option<Vec<SdyAxis>>> {
        Ok(self
            .few(reader, depth)?
            .iter()
            .map(|axis| Shardy::axes(axis).ok()?.first().cloned())
            .collect())
    }

    fn sharding(
        &mut self,
        code: usize,
        reader: &mut Reader<'a>,
        depth: usize,
    ) -> Result<Option<Shardy>> {
        let (mesh, dimensions) = (self.next_attribute(reader, depth)?, self.few(reader, depth)?);
        let replicated = self.axes(reader, depth)?;
        let unreduced = if code == 6 { Some(Vec::new()) } else { self.axes(reader, depth)? };
        let reduction = if code == 17 { reader.signed()? } else { 0 };
        let dimension = |dimension: &Attribute| match dimension {
            Attribute::Shardy(Shardy::Dimension(axes, is_open)) => {
                Some((Arc::clone(axes), *is_open))
            }
            _ => None,
        };
        let sharding = || {
            Some(SdySharding {
                mesh: match mesh.as_str() {
                    Some(name) => Ok(location_text(name).into()),
                    None => Err(Shardy::mesh(&mesh).ok()?),
                },
                dimensions: dimensions.iter().map(dimension).collect::<Option<_>>()?,
                replicated: replicated?,
                unreduced: unreduced?,
                unreduced_by: *[None, Some(BinaryOp::Maximum), Some(BinaryOp::Minimum)]
                    .get(usize::try_from(reduction).ok()?)?,
            })
        };
        Ok(sharding().map(|sharding| Shardy::Sharding(Arc::new(sharding))))
    }

    /// VHLO's attributes 21 to 25, with the fields that text gives them.
    pub(super) fn mesh_attribute(
        &mut self,
        code: usize,
        reader: &mut Reader<'a>,
        depth: usize,
    ) -> Result<Attribute> {
        let mut fields = Dictionary::default();
        let keys: [&str; 2] = match code {
            21 => ["pre_size", "size"],
            22 => ["name", "sub_axis_info"],
            23 => ["mesh", "axes"],
            24 => ["name", "size"],
            _ => ["axes", "device_ids"],
        };
        for key in keys {
            let value = match key {
                "pre_size" | "size" => Attribute::integer(reader.signed()?),
                "device_ids" => self.next_optional(reader, depth)?,
                "sub_axis_info" if reader.varint()? == 0 => Attribute::Absent,
                _ => self.next_attribute(reader, depth)?,
            };
            fields.insert(key, value);
        }
        Ok(Attribute::Dictionary(Arc::new(fields)))
    }
}

fn mesh(axes: &[Attribute], device_ids: Vec<i64>) -> Option<Shardy> {
    fn axis(axis: &Attribute) -> Option<(&str, usize)> {
        let [name, size] = axis.as_list()? else { return None };
        Some((name.as_str().filter(|name| name.len() <= 4096)?, size.as_size()?))
    }
    let mesh = Mesh::new(axes.iter().map(axis).collect::<Option<Vec<_>>>()?).ok()?;
    let device_ids = device_ids.into_iter().map(|id| id.try_into().ok()).collect::<Option<_>>()?;
    Some(Shardy::Mesh(SdyMesh { mesh, device_ids }))
}
