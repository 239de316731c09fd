//! The way into and out of one of Shardy's manual regions.

use super::{Census, SdyAxis, SdySharding, SdyText};
use crate::{Axis, Emitter, InferError, InstrId, Op, Sharding};

/// The sharding and the manual axes of each value that crosses.
pub struct Boundary {
    enters: bool,
    values: Vec<(Sharding, Vec<Axis>)>,
}

impl Boundary {
    /// The way in, or else the way out.
    pub fn new(
        census: &mut Census,
        enters: bool,
        shardings: &[SdySharding],
        manual: &[SdyAxis],
    ) -> Result<Self, String> {
        census.has_manual_regions = true;
        let meshes = &census.meshes;
        let values = shardings
            .iter()
            .map(|each| Ok((each.resolve(meshes)?, each.mesh(meshes)?.axes(manual)?)));
        Ok(Self { enters, values: values.collect::<Result<_, String>>()? })
    }

    /// The boundary that a custom call stands for in HLO, where `attribute` gives its `frontend_attributes`.
    pub fn of_call(
        census: &mut Census,
        target: &str,
        attribute: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, String> {
        let (enters, key) = match target {
            "xla.sdy.GlobalToLocalShape" => (true, "xla.sdy.in_shardings"),
            "xla.sdy.LocalToGlobalShape" => (false, "xla.sdy.out_shardings"),
            _ => return Ok(None),
        };
        let Some((shardings, manual)) = attribute(key).zip(attribute("xla.sdy.manual_axes")) else {
            return Ok(None);
        };
        Self::new(census, enters, &SdyText(&shardings).shardings()?, &SdyText(&manual).axes()?)
            .map(Some)
    }

    /// The values on the other side.
    pub fn cross(
        &self,
        e: &mut Emitter<'_>,
        values: &[InstrId],
    ) -> Result<Vec<InstrId>, InferError> {
        if values.len() != self.values.len() {
            return Err(InferError::new(
                "sharding",
                "a manual region needs one for each value that enters or leaves",
            ));
        }
        let cross = |(&x, (sharding, manual)): (&InstrId, &(Sharding, Vec<Axis>))| match self.enters
        {
            _ if e.module.devices().partitions == 1 => Ok(x),
            true => e.to_local(x, sharding, manual),
            false => e.to_global(x, sharding, manual),
        };
        values.iter().zip(&self.values).map(cross).collect()
    }

    /// The result of the custom call.
    pub fn emit(&self, e: &mut Emitter<'_>, operands: &[InstrId]) -> Result<InstrId, InferError> {
        match self.cross(e, operands)?[..] {
            [only] => Ok(only),
            ref results => e.add(Op::Tuple, results),
        }
    }
}
