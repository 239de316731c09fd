//! What ONNX's own cases of one node leave out. `cargo xtask onnx` runs those.

use prost::Message;
use xla_literal::Literal;

use crate::proto::*;
use crate::{Error, OnnxModel};

/// From `outputs = Op inputs`, where `_` is an input that is left out.
fn node(line: &str, attribute: Vec<AttributeProto>) -> NodeProto {
    let (outputs, rest) = line.split_once(" = ").unwrap();
    let words = |text: &str| text.split(' ').map(|word| word.replace('_', "")).collect::<Vec<_>>();
    let (output, mut input) = (words(outputs), words(rest));
    let full = input.remove(0);
    let (domain, op_type) = full.rsplit_once('.').unwrap_or(("", &full));
    NodeProto {
        input,
        output,
        op_type: op_type.into(),
        domain: domain.into(),
        attribute,
        ..Default::default()
    }
}

fn nodes(lines: &str) -> Vec<NodeProto> {
    lines.split(';').map(|line| node(line.trim(), Vec::new())).collect()
}

fn int(name: &str, value: i64) -> AttributeProto {
    AttributeProto { name: name.into(), i: Some(value), ..Default::default() }
}

fn body(name: &str, graph: GraphProto) -> AttributeProto {
    AttributeProto { name: name.into(), g: Some(graph.into()), ..Default::default() }
}

/// From `name:type:size:size`, where the type is a number and a size may be a name.
fn port(text: &str) -> ValueInfo {
    let mut parts = text.split(':');
    let (name, elem_type) =
        (parts.next().unwrap().into(), parts.next().map(|ty| ty.parse().unwrap()));
    let size = |size: &str| Dimension { dim_value: size.parse().ok(), dim_param: size.into() };
    let shape = Some(TensorShape { dim: parts.map(size).collect() });
    ValueInfo {
        name,
        ty: elem_type
            .map(|elem_type| TypeProto { tensor_type: Some(TensorType { elem_type, shape }) }),
    }
}

fn graph(inputs: &str, node: Vec<NodeProto>, outputs: &str) -> GraphProto {
    let ports = |text: &str| text.split_whitespace().map(port).collect();
    let initializer = vec![integers("zero", &[0]), integers("one", &[1]), integers("rest", &[-1])];
    GraphProto {
        node,
        input: ports(inputs),
        output: ports(outputs),
        initializer,
        ..Default::default()
    }
}

fn integers(name: &str, values: &[i64]) -> TensorProto {
    let dims = vec![values.len() as i64];
    TensorProto {
        name: name.into(),
        dims,
        data_type: 7,
        int64_data: values.into(),
        ..Default::default()
    }
}

fn file(graph: GraphProto, functions: Vec<FunctionProto>) -> Vec<u8> {
    let opset_import = vec![OperatorSetId { domain: String::new(), version: 21 }];
    ModelProto { ir_version: 10, graph: Some(graph), opset_import, functions }.encode_to_vec()
}

fn read(graph: GraphProto) -> Result<OnnxModel, Error> {
    OnnxModel::read(&file(graph, Vec::new()))
}

fn run(model: &OnnxModel, inputs: &[Literal]) -> String {
    let module = model.specialize(&inputs.iter().collect::<Vec<_>>()).unwrap();
    xla_eval::evaluate(&module, &[inputs, model.weights()].concat()).unwrap().to_string()
}

fn floats(values: &[f32]) -> Literal {
    Literal::vector(values)
}

#[test]
fn arithmetic_on_shapes_leaves_nothing_in_the_module() {
    let mut lines = nodes("s = Shape x; last = Gather s one; y = Reshape x sizes");
    lines.insert(2, node("sizes = Concat last rest", vec![int("axis", 0)]));
    let model = read(graph("x:1:n:m", lines, "y")).unwrap();
    let x = floats(&[0.0; 6]).reshape(&[2, 3]).unwrap();
    let module = model.specialize(&[&x]).unwrap();
    assert_eq!(
        (module.signature().to_string(), module.entry().len()),
        ("(f32[2,3])->f32[3,2]".into(), 2)
    );
    assert!(!model.depends_on_value(0));
}

#[test]
fn a_short_input_that_decides_a_shape_is_taken_by_value() {
    let model =
        read(graph("x:1:n k:7:1", nodes("more = Add k one; y i = TopK x more"), "y")).unwrap();
    assert_eq!([0, 1].map(|input| model.depends_on_value(input)), [false, true]);
    assert_eq!(run(&model, &[floats(&[1.0, 5.0, 3.0]), Literal::vector(&[1i64])]), "f32[2] {5, 3}");
}

