//! `ShapeProto` and `LayoutProto`.

use prost::Message;
use xla_hlo::interchange::Declared;
use xla_hlo::{ArrayShape, ElementType, Layout, Shape};

use crate::error::{Result, fail};
use crate::messages::{Format, LayoutProto, PrimitiveType, ShapeProto};
use crate::wire;

/// A `ShapeProto`, with a layout on every array.
pub fn encode_shape(shape: &Shape) -> Vec<u8> {
    export(shape).encode_to_vec()
}

/// Reads a `ShapeProto`. An array without a layout is row-major.
pub fn decode_shape(message: &[u8]) -> Result<Shape> {
    import(&wire::decode(message, &[])?)
}

/// Reads a `ShapeProto` in which every array but a scalar must state its layout.
pub fn decode_shape_with_layout(message: &[u8]) -> Result<Shape> {
    fn has_layouts(proto: &ShapeProto) -> bool {
        (proto.dimensions.is_empty() || order(proto).is_some())
            && proto.tuple_shapes.iter().all(has_layouts)
    }
    let proto = wire::decode(message, &[])?;
    match import(&proto)? {
        shape if has_layouts(&proto) => Ok(shape),
        shape => fail!("the shape {shape} must have a layout"),
    }
}

/// Reads a `LayoutProto`.
pub fn decode_layout(message: &[u8]) -> Result<Layout> {
    import_layout(&wire::decode(message, &[])?)
}

pub(crate) fn export(shape: &Shape) -> ShapeProto {
    let of_type =
        |ty: PrimitiveType| ShapeProto { element_type: ty.into(), ..ShapeProto::default() };
    match shape {
        Shape::Token => of_type(PrimitiveType::Token),
        Shape::Tuple(elements) => ShapeProto {
            tuple_shapes: elements.iter().map(export).collect(),
            ..of_type(PrimitiveType::Tuple)
        },
        Shape::Array(array) => {
            let name = array.element_type().name().to_ascii_uppercase();
            let minor_to_major = wire::signed(array.layout().minor_to_major());
            ShapeProto {
                dimensions: wire::signed(array.dims()),
                layout: Some(LayoutProto {
                    minor_to_major,
                    format: Format::Dense.into(),
                    ..LayoutProto::default()
                }),
                is_dynamic_dimension: vec![false; array.rank()],
                ..of_type(PrimitiveType::from_str_name(&name).expect("XLA has every element type"))
            }
        }
    }
}

pub(crate) fn export_declared(declared: &Declared) -> ShapeProto {
    let mut proto = export(&declared.shape);
    for (index, dimension) in declared.bounded.iter() {
        let array =
            index.iter().fold(&mut proto, |tuple, &element| &mut tuple.tuple_shapes[element]);
        array.is_dynamic_dimension[*dimension] = true;
    }
    proto
}

/// A shape that has no dynamic dimension.
pub(crate) fn import(proto: &ShapeProto) -> Result<Shape> {
    match import_declared(proto)? {
        declared if declared.bounded.is_empty() => Ok(declared.shape),
        _ => fail!("dynamic shapes are not supported here"),
    }
}

pub(crate) fn import_declared(proto: &ShapeProto) -> Result<Declared> {
    let name = match PrimitiveType::try_from(proto.element_type) {
        Ok(PrimitiveType::Token) => return Ok(Shape::Token.into()),
        Ok(PrimitiveType::Tuple) => {
            let elements = proto.tuple_shapes.iter().map(import_declared);
            return Ok(Declared::tuple(&elements.collect::<Result<Vec<_>>>()?)?);
        }
        Ok(PrimitiveType::Invalid) => fail!("a shape is missing, or has no element type"),
        Ok(ty) => ty.as_str_name(),
        Err(_) => fail!("element type number {} is not known", proto.element_type),
    };
    let Some(&ty) = ElementType::ALL.iter().find(|ty| ty.name().eq_ignore_ascii_case(name)) else {
        fail!("element type {name} is not supported")
    };
    let is_dynamic = |&dimension: &usize| proto.is_dynamic_dimension.get(dimension) == Some(&true);
    let bounded: Vec<_> = (0..proto.dimensions.len()).filter(is_dynamic).collect();
    if bounded.iter().any(|&dimension| proto.dimensions[dimension] < 0) {
        fail!("dynamic shapes are not supported without a bound");
    }
    let mut array = ArrayShape::new(ty, &wire::sizes(&proto.dimensions)?)?;
    if let Some(layout) = order(proto) {
        array = array.with_layout(import_layout(layout)?)?;
    }
    Ok(Declared::array(array, &bounded))
}

/// The layout, unless it is absent or blank.
fn order(proto: &ShapeProto) -> Option<&LayoutProto> {
    proto
        .layout
        .as_ref()
        .filter(|layout| !layout.minor_to_major.is_empty() || layout.format() == Format::Sparse)
}

fn import_layout(proto: &LayoutProto) -> Result<Layout> {
    if proto.format() == Format::Sparse || proto.dim_level_types.iter().any(|&kind| kind != 0) {
        fail!("sparse layouts are not supported");
    }
    if !proto.tiles.is_empty() {
        fail!("tiled layouts are not supported");
    }
    Ok(Layout::new(&wire::sizes(&proto.minor_to_major)?)?)
}
