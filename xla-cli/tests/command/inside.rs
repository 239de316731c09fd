//! Profiles, traces and graphs.

use super::*;

/// Its source file has a name that would break out of each format that it is written into.
const LAYER: &str = r#"x = f32[64,128] parameter(0)
    w = f32[128,256] parameter(1)
    product = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}, metadata={source_file="a\"<b>&\\.py" source_line=7}
    ROOT t = tuple(product, x)"#;

/// Its arrays are too large for the loop to become one step.
const POWERS: &str = "
    more { s = (s32[], f32[96,96]) parameter(0)  i = get-tuple-element(s), index=0
      n = s32[] constant(3)  ROOT go = compare(i, n), direction=LT }
    square { s = (s32[], f32[96,96]) parameter(0)  i = get-tuple-element(s), index=0
      one = s32[] constant(1)  j = add(i, one)  x = get-tuple-element(s), index=1
      y = dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}  ROOT t = tuple(j, y) }
    ENTRY main { x = f32[96,96] parameter(0)  y = tanh(x)  zero = s32[] constant(0)  s = tuple(zero, y)
      end = while(s), condition=more, body=square  ROOT z = get-tuple-element(end), index=1 }";

/// Each edge of a DOT file, by the first lines of its ends.
fn edges(dot: &str) -> Vec<String> {
    let title = |node: &str| {
        let label = dot.split_once(&format!(" {node} [label=\"")).unwrap().1;
        label.split(['\\', '"']).next().unwrap()
    };
    let edges = dot.lines().filter_map(|line| line.trim().strip_suffix(';')?.split_once(" -> "));
    edges.map(|(from, to)| format!("{} > {}", title(from), title(to))).collect()
}

#[test]
fn a_profile_and_a_trace_name_each_step_and_its_line() {
    let desk = Desk::new();
    desk.write("layer.hlo", LAYER);
    let table = desk.ok("run layer.hlo --profile --trace trace.json --check");
    let row = table.lines().find(|row| row.contains(r#" a"<b>&\.py:7 "#));
    let cells: Vec<&str> = row.unwrap_or_else(|| panic!("{table}")).split_whitespace().collect();
    assert!(cells[2] == "1" && cells[3].parse::<f64>().is_ok() && cells[5] == "matmul", "{table}");
    assert!(cells[cells.len() - 1].ends_with("-f32"), "the kernel is not named in {table}");

    let trace: serde_json::Value = serde_json::from_slice(&desk.read("trace.json")).unwrap();
    let mut events = trace["traceEvents"].as_array().unwrap().iter();
    let product = events.find(|event| event["name"] == "matmul f32[64,256] product").unwrap();
    assert_eq!(product["args"]["source"], r#"a"<b>&\.py:7"#);
    assert_eq!(product["args"]["operations"], 2 * 64 * 128 * 256);

    assert!(desk.ok("run axpy.hlo --profile").contains("multiply, add\n"));
}

#[test]
fn graphs_have_every_edge_and_keep_names_as_text() {
    let desk = Desk::new();
    assert_eq!(edges(&desk.ok("graph axpy.hlo --stage input")).len(), 5);
    let fused = edges(&desk.ok("graph axpy.hlo --stage fused"));
    assert!(fused.len() == 4 && fused.contains(&"parameter 1 > fusion".into()), "{fused:?}");
    desk.write("layer.hlo", LAYER);
    assert!(desk.ok("graph layer.hlo --stage fused").contains(r#"a\"<b>&amp;\\.py:7"#));
    desk.ok("graph layer.hlo --stage fused -o layer.svg");
    let svg = String::from_utf8(desk.read("layer.svg")).unwrap();
    assert!(svg.contains("&lt;b&gt;&amp;") && !svg.contains("<b>"));
    desk.fails("graph axpy.hlo --computation body", 1, "there are main");
}

#[test]
fn a_loop_is_one_node_and_its_body_another_panel() {
    let desk = Desk::new();
    desk.write("powers.hlo", POWERS);
    let body = edges(&desk.ok("graph powers.hlo --stage input --computation square"));
    assert!(body.len() == 6 && body.contains(&"element 0 > add(_, 1)".into()), "{body:?}");
    let fused = edges(&desk.ok("graph powers.hlo --stage fused"));
    for edge in ["fusion > while", "while > result 0", "from outside > matmul"] {
        assert!(fused.contains(&edge.into()), "{edge}: {fused:?}");
    }
}

#[test]
fn a_picture_holds_thousands_of_nodes() {
    let desk = Desk::new();
    let chain = (1..3000).map(|i| format!("v{i} = add(v{}, v0)\n", i - 1));
    desk.write("chain.hlo", "v0 = f32[4] parameter(0)\n".to_owned() + &chain.collect::<String>());
    desk.ok("graph chain.hlo -o chain.svg");
    let svg = String::from_utf8(desk.read("chain.svg")).unwrap();
    assert_eq!(svg.matches("class=\"arrow\"").count(), 2 * 2999 - 1);
}

#[test]
fn a_program_from_the_builder_is_profiled_by_its_lines_of_rust() {
    let (desk, b) = (Desk::new(), xla_builder::XlaBuilder::new("waves"));
    let x = b.parameter("x", xla_builder::ElementType::F32, &[64]);
    let (module, line) = (b.build(x.sin()).unwrap(), line!());
    desk.write("waves.hlo", module.to_string());
    assert!(desk.ok("run waves.hlo --profile").contains(&format!("{}:{line}  sine", file!())));
}

#[test]
fn the_seed_of_random_numbers_is_drawn_as_a_parameter() {
    let desk = Desk::new();
    let noise = "x = f32[] parameter(0)\n ROOT r = f32[8] rng(x, x), distribution=rng_uniform";
    desk.write("noise.hlo", noise);
    let fused = edges(&desk.ok("graph noise.hlo --stage fused"));
    assert!(
        ["parameter 1 > fusion", "fusion > result 0"]
            .iter()
            .all(|edge| fused.contains(&edge.to_string())),
        "{fused:?}"
    );
}
