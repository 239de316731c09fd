//! Collectives, and shardings in both of their forms: Shardy's attributes, and HLO's syntax in a string.

use xla_hlo::interchange::{
    Boundary, Census, Grouping, ReadCollective, SdyAxis, SdyMesh, mesh_groups, parse_tilings,
};
use xla_hlo::{Collective, CustomCall, InstrId, Module, Shape, Sharding};

use super::{Site, Translator};
use crate::attribute::{Attribute, Dictionary};
use crate::ir::{Operation, Result};
use crate::shardy::Shardy;

type Shardings = Vec<Option<Sharding>>;

impl Translator<'_> {
    /// Takes an `sdy.mesh`. One that cannot be read is an error only where it is needed.
    pub(super) fn define_mesh(&mut self, op: &Operation) -> Result<()> {
        let name = op.find("sym_name").and_then(Attribute::as_str);
        let Some((name, Ok(mesh))) = name.zip(op.find("mesh").map(Shardy::mesh)) else {
            return Ok(());
        };
        self.census
            .suggest(&mut self.module, 1, mesh.mesh.device_count())
            .map_err(|reason| op.fail(reason))?;
        self.census.meshes.insert(name.into(), mesh);
        Ok(())
    }

    /// The shardings of each argument or result of `main`, by the list under `key`.
    pub(super) fn interface_shardings(
        &mut self,
        main: &Operation,
        key: &str,
    ) -> Result<Vec<Shardings>> {
        let marks = main.find(key).and_then(Attribute::as_list).unwrap_or_default();
        let of_one = |marks: &Attribute| {
            let find = |key: &str| marks.as_dictionary()?.find(key);
            shardings(&mut self.census, &mut self.module, find).map_err(|reason| main.fail(reason))
        };
        marks.iter().map(of_one).collect()
    }
}

/// What the attributes that `find` gives say, for each value.
fn shardings<'a>(
    census: &mut Census,
    module: &mut Module,
    find: impl Fn(&str) -> Option<&'a Attribute>,
) -> std::result::Result<Shardings, String> {
    match (find("sdy.sharding"), find("mhlo.sharding").and_then(Attribute::as_str)) {
        (Some(attribute), _) if census.partitions() > 1 => {
            census.resolve(&Shardy::shardings(attribute)?)
        }
        (_, Some(text)) if !text.is_empty() => census.shardings(module, parse_tilings(text)),
        _ => Ok(Vec::new()),
    }
}

impl Site<'_, '_> {
    fn own_shardings(&mut self) -> Result<Shardings> {
        let (op, Translator { census, module, .. }) = (self.op, &mut *self.translator);
        shardings(census, module, |key| op.find(key)).map_err(|reason| self.fail(reason))
    }

    fn annotate(&mut self, x: InstrId, shardings: &[Option<Sharding>]) -> Result<InstrId> {
        self.emit_with_census(|e, census| census.annotate(e, x, shardings))
    }

    /// Gives the results the shardings that the operation has as attributes.
    pub(super) fn annotate_results(&mut self, results: &mut [InstrId]) -> Result<()> {
        // A custom call has done so itself.
        let shardings =
            if self.op.name == "custom_call" { Vec::new() } else { self.own_shardings()? };
        let share = shardings.len().div_ceil(results.len().max(1)).max(1);
        for (result, own) in results.iter_mut().zip(shardings.chunks(share).cycle()) {
            *result = self.annotate(*result, own)?;
        }
        Ok(())
    }

    /// The whole result of a custom call, with its shardings.
    pub(super) fn annotate_call(&mut self, result: InstrId) -> Result<InstrId> {
        let shardings = self.own_shardings()?;
        self.annotate(result, &shardings)
    }

    /// One of XLA's annotations, as a custom call.
    pub(super) fn annotation(&mut self, target: &str) -> Result<Vec<InstrId>> {
        let (shardings, shape) =
            (self.own_shardings()?, self.result_shapes()?.pop().unwrap_or(Shape::Token));
        let backend_config =
            self.op.get_or("backend_config", Vec::new(), Attribute::as_backend_config)?;
        let call =
            CustomCall { target: target.into(), shape, backend_config, has_side_effect: false };
        match self.translator.census.annotation(&call, &shardings) {
            Some(annotation) => Ok(vec![self.apply(annotation)?]),
            None => Ok(self.operands.clone()),
        }
    }

    /// `sdy.sharding_constraint` or `sdy.reshard`.
    pub(super) fn constraint(&mut self) -> Result<Vec<InstrId>> {
        if self.translator.census.partitions() == 1 {
            return Ok(self.operands.clone());
        }
        let stated = Shardy::shardings(self.op.get("sharding", Some)?);
        let shardings = stated.and_then(|stated| self.translator.census.resolve(&stated));
        let shardings = shardings.map_err(|reason| self.fail(reason))?;
        Ok(vec![self.annotate(self.operand(0)?, &shardings)?])
    }

    /// It is only a hint, so one that cannot be kept is dropped.
    pub(super) fn sharding_group(&mut self) -> Result<()> {
        let (mut alike, x) = (Sharding::default(), self.operand(0)?);
        alike.group = self.op.find("group_id").and_then(|id| id.as_size()?.try_into().ok());
        if let (Some(_), Ok(array), 2..) =
            (alike.group, self.array(x), self.translator.census.partitions())
        {
            alike.open = (0..array.rank()).collect();
            self.annotate(x, &[Some(alike)])?;
        }
        Ok(())
    }

