use prost::Message;
use xla_hlo::{ArrayShape, ElementType, Scalar};

use crate::messages::{HloComputationProto, HloInstructionProto, HloModuleProto};
use crate::wire::put_field;
use crate::*;

fn shape(text: &str) -> Shape {
    xla_hlo::parse_shape(text).unwrap()
}

#[test]
fn literals_of_every_type_and_layout_round_trip() {
    let arrays = ElementType::ALL.iter().flat_map(|&ty| {
        let by_columns =
            ArrayShape::new(ty, &[2, 3]).unwrap().with_layout(Layout::column_major(2)).unwrap();
        let values = [0, 1, -1, 300, i64::MIN, i64::MAX].map(Scalar::from);
        [by_columns, ArrayShape::new(ty, &[0]).unwrap()]
            .map(|shape| Literal::from_scalars(shape, values).unwrap())
    });
    let literal = Literal::tuple([
        Literal::token(),
        Literal::tuple([]).unwrap(),
        Literal::tuple(arrays).unwrap(),
    ])
    .unwrap();
    let decoded = decode_literal(&encode_literal(&literal)).unwrap();
    assert_eq!((decoded.shape(), &decoded), (literal.shape(), &literal));
    for (position, array) in literal.arrays().into_iter().enumerate() {
        // An unknown field in front shifts the elements to every alignment.
        let mut message = Vec::new();
        put_field(&mut message, 99, &vec![0; position % 9]);
        message.extend(encode_literal(array));
        assert_eq!(decode_literal_in_place(message).as_ref(), Ok(array));
    }
}

fn literal_message(shape_text: &str, elements: &[u8]) -> Vec<u8> {
    let mut message = elements.to_vec();
    put_field(&mut message, 1, &encode_shape(&shape(shape_text)));
    message
}

#[test]
fn lists_may_be_unpacked_or_split() {
    let integers = literal_message("s32[3]", &[0x20, 7, 0x22, 3, 0xac, 0x02, 9]);
    assert_eq!(decode_literal(&integers), Ok(Literal::vector(&[7, 300, 9])));
    let floats = literal_message("f32[2]", &[0x45, 0, 0, 0x80, 0x3f, 0x42, 4, 0, 0, 0, 0x40]);
    assert_eq!(decode_literal(&floats), Ok(Literal::vector(&[1.0f32, 2.0])));
}

#[test]
fn a_vast_shape_without_its_data_is_refused_before_allocating() {
    let error = decode_literal(&literal_message("f32[1000000,1000000]", &[0x42, 4, 0, 0, 0, 0]))
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "a literal of f32[1000000,1000000] needs 1000000000000 elements, but has 1"
    );
}