#[test]
fn all_that_cannot_be_run_is_listed_at_once() {
    let lines =
        "a = NonZero x; b = com.microsoft.FastGelu x; c = SplitToSequence x; top = ReduceMax ids;
        d = Expand x top; e = StringNormalizer x; unused = Unique x; f = Add a a";
    let error = read(graph("x:1:n:4 ids:7:n:4 text:8:n", nodes(lines), "b c d e f")).unwrap_err();
    let expected = "the model cannot be run:
  input `text`: strings are not supported
  node `a` (NonZero): the size of its result depends on computed data, in `x`
  node `b` (FastGelu): the domain `com.microsoft` is not supported
  node `c` (SplitToSequence): sequences are not supported
  node `d` (Expand): the size of its result depends on computed data, in `top`
  node `e` (StringNormalizer): strings are not supported";
    assert_eq!(error.to_string(), expected);
}

#[test]
fn a_misfit_names_the_node_and_the_sizes_that_clash() {
    let model = read(graph("a:1:n b:1:n", nodes("sum = Add a b"), "sum")).unwrap();
    let error =
        model.specialize(&[&floats(&[0.0; 2]), &floats(&[0.0; 3])]).unwrap_err().to_string();
    assert!(
        error.starts_with("the size `n` is 2 in `a`, but 3 in `b`; node `sum` (Add): "),
        "{error}"
    );
}

fn branches(condition: &str, inputs: &str, otherwise: &str) -> OnnxModel {
    let then = body("then_branch", graph("", nodes("t = Neg x"), "t"));
    let choice =
        node("y = If c", vec![then, body("else_branch", graph("", nodes(otherwise), "e"))]);
    read(graph(inputs, [nodes(condition), vec![choice]].concat(), "y")).unwrap()
}

#[test]
fn branches_may_differ_in_shape_if_shapes_or_flags_choose() {
    let model = branches("s = Shape x; c = Equal s one", "x:1:n", "e = Unsqueeze x zero");
    assert_eq!(run(&model, &[floats(&[2.0])]), "f32[1] {-2}");
    assert_eq!(run(&model, &[floats(&[2.0, 3.0])]), "f32[1,2] {{2, 3}}");
    let model = branches("c = Not flag", "x:1:n flag:9", "e = Unsqueeze x zero");
    assert_eq!(run(&model, &[floats(&[2.0]), true.into()]), "f32[1,1] {{2}}");
}

#[test]
fn data_chooses_a_branch_at_run_time() {
    let model = branches("c = Less x limit", "x:1:1 limit:1", "e = Mul x x");
    assert!(!model.depends_on_value(0));
    assert_eq!(run(&model, &[floats(&[2.0]), 3f32.into()]), "f32[1] {-2}");
    assert_eq!(run(&model, &[floats(&[4.0]), 3f32.into()]), "f32[1] {16}");
}

fn looping(inputs: &str, line: &str, inside: &str, results: &str) -> Result<OnnxModel, Error> {
    let repeat = node(line, vec![body("body", graph("i go s", nodes(inside), results))]);
    read(graph(inputs, vec![repeat], line.split(" = ").next().unwrap()))
}

#[test]
fn a_loop_may_end_by_its_data_unless_it_stacks() {
    let (inputs, inside) = ("x:1:1:1 limit:1", "next = Add s s; more = Less next limit");
    let model = looping(inputs, "y = Loop _ _ x", inside, "more next").unwrap();
    assert_eq!(run(&model, &[Literal::matrix(&[[3f32]]), 20f32.into()]), "f32[1,1] {{24}}");
    let error = looping(inputs, "y all = Loop _ _ x", inside, "more next s").unwrap_err();
    assert!(
        error
            .to_string()
            .contains("(Loop): the size of its result depends on computed data, in `more`")
    );
}

