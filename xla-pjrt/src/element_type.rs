//! The numbers of element types.

use xla_service::ElementType::{self, *};
use xla_service::{Error, Result};

/// With PJRT's number, then HLO's, which the FFI uses.
const CODES: &[(ElementType, i32, i32)] = &[
    (Pred, 1, 1),
    (S8, 2, 2),
    (S16, 3, 3),
    (S32, 4, 4),
    (S64, 5, 5),
    (U8, 6, 6),
    (U16, 7, 7),
    (U32, 8, 8),
    (U64, 9, 9),
    (F16, 10, 10),
    (F32, 11, 11),
    (F64, 12, 12),
    (BF16, 13, 16),
    (C64, 14, 15),
    (C128, 15, 18),
    (F8E5M2, 16, 19),
    (F8E4M3FN, 17, 20),
    (F8E4M3B11FNUZ, 18, 23),
    (F8E5M2FNUZ, 19, 24),
    (F8E4M3FNUZ, 20, 25),
    (S4, 21, 21),
    (U4, 22, 22),
    (S2, 24, 26),
    (U2, 25, 27),
    (F8E4M3, 26, 28),
    (F8E3M4, 27, 29),
    (F8E8M0FNU, 28, 33),
    (F4E2M1FN, 29, 32),
];

const UNSUPPORTED: &[(i32, &str)] =
    &[(23, "token"), (30, "s1"), (31, "u1"), (32, "f6e2m3fn"), (33, "f6e3m2fn")];

pub(crate) fn from_code(code: i32) -> Result<ElementType> {
    CODES.iter().find(|row| row.1 == code).map(|row| row.0).ok_or_else(|| {
        let name = UNSUPPORTED
            .iter()
            .find(|(known, _)| *known == code)
            .map_or(code.to_string(), |(_, name)| (*name).to_owned());
        Error::unimplemented(format_args!("element type {name} is not supported"))
    })
}

pub(crate) fn to_code(ty: ElementType) -> i32 {
    row(ty).1
}

pub(crate) fn to_hlo_code(ty: ElementType) -> i32 {
    row(ty).2
}

fn row(ty: ElementType) -> (ElementType, i32, i32) {
    *CODES.iter().find(|row| row.0 == ty).expect("every element type has a code")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_has_its_own_code() {
        for &ty in ElementType::ALL {
            assert_eq!(from_code(to_code(ty)), Ok(ty));
            // The first field of a `ShapeProto` is its element type.
            let proto = xla_proto::encode_shape(&xla_service::Shape::scalar(ty));
            assert_eq!(i32::from(proto[1]), to_hlo_code(ty));
        }
    }
}
