//! Gives a program random shardings, which must not change its result.

use xla_hlo::{
    ArrayShape, Axis, Computation, Devices, Emitter, Instr, InstrId, Module, Shape, Sharding,
};

use super::case::Features;
use super::random::Random;

pub(super) const MOST_DEVICES: usize = 6;

const MESHES: [&[usize]; 10] =
    [&[2], &[2], &[3], &[4], &[2, 2], &[2, 2], &[5], &[6], &[2, 3], &[3, 2]];

struct Sharder<'a> {
    features: &'a mut Features,
    salt: u64,
    mesh: &'static [usize],
}

pub(super) fn with_shardings(old: &Module, mut random: Random, features: &mut Features) -> Module {
    let mut sharder = Sharder { features, salt: random.next(), mesh: random.pick(&MESHES) };
    let (rate, mut module) = (random.pick(&[0, 10, 30, 100]), old.without_computations());
    let mut devices = Devices::global(sharder.mesh.iter().product());
    let signature = old.signature();
    let mut interface = |shapes: &[Shape], side: u64, rate: usize| {
        let leaves = shapes.iter().flat_map(Shape::leaves).zip(0..);
        leaves
            .map(|((_, leaf), place)| {
                sharder.choose(leaf.as_array()?, [side, place], rate).map(|(sharding, _)| sharding)
            })
            .collect()
    };
    devices.parameters = interface(&signature.parameters, u64::MAX, 90);
    devices.results = interface(std::slice::from_ref(&signature.result), u64::MAX - 1, 40);
    module.set_devices(devices);
    for (id, computation) in old.iter() {
        let (mut new, mut values) =
            (Computation::new(computation.name.clone()), Vec::<InstrId>::new());
        let e = &mut Emitter::new(&mut module, &mut new);
        for (place, instr) in computation.iter() {
            let operands = instr.operands.iter().map(|operand| values[operand.index()]).collect();
            let value = e.computation.push(Instr { operands, ..instr.clone() });
            let array = instr.shape.as_array().filter(|array| !array.is_scalar());
            let chosen = array.and_then(|array| {
                sharder.choose(array, [id.index(), place.index()].map(|i| i as u64), rate)
            });
            let annotated = chosen.map(|(sharding, manual)| match &manual[..] {
                [] => e.constrain(value, sharding),
                _ => e
                    .to_local(value, &sharding, &manual)
                    .and_then(|local| e.to_global(local, &sharding, &manual)),
            });
            values.push(
                annotated
                    .map_or(value, |annotated| annotated.expect("the sharding suits the array")),
            );
        }
        new.set_root(values[computation.root().index()]);
        module.push(new);
    }
    module
}

impl Sharder<'_> {
    /// Perhaps a sharding for the array at `place`, with the axes of a manual region that it could enter.
    fn choose(
        &mut self,
        array: &ArrayShape,
        place: [u64; 2],
        rate: usize,
    ) -> Option<(Sharding, Vec<Axis>)> {
        let mut random = Random::new(place.into_iter().fold(self.salt, Random::mix));
        (random.percent(rate) && self.features.allows(random.next())).then_some(())?;
        let count: usize = self.mesh.iter().product();
        let (is_usual, mut sharding) = (random.percent(90), Sharding::default());
        let alike: Vec<_> =
            MESHES.into_iter().filter(|mesh| mesh.iter().product::<usize>() == count).collect();
        let mesh = if is_usual { self.mesh } else { random.pick(&alike) };
        let all: Vec<_> =
            (0..mesh.len()).map(|i| Axis::new(mesh[i + 1..].iter().product(), mesh[i])).collect();
        let mut axes = all.clone();
        axes.rotate_left(random.below(all.len()));
        sharding.dimensions = vec![Vec::new(); array.rank()];
        for axis in axes {
            let divides = |&d: &usize| {
                array.dims()[d].is_multiple_of(Axis::size_of_all(sharding.axes(d)) * axis.size())
            };
            let is_careless = random.percent(5);
            let places: Vec<_> = (0..array.rank()).filter(|d| is_careless || divides(d)).collect();
            if !places.is_empty() && random.percent(85) {
                sharding.dimensions[random.pick(&places)].push(axis);
            } else if array.element_type().is_integer() && random.percent(30) {
                sharding.unreduced.push(axis);
            }
        }
        if !is_usual && random.percent(50) {
            let mut order: Vec<_> = (0..count).collect();
            (1..count).for_each(|i| order.swap(i, random.below(i + 1)));
            sharding.order = (!order.is_sorted()).then(|| order.into());
        }
        sharding.open = (0..array.rank()).filter(|_| random.percent(15)).collect();
        let is_manual = is_usual
            && array.element_count() > 0
            && sharding.shard_dims(array).is_some()
            && random.percent(10);
        Some((sharding, if is_manual { all } else { Vec::new() }))
    }
}