const MANY_OPS: &str = "
    HloModule many, input_output_alias={ {0}: (0, {}, may-alias) },
      entry_computation_layout={(f32[4,4]{0,1}, s32[2,1])->(f32[4,4]{0,1}, token[])}
    sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }
    less { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = compare(a, b), direction=LT, type=TOTALORDER }
    never { a = f32[4,4] parameter(0)  ROOT b = pred[] constant(false) }
    flip { a = f32[4,4] parameter(0)  ROOT b = reverse(a), dimensions={1} }
    ENTRY main {
      x = f32[4,4] parameter(0)
      i = s32[2,1] parameter(1)
      z = f32[] constant(-0)
      n = s32[] constant(1)
      p = pred[] constant(true)
      t = after-all()
      v = f32[4] iota(), iota_dimension=0
      a1 = f32[4,2] broadcast(v), dimensions={0}
      a2 = slice(x), slice={[0:4:2], [1:3]}
      a3 = pad(x, z), padding=1_-1_2x0_3
      a4 = dynamic-slice(x, n, n), dynamic_slice_sizes={2,2}
      a5 = dynamic-update-slice(x, a4, n, n)
      a6 = concatenate(x, a1), dimensions={1}
      rows = gather(x, i), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1,4}
      a7 = scatter(x, i, rows), update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum
      a8 = f64[4,2] dot(x, a1), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      image = f32[1,4,4] reshape(x)
      kernel = f32[2,2,4] reshape(x)
      a9 = convolution(image, kernel), window={size=2 pad=1_0 rhs_dilate=2 rhs_reversal=1}, dim_labels=b0f_0io->bf0, feature_group_count=2
      b1 = reduce(x, z), dimensions={0}, to_apply=sum
      pooled = reduce-window(x, z), window={size=2x2 stride=2x2}, to_apply=sum
      b2 = select-and-scatter(x, pooled, z), window={size=2x2 stride=2x2}, select=less, scatter=sum
      b3 = sort(x), dimensions={1}, to_apply=less
      b4 = topk(x), k=2, largest=false
      b5 = fft(x), fft_type=RFFT, fft_length={4}
      b6 = cholesky(x), lower=true
      b7 = triangular-solve(x, x), left_side=true, unit_diagonal=true, transpose_a=ADJOINT
      b8 = batch-norm-training(x, v, v), epsilon=0.001, feature_index=1
      b9 = f32[3] rng(z, z), distribution=rng_normal
      key = u64[2] constant({1, 2})
      c1 = (u64[2], u32[5]) rng-bit-generator(key), algorithm=rng_philox
      c2 = reduce-precision(x), exponent_bits=5, mantissa_bits=3
      c3 = u8[4,4,4] bitcast-convert(x)
      c4 = map(x, x), dimensions={0,1}, to_apply=sum
      c5 = conditional(p, x, x), true_computation=flip, false_computation=flip
      c6 = fusion(x), kind=kInput, calls=flip
      c7 = s8[2] custom-call(x), custom_call_target=\"mine\", backend_config=\"a=1\", custom_call_has_side_effect=true
      c8 = (s32[3], token[]) infeed(t)
      c9 = get-tuple-element(c8), index=1
      d1 = all-reduce(x), to_apply=sum
      d2 = all-gather(x), dimensions={1}
      d3 = collective-permute(x), source_target_pairs={{0,0}}
      d4 = get-dimension-size(x), dimensions={1}
      d5 = transpose(x), dimensions={1,0}
      loop = while(x), condition=never, body=flip
      sent = outfeed(x, t)
      ROOT result = tuple(loop, sent)
    }";

#[test]
fn modules_round_trip() {
    let module = parse(MANY_OPS).unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(decode_module(&encode_module(&module)), Ok(module));
}

