//! Every function against values that mpmath worked out, inside and outside its domain.
//!
//! `accuracy/make_table.py` writes the table. `ACCURACY_TABLE` may name a denser one, and
//! `--nocapture` shows the worst error of each function.

use std::collections::BTreeMap;
use std::fs::File;

use xla_hlo::{ElementType, Scalar};
use xla_literal::{Complex64, npz};
use xla_tests::{Fixture, Literal, Module, parse};

/// The ops that only StableHLO has.
const CHLO: &[&str] =
    &["atan", "bessel_i1e", "digamma", "erf_inv", "erfc", "lgamma", "polygamma", "zeta"];

/// The bound of docs/numerics.md.
fn most_ulps(name: &str) -> f64 {
    if CHLO.contains(&name) && name != "atan" { 8.0 } else { 4.0 }
}

/// The arrays of one type, by the rest of their names.
fn table(ty: ElementType) -> BTreeMap<String, Literal> {
    let committed = concat!(env!("CARGO_MANIFEST_DIR"), "/accuracy/table.npz");
    let path = std::env::var_os("ACCURACY_TABLE").unwrap_or(committed.into());
    let arrays = npz::read(File::open(path).unwrap()).unwrap().into_iter();
    let of_type = arrays.filter_map(|(name, array)| {
        Some((name.strip_prefix(&format!("{ty}/"))?.to_owned(), array.literal))
    });
    of_type.collect()
}

fn program(name: &str, operands: &[Literal]) -> Module {
    let shape = operands[0].array_shape().unwrap();
    let each = |text: &dyn Fn(usize) -> String, separator| {
        (0..operands.len()).map(text).collect::<Vec<_>>().join(separator)
    };
    let names = each(&|i| format!("%x{i}"), ", ");
    if !CHLO.contains(&name) {
        let parameters = each(&|i| format!("%x{i} = {shape} parameter({i})"), "\n");
        return parse(&format!("{parameters}\n y = {}({names})", name.replace('_', "-"))).unwrap();
    }
    let (ty, part) = (shape.element_type(), shape.element_type().real_type());
    let element = if ty.is_complex() { format!("complex<{part}>") } else { ty.to_string() };
    let text = format!(
        "!T = tensor<{}x{element}>
        func.func @main({}) -> !T {{ %y = \"chlo.{name}\"({names}) : ({}) -> !T  return %y : !T }}",
        shape.element_count(),
        each(&|i| format!("%x{i}: !T"), ", "),
        each(&|_| "!T".into(), ", "),
    );
    xla_stablehlo::parse_text(&text).unwrap()
}

/// In units of the last place of the larger part, or of `scale` if that is larger still. A real
/// zero must have the right sign, and NaN and the infinities must be just where they belong.
fn error(ty: ElementType, expected: Complex64, actual: Complex64, scale: f64) -> f64 {
    let format = ty.real_type().float_format().unwrap();
    let parts = [(expected.re, actual.re), (expected.im, actual.im)];
    let size = parts.iter().fold(scale, |size, (expected, _)| size.max(expected.abs()));
    let bits = format.encode(size).clamp(1, format.max_finite_bits() - 1);
    let unit = format.decode(bits + 1) - format.decode(bits);
    let part_error = |(expected, actual): (f64, f64)| match () {
        () if expected.is_nan() && actual.is_nan() => 0.0,
        () if expected.is_nan() || actual.is_nan() => f64::INFINITY,
        () if expected == actual && (ty.is_complex() || expected.signum() == actual.signum()) => {
            0.0
        }
        () if expected == actual => f64::INFINITY,
        // Beside an infinite part, any finite one is close.
        () if size.is_infinite() && expected.is_finite() && actual.is_finite() => 0.0,
        () => (expected - actual).abs() / unit,
    };
    parts.map(part_error).into_iter().fold(0.0, f64::max)
}

fn check(ty: ElementType) {
    const SETS: [(&str, &[&str]); 6] = [
        ("angles", &["atan2"]),
        ("pairs", &["divide"]),
        ("powers", &["power"]),
        ("orders", &["polygamma"]),
        ("series", &["zeta"]),
        ("singles", &[]),
    ];
    let (table, fixture) = (table(ty), Fixture::local());
    let is_function = |name: &str| !name.contains('/') && SETS.iter().all(|set| set.0 != name);
    let functions: Vec<_> = table.iter().filter(|(name, _)| is_function(name)).collect();
    assert!(functions.len() >= 25);
    let mut faults = Vec::new();
    for (backend, client) in fixture.clients().enumerate() {
        for &(name, expected) in &functions {
            let set = SETS.iter().find(|set| set.1.contains(&name.as_str())).unwrap_or(&SETS[5]);
            let (rows, shape) =
                (table[set.0].to_row_major().unwrap(), expected.array_shape().unwrap());
            let operands: Vec<_> = (rows.bytes().chunks(shape.byte_size()))
                .map(|row| Literal::from_bytes(shape.clone(), row).unwrap())
                .collect();
            let actual = client.run(&program(name, &operands), &operands).unwrap();
            let scales =
                table.get(&format!("{name}/scale")).map(|scales| scales.as_slice().unwrap());
            let at = |array: &Literal, i| array.get_scalar(&[i]).unwrap();
            let mut errors: Vec<_> = (0..shape.element_count())
                .map(|i| {
                    let [expected, actual] = [expected, &actual].map(|x| at(x, i).to_complex());
                    (error(ty, expected, actual, scales.map_or(0.0, |scales| scales[i])), i)
                })
                .collect();
            errors.sort_by(|a, b| b.0.total_cmp(&a.0));
            println!("{name} {ty}: {} ULP", errors[0].0);
            for &(ulps, i) in errors.iter().take(3).filter(|error| error.0 > most_ulps(name)) {
                let show = |array: &Literal| Scalar::display(at(array, i), ty).to_string();
                let arguments: Vec<_> = operands.iter().map(show).collect();
                faults.push(format!(
                    "backend {backend}: {name}({}) is {}, not {}: {ulps:.3e} ULP",
                    arguments.join(", "),
                    show(&actual),
                    show(expected)
                ));
            }
        }
    }
    assert!(faults.is_empty(), "{ty}:\n{}", faults.join("\n"));
}

#[test]
fn real_single_precision() {
    check(ElementType::F32);
}

#[test]
fn real_double_precision() {
    check(ElementType::F64);
}

#[test]
fn complex_single_precision() {
    check(ElementType::C64);
}

#[test]
fn complex_double_precision() {
    check(ElementType::C128);
}
