//! Panels in Graphviz's language, a cluster for each.

use std::fmt::Write;

use super::{Panel, printable};

pub(super) fn write(panels: &[Panel]) -> String {
    let mut text = "digraph {\n  graph [fontname=Helvetica, labeljust=l, color=gray];\n  \
        node [shape=box, style=\"filled,rounded\", fontname=Helvetica];\n"
        .to_owned();
    for (p, panel) in panels.iter().enumerate() {
        let title = escape(&printable(&panel.title));
        _ = writeln!(text, "  subgraph cluster{p} {{\n    label=\"{title}\";");
        for (n, node) in panel.nodes.iter().enumerate() {
            let lines: Vec<_> = node.short_lines().map(|line| escape(&line)).collect();
            let (label, colour) = (lines.join("\\n"), node.kind.colour());
            _ = writeln!(text, "    p{p}n{n} [label=\"{label}\", fillcolor=\"{colour}\"];");
            for source in &node.reads {
                _ = writeln!(text, "    p{p}n{source} -> p{p}n{n};");
            }
        }
        text += "  }\n";
    }
    text + "}\n"
}

/// Graphviz reads backslashes and HTML entities even in a quoted string.
fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