#[test]
fn damage_anywhere_is_an_error_or_a_valid_module() {
    let bytes = encode_module(&parse(MANY_OPS).unwrap());
    let mut refused = 0;
    for position in (0..bytes.len()).step_by(3) {
        let mut damaged = bytes.clone();
        damaged[position] ^= [0x01, 0x7f, 0x80, 0xff][position % 4];
        match decode_module(&damaged) {
            Ok(module) => xla_hlo::verify(&module).unwrap(),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 100);
    assert!(
        decode_module(&bytes[..bytes.len() - 1]).unwrap_err().to_string().contains("cut short")
    );
}

/// Decodes parameters of these shapes and one instruction on all of them, with no more than 2018 would have written.
fn old_module(parameters: &[&str], result: &str, root: HloInstructionProto) -> Module {
    let declared = |text| Some(crate::shape::export(&shape(text)));
    let parameter = |(number, &text)| HloInstructionProto {
        opcode: "parameter".into(),
        parameter_number: number,
        id: 90 - number,
        shape: declared(text),
        ..Default::default()
    };
    let mut instructions: Vec<_> = (0..).zip(parameters).map(parameter).collect();
    let operand_ids = instructions.iter().map(|parameter| parameter.id).collect();
    instructions.push(HloInstructionProto { id: 3, operand_ids, shape: declared(result), ..root });
    let mut computation =
        HloComputationProto { id: 7, root_id: 3, ..Default::default() }.encode_to_vec();
    instructions
        .iter()
        .for_each(|instruction| put_field(&mut computation, 2, &instruction.encode_to_vec()));
    let mut module =
        HloModuleProto { entry_computation_id: 7, ..Default::default() }.encode_to_vec();
    put_field(&mut module, 3, &computation);
    decode_module(&module).unwrap()
}

#[test]
fn the_forms_of_2018_are_upgraded() {
    let op = |opcode: &str| HloInstructionProto { opcode: opcode.into(), ..Default::default() };
    let run = |parameters: &[&str], result, root, arguments: &[Literal]| {
        xla_eval::evaluate(&old_module(parameters, result, root), arguments).unwrap()
    };
    let (keys, values) =
        (Literal::vector(&[2.0f32, f32::NAN, -1.0]), Literal::vector(&[10, 20, 30]));
    let pair = |a: &Literal, b: &Literal| Literal::tuple([a.clone(), b.clone()]).unwrap();

    let less = run(
        &["s32[3]"; 2],
        "pred[3]",
        op("less-than"),
        &[values.clone(), Literal::vector(&[20; 3])],
    );
    assert_eq!(less, Literal::vector(&[true, false, false]));

    let sort = HloInstructionProto { dimensions: vec![0], ..op("sort") };
    let sorted =
        run(&["f32[3]", "s32[3]"], "(f32[3], s32[3])", sort, &[keys.clone(), values.clone()]);
    assert_eq!(
        sorted,
        pair(&Literal::vector(&[-1.0, 2.0, f32::NAN]), &Literal::vector(&[30, 10, 20]))
    );

    let slice = HloInstructionProto { dynamic_slice_sizes: vec![1, 1], ..op("dynamic-slice") };
    let (matrix, starts) = (Literal::matrix(&[[1, 2], [3, 4]]), Literal::vector(&[1, 0]));
    assert_eq!(
        run(&["s32[2,2]", "s32[2]"], "s32[1,1]", slice, &[matrix.clone(), starts.clone()]),
        Literal::matrix(&[[3]])
    );
    let updated = run(
        &["s32[2,2]", "s32[1,1]", "s32[2]"],
        "s32[2,2]",
        op("dynamic-update-slice"),
        &[matrix, Literal::matrix(&[[9]]), starts],
    );
    assert_eq!(updated, Literal::matrix(&[[1, 2], [9, 4]]));

    let (first, second) = (pair(&keys, &values), pair(&keys, &Literal::vector(&[0; 3])));
    let tuple = "(f32[3], s32[3])";
    assert_eq!(
        run(
            &["pred[]", tuple, tuple],
            tuple,
            op("tuple-select"),
            &[false.into(), first, second.clone()]
        ),
        second
    );
}

/// The module of `text`, with a field added to its last instruction.
fn with_field(text: &str, number: u32, payload: &[u8]) -> Result<Module, DecodeError> {
    fn to_last(message: &[u8], path: &[u32], field: &[u8]) -> Vec<u8> {
        let Some((&number, inner)) = path.split_first() else { return [message, field].concat() };
        let last = crate::wire::payloads(message, number).last().unwrap().unwrap();
        let mut header = Vec::new();
        crate::wire::put_header(&mut header, number, last.len());
        let mut changed = message[..message.len() - header.len() - last.len()].to_vec();
        put_field(&mut changed, number, &to_last(last, inner, field));
        changed
    }
    let mut field = Vec::new();
    put_field(&mut field, number, payload);
    decode_module(&to_last(&encode_module(&parse(text).unwrap()), &[3, 2], &field))
}

#[test]
fn newer_fields_that_change_a_result_are_followed_or_refused() {
    let x = "x = f32[2] parameter(0)\n y =";
    let (less, dot) = (format!("{x} compare(x, x), direction=LT"), format!("{x} dot(x, x)"));
    let call = format!("{x} f32[] custom-call(x), custom_call_target=\"f\"");
    for (text, number, payload, attribute) in [
        (&less, 102, &b"TOTAL"[..], "order=TOTAL"),
        (&less, 102, b"PARTIAL", "order=PARTIAL"),
        (&dot, 51, &[0x10, 13], "algorithm=dot_bf16_bf16_f32_x9"),
        (&call, 99, &[0x0a, 1, b'c'], "backend_config=\"c\""),
    ] {
        assert_eq!(
            with_field(text, number, payload).unwrap(),
            parse(&format!("{text}, {attribute}")).unwrap()
        );
    }
    for (text, number, payload, reason) in [
        (&less, 102, &b"WEAK"[..], "`WEAK` is not known"),
        (&dot, 51, &[0x10, 14], "ALG_DOT_BF16_BF16_FP8X3 is not supported"),
        (&dot, 98, &[0x0a, 0], "`sparsity_config` is not supported"),
        (&call, 99, &[0x10, 0], "no payload 0"),
    ] {
        let message = with_field(text, number, payload).unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
}