#[test]
fn a_loop_stacks_its_rounds_and_is_written_out_if_they_have_sizes_of_their_own() {
    let (inputs, three) = ("x:1:n count:7", Literal::scalar(3i64));
    let model = looping(inputs, "y all = Loop count _ x", "next = Mul s x", "go next s").unwrap();
    assert_eq!(
        run(&model, &[floats(&[2.0]), three.clone()]),
        "(f32[1] {16}, f32[3,1] {{2}, {4}, {8}})"
    );
    assert!(run(&model, &[floats(&[2.0]), 0i64.into()]).starts_with("(f32[1] {2}, f32[0,1]"));
    let inside = "from = Unsqueeze i zero; tail = Slice x from count1; sum = ReduceSum tail; next = Add s sum";
    let inside = format!("count1 = Unsqueeze count zero; {inside}");
    let model = looping(inputs, "y = Loop count _ x", &inside, "go next").unwrap();
    assert_eq!(run(&model, &[floats(&[1.0, 10.0, 100.0]), three]), "f32[3] {322, 331, 421}");
}

fn function(name: &str, node: Vec<NodeProto>) -> FunctionProto {
    let (input, output) = (vec!["a".into()], vec!["b".into()]);
    FunctionProto {
        name: name.into(),
        domain: "my".into(),
        input,
        output,
        node,
        ..Default::default()
    }
}

#[test]
fn functions_take_attributes_and_may_not_recurse() {
    let passed =
        AttributeProto { name: "axis".into(), ref_attr_name: "along".into(), ..Default::default() };
    let mut twice = function("Twice", vec![node("b = Concat a a", vec![passed])]);
    twice.attribute_defaults.push(int("along", 0));
    let calls =
        vec![node("h = my.Twice x", vec![int("along", 1)]), node("y = my.Twice h", Vec::new())];
    let model = OnnxModel::read(&file(graph("x:1:1:1", calls, "y"), vec![twice])).unwrap();
    assert_eq!(run(&model, &[Literal::matrix(&[[7f32]])]), "f32[2,2] {{7, 7}, {7, 7}}");

    let endless =
        file(graph("x:1", nodes("y = my.F x"), "y"), vec![function("F", nodes("b = my.F a"))]);
    assert!(
        OnnxModel::read(&endless).unwrap_err().to_string().contains("nest deeper than the limit")
    );
}

#[test]
fn nibbles_are_unpacked() {
    let mut main = graph("", vec![node("y = Cast w", vec![int("to", 6)])], "y");
    let raw_data = Some(vec![0x7f, 0x08].into());
    main.initializer.push(TensorProto {
        name: "w".into(),
        dims: vec![3],
        data_type: 22,
        raw_data,
        ..Default::default()
    });
    assert_eq!(run(&read(main).unwrap(), &[]), "s32[3] {-1, 7, -8}");
}

#[test]
fn external_data_stays_within_the_models_folder() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("model");
    std::fs::create_dir(&folder).unwrap();
    let numbers = floats(&[1.0, 2.0, 3.0]);
    std::fs::write(folder.join("data"), numbers.bytes()).unwrap();
    std::fs::write(root.path().join("secret"), numbers.bytes()).unwrap();
    let open = |location: &str, offset: &str| {
        let entry = |key: &str, value: &str| Entry { key: key.into(), value: value.into() };
        let external_data = vec![entry("location", location), entry("offset", offset)];
        let weight =
            TensorProto { name: "w".into(), dims: vec![2], data_type: 1, ..Default::default() };
        let mut main = graph("", nodes("y = Neg w"), "y");
        main.initializer.push(TensorProto { external_data, data_location: 1, ..weight });
        std::fs::write(folder.join("m.onnx"), file(main, Vec::new())).unwrap();
        OnnxModel::open(folder.join("m.onnx")).map_err(|error| error.to_string())
    };
    assert_eq!(run(&open("./data", "4").unwrap(), &[]), "f32[2] {-2, -3}");
    assert!(
        open("data", "8")
            .unwrap_err()
            .contains("`data` has 12 bytes, but 8 are wanted from byte 8 on")
    );
    assert!(open("lost", "0").unwrap_err().contains("tensor `w`: `lost`: "));
    let mut escapes =
        vec!["../secret".to_owned(), root.path().join("secret").display().to_string()];
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(root.path().join("secret"), folder.join("link")).unwrap();
        escapes.push("link".into());
    }
    for location in escapes {
        assert!(open(&location, "0").unwrap_err().contains("the path leaves the model's folder"));
    }
}

#[test]
fn a_file_that_is_cut_short_is_an_error() {
    let whole = file(graph("x:1:2", nodes("y = Relu x"), "y"), Vec::new());
    for length in 0..whole.len() / 2 {
        assert!(matches!(OnnxModel::read(&whole[..length]), Err(Error::Invalid(_))), "{length}");
    }
}
