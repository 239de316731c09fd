//! Bad arguments are errors.

use super::{product_with, row_major};
use crate::*;

#[test]
fn a_layout_must_lie_in_its_data() {
    let too_far = [
        Layout::row_major(2, 4),
        Layout::row_major(2, 3).with_offset(1),
        Layout::new(Axis::new(2, -3), Axis::new(3, 1)),
        Layout::strided(3, 1, Order::RowMajor, usize::MAX),
        Layout::new(Axis::new(usize::MAX, 0), Axis::new(usize::MAX, 0)),
    ];
    for layout in too_far {
        assert_eq!(
            MatrixRef::new(&[0u8; 6], layout).unwrap_err(),
            Error::OutOfBounds { elements: 6 }
        );
    }
}

#[test]
fn a_destination_must_not_overlap_itself() {
    let layout = Layout::strided(2, 3, Order::RowMajor, 2);
    assert_eq!(MatrixMut::new(&mut [0u8; 6], layout).unwrap_err(), Error::OverlappingDestination);
}

#[test]
fn bytes_must_be_aligned() {
    let (words, layout) = ([0i32; 2], Layout::row_major(1, 1));
    let found =
        MatrixRef::from_bytes(ElementType::F32, &bytemuck::cast_slice(&words)[1..], &layout);
    assert_eq!(found.unwrap_err(), Error::Misaligned(ElementType::F32));
}

#[test]
fn a_product_names_what_is_wrong_with_it() {
    let message = |lhs: &MatrixRef<'_>, params: MulParams<'_, f32>| {
        let rhs = row_major(&[0.0f32; 6], 3, 2);
        product_with::<f32, f32>(&Context::new(1), lhs, &rhs, &params, 0).unwrap_err().to_string()
    };
    let good = row_major(&[0.0f32; 6], 2, 3);
    assert_eq!(
        message(&good.clone().transposed(), MulParams::new()),
        "(batch, rows, columns) do not fit: [1, 3, 2] times [1, 3, 2] into [1, 3, 2]"
    );
    assert_eq!(
        message(&row_major(&[0u8; 6], 2, 3), MulParams::new()),
        "the left operand is U8, which does not go with F32 sums"
    );
    assert_eq!(
        message(&good.clone().with_zero_point(1), MulParams::new()),
        "the left operand is F32 and cannot have the zero point 1"
    );
    assert_eq!(
        message(&good, MulParams::new().with_bias(&[0.0; 3])),
        "3 bias values were given for 2 channels"
    );
}

#[test]
fn multipliers_have_a_range() {
    assert!(Multiplier::new(-1, 0).is_err());
    assert!(Multiplier::new(1, 8).is_err());
    assert!(Multiplier::new(1, -32).is_err());
    assert!(Multiplier::from_scale(f64::NAN).is_err());
    assert_eq!(Multiplier::from_scale(0.0), Multiplier::new(0, -31));
}

#[test]
fn kernels_must_exist_and_suit_the_cpu() {
    let force = |name: &str| Context::new(1).with_instruction_set(name.parse()?);
    for set in InstructionSet::supported() {
        assert_eq!(force(&set.to_string()).unwrap().instruction_set(), set);
    }
    let foreign = if cfg!(target_arch = "aarch64") { "avx2" } else { "neon" };
    let message = force(foreign).unwrap_err().to_string();
    assert!(message.starts_with(&format!("this CPU cannot run the {foreign} matrix")), "{message}");
    let message = force("sse").unwrap_err().to_string();
    assert!(message.contains("`sse`") && message.contains("portable"), "{message}");
}

/// One value, as a matrix of any size.
fn splat(rows: usize, columns: usize) -> Matrix<f32> {
    Matrix::new(vec![1.0], Layout::new(Axis::new(rows, 0), Axis::new(columns, 0))).unwrap()
}

#[test]
fn an_operand_must_be_small_enough_to_count_its_bytes() {
    let (lhs, rhs) = (splat(1, isize::MAX as usize / 2 + 1), splat(isize::MAX as usize / 2 + 1, 1));
    let lhs = lhs.view().with_cache_policy(CachePolicy::Always);
    let found = product_with::<f32, f32>(&Context::new(1), &lhs, &rhs.view(), &MulParams::new(), 0);
    assert!(matches!(found, Err(Error::TooLarge { role: "left operand", .. })), "{found:?}");
}

#[test]
fn what_does_not_fit_in_memory_is_not_cached() {
    let (cache, source) = (PrepackedCache::new(usize::MAX), splat(1, 1));
    for rows in [usize::MAX / 16, usize::MAX / 4, usize::MAX / 4 + 1, usize::MAX] {
        let layout = PackedLayout::new(ElementType::F32, rows, 1);
        assert!(cache.get(&source.view(), layout, |_| unreachable!()).is_none());
    }
    assert_eq!((cache.matrix_count(), cache.bytes()), (0, 0));
}

#[test]
fn an_empty_operand_may_have_any_strides() {
    let wild = |length| Axis::nested([(length, isize::MAX), (2, isize::MIN)]);
    let lhs = Layout::new(wild(20), wild(0)).with_offset(usize::MAX);
    let lhs = MatrixRef::new::<f32>(&[], lhs).unwrap();
    for set in super::sets() {
        let contexts = [1, 3].map(|threads| super::context(set, threads));
        let (found, _) =
            super::product_every_way::<f32>(&contexts, &lhs, &lhs.clone().transposed());
        assert_eq!(found, [0.0; 1600]);
    }
}