    pub(super) fn manual_computation(&mut self) -> Result<Vec<InstrId>> {
        let arguments = self.cross(true, "in_shardings", self.operands.clone())?;
        let results = self.inline(self.region(0)?, &arguments)?;
        self.cross(false, "out_shardings", results)
    }

    #[inline(never)]
    fn cross(&mut self, enters: bool, key: &str, values: Vec<InstrId>) -> Result<Vec<InstrId>> {
        if self.translator.census.partitions() == 1 {
            return Ok(values);
        }
        let (shardings, manual) = (self.op.get(key, Some)?, self.op.get("manual_axes", Some)?);
        let census = &mut self.translator.census;
        let boundary = (|| {
            Boundary::new(census, enters, &Shardy::shardings(shardings)?, &Shardy::axes(manual)?)
        })();
        let boundary = boundary.map_err(|reason| self.fail(reason))?;
        self.emit(|e| boundary.cross(e, &values))
    }

    /// `join` is the dimension along which an `all_to_all` joins.
    pub(super) fn collective(
        &mut self,
        collective: Collective,
        join: Option<usize>,
    ) -> Result<Vec<InstrId>> {
        let op = self.op;
        let groups = match op.find("replica_groups").or(op.find("source_target_pairs")) {
            Some(Attribute::Dictionary(by_mesh)) => self.groups_of_mesh(by_mesh),
            Some(listed) => listed_groups(listed)
                .ok_or_else(|| "its groups are not a matrix of device numbers".into()),
            None => Ok(Vec::new()),
        };
        let handle =
            op.find("channel_handle").and_then(|channel| channel.as_dictionary()?.find("handle"));
        let grouping = Grouping {
            groups: groups.map_err(|reason| self.fail(reason))?,
            channel: handle.or(op.find("channel_id")).and_then(Attribute::as_size).unwrap_or(0),
            // In text it has no value.
            uses_global_ids: op
                .find("use_global_device_ids")
                .is_some_and(|flag| flag.as_bool() != Some(false)),
        };
        let read = ReadCollective { collective, grouping, join, is_start: false };
        let (operands, declared) = (self.operands.clone(), self.result_shapes()?);
        let result =
            self.emit_with_census(|e, census| read.emit(e, census, &operands, declared.first()))?;
        self.results(result)
    }

    fn groups_of_mesh(&self, fields: &Dictionary) -> std::result::Result<Vec<Vec<usize>>, String> {
        let read = || {
            let mesh = match fields.find("mesh")? {
                Attribute::Dictionary(mesh) => inline_mesh(mesh)?,
                name => self.translator.census.meshes.get(name.as_str()?)?.clone(),
            };
            let axis = |axis: &Attribute| {
                let fields = axis.as_dictionary()?;
                let part = fields.find("sub_axis_info").and_then(Attribute::as_dictionary);
                let part = part.and_then(|part| {
                    Some([part.find("pre_size")?.as_size()?, part.find("size")?.as_size()?])
                });
                Some(SdyAxis { name: fields.find("name")?.as_str()?.into(), part })
            };
            Some((
                mesh,
                fields.find("axes")?.as_list()?.iter().map(axis).collect::<Option<Vec<_>>>()?,
            ))
        };
        let (mesh, axes) = read().ok_or("the mesh or the axes of its groups cannot be read")?;
        mesh_groups(mesh.axes(&axes)?, mesh.mesh.device_count(), &mesh.device_ids)
    }
}

fn inline_mesh(fields: &Dictionary) -> Option<SdyMesh> {
    fn axis(axis: &Attribute) -> Option<(&str, usize)> {
        let fields = axis.as_dictionary()?;
        Some((fields.find("name")?.as_str()?, fields.find("size")?.as_size()?))
    }
    let axes = fields.find("axes")?.as_list()?.iter().map(axis).collect::<Option<Vec<_>>>()?;
    let device_ids =
        fields.find("device_ids").map_or(Some(Vec::new()), listed_groups)?.concat().into();
    Some(SdyMesh { mesh: xla_hlo::Mesh::new(axes).ok()?, device_ids })
}

/// The rows of a matrix, without the -1 that pads the shorter ones.
fn listed_groups(attribute: &Attribute) -> Option<Vec<Vec<usize>>> {
    /// Room for unequal groups of the most devices, without letting a splat ask for any amount of memory.
    const MAX_ENTRIES: usize = 1 << 20;
    let tensor =
        attribute.as_tensor().filter(|tensor| tensor.shape.element_count() <= MAX_ENTRIES)?;
    let ids = tensor
        .elements
        .scalars()
        .cycle()
        .take(tensor.shape.element_count())
        .map(|id| id.as_integer());
    let ids: Vec<_> = ids.collect::<Option<_>>()?;
    let rows = ids.chunks(tensor.shape.dims().last().map_or(1, |&size| size.max(1)));
    rows.map(|row| row.iter().filter(|&&id| id != -1).map(|&id| id.try_into().ok()).collect())
        .collect()
}
