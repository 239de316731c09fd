//! The IR as text, for people.

use std::fmt::{self, Formatter};

use super::{Access, Function, Lane, Op, ROOT, RegionId, Type, ValueId};

impl fmt::Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.print_region(f, ROOT, 0)
    }
}

impl Function {
    fn print_region(&self, f: &mut Formatter<'_>, region: RegionId, indent: usize) -> fmt::Result {
        for &id in &self.regions[region].body {
            let inst = &self.insts[id];
            match inst.op {
                Op::Const(_) => continue,
                Op::Loop(region) => self.print_loop(f, region, indent)?,
                Op::If(region) => {
                    writeln!(f, "{:indent$}if {} {{", "", self.operand(inst.args[0]))?;
                    self.print_region(f, region, indent + 2)?;
                    writeln!(f, "{:indent$}}}", "")?;
                }
                _ if inst.ty == Type::Unit => writeln!(f, "{:indent$}{}", "", self.describe(id))?,
                _ => writeln!(f, "{:indent$}{id}: {} = {}", "", inst.ty, self.describe(id))?,
            }
        }
        Ok(())
    }

    fn print_loop(&self, f: &mut Formatter<'_>, id: RegionId, indent: usize) -> fmt::Result {
        let region = &self.regions[id];
        let bindings = |name: fn(&super::Carried) -> (ValueId, ValueId)| {
            let pairs = region.carried.iter().map(name);
            let each = pairs.map(|(to, from)| format!("{to} = {}", self.operand(from)));
            each.collect::<Vec<_>>().join(", ")
        };
        writeln!(f, "{:indent$}loop ({}) {{", "", bindings(|c| (c.current, c.first)))?;
        self.print_region(f, id, indent + 2)?;
        let again = region.again.map(|again| self.operand(again)).unwrap_or_default();
        writeln!(f, "{:indent$}}} while {again} ({})", "", bindings(|c| (c.last, c.next)))
    }

    /// An instruction's right-hand side.
    pub(super) fn describe(&self, id: ValueId) -> String {
        let inst = &self.insts[id];
        let args: Vec<_> = inst.args.iter().map(|&arg| self.operand(arg)).collect();
        let name = match inst.op {
            Op::Load(access) => return format!("load {}", address(access, &args)),
            Op::Prefetch(access) => return format!("prefetch {}", address(access, &args)),
            Op::Store(access) => {
                return format!("store {}, {}", address(access, &args[1..]), args[0]);
            }
            Op::Call { callee, .. } => format!("call {}", self.callees[callee as usize].name()),
            Op::Logic(table) => format!("logic({table:#04x})"),
            Op::Unary(op) => format!("{op:?}"),
            Op::Binary(op) => format!("{op:?}"),
            Op::Compare(op) => format!("{op:?}"),
            Op::Convert(op) => format!("{op:?}"),
            op => format!("{op:?}"),
        };
        format!("{} {}", name.to_lowercase(), args.join(", ")).trim_end().to_owned()
    }

    fn operand(&self, id: ValueId) -> String {
        match (self.constant(id), self.insts[id].ty.lane()) {
            (None, _) => id.to_string(),
            (Some(bits), Lane::F32) => format!("{:?}", f32::from_bits(bits as u32)),
            (Some(bits), Lane::F64) => format!("{:?}", f64::from_bits(bits)),
            (Some(bits), Lane::I32 | Lane::Mask32) => (bits as i32).to_string(),
            (Some(bits), Lane::I64 | Lane::Mask64) => (bits as i64).to_string(),
        }
    }
}

fn address(access: Access, args: &[String]) -> String {
    let mut text = format!("[{}", args[0]);
    if let Some(index) = args.get(1) {
        text += &format!(" + {index}*{}", access.scale);
    }
    if access.offset != 0 {
        text += &format!(" + {}", access.offset);
    }
    text += "]";
    if access.memory.bytes() < 4 {
        text += &format!(" as {:?}", access.memory).to_lowercase();
    }
    if access.stride != access.memory.bytes() {
        text += &format!(" every {}", access.stride);
    }
    text
}
