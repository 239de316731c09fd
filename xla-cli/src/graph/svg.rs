//! Panels as a finished picture.

use std::fmt::Write;

use anyhow::{Context, Result};

use super::layout::{Item, Layout, arrange};
use super::{Node, Panel, printable};

/// Of a 12-pixel monospaced font.
const CHAR_WIDTH: f64 = 7.3;
const LINE_HEIGHT: f64 = 15.0;
const MARGIN: f64 = 16.0;
const TITLE_HEIGHT: f64 = 24.0;
const ARROW_LENGTH: f64 = 6.0;
/// Panels stack in columns as tall as the tallest of them, or as a screen.
const SCREEN_HEIGHT: f64 = 900.0;

const PRELUDE: &str = r##"<style>
text { font: 12px "DejaVu Sans Mono", Menlo, Consolas, monospace; text-anchor: middle; fill: #333 }
.first { font-weight: bold; fill: #000 }
.title { font-weight: bold; text-anchor: start }
rect { stroke: #777 }
path { fill: none; stroke: #666 }
.arrow { marker-end: url(#head) }
</style>
<marker id="head" markerWidth="7" markerHeight="6" refY="3" refX="1" orient="auto">
<polygon points="0,0 7,3 0,6" fill="#666"/></marker>
<rect width="100%" height="100%" fill="#fff" style="stroke: none"/>
"##;

/// Elements of SVG, with their top left corner at the origin.
struct Drawing {
    elements: String,
    width: f64,
    height: f64,
}

pub(super) fn draw(panels: &[Panel]) -> Result<String> {
    let drawings = panels.iter().map(draw_panel).collect::<Result<Vec<_>>>()?;
    let column_height = drawings.iter().map(|drawing| drawing.height).fold(SCREEN_HEIGHT, f64::max);
    let (mut x, mut y, mut width, mut height) = (MARGIN, MARGIN, 0.0, 0.0);
    let mut body = String::new();
    for (number, drawing) in drawings.iter().enumerate() {
        if number == 1 || y + drawing.height > MARGIN + column_height {
            (x, y) = (width, MARGIN);
        }
        _ = writeln!(body, "<g transform=\"translate({x:.0} {y:.0})\">\n{}</g>", drawing.elements);
        y += drawing.height + MARGIN;
        (width, height) = (f64::max(width, x + drawing.width + MARGIN), f64::max(height, y));
    }
    Ok(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width:.0}\" height=\"{height:.0}\" \
         viewBox=\"0 0 {width:.0} {height:.0}\">\n{PRELUDE}{body}</svg>\n"
    ))
}

fn draw_panel(panel: &Panel) -> Result<Drawing> {
    let title = printable(&panel.title);
    let items: Vec<_> = panel.nodes.iter().map(measure).collect();
    let layout = arrange(&items).with_context(|| {
        format!("the {} nodes of `{title}` are too many to draw; write DOT instead", items.len())
    })?;
    let width = layout.width.max(text_width(&title)) + 2.0 * MARGIN;
    let height = layout.rows.last().map_or(0.0, |row| row.1) + TITLE_HEIGHT + 2.0 * MARGIN;
    let mut elements = format!(
        "<rect width=\"{width:.0}\" height=\"{height:.0}\" rx=\"8\" fill=\"#fafafa\"/>\n\
         <text class=\"title\" x=\"{MARGIN}\" y=\"{TITLE_HEIGHT}\">{}</text>\n\
         <g transform=\"translate({MARGIN} {})\">\n",
        escape(&title),
        TITLE_HEIGHT + MARGIN
    );
    draw_edges(&layout, &items, &mut elements);
    for ((node, item), point) in panel.nodes.iter().zip(&items).zip(&layout.points) {
        draw_node(node, item, (point.x, layout.rows[point.row].0), &mut elements);
    }
    Ok(Drawing { elements: elements + "</g>\n", width, height })
}

fn measure(node: &Node) -> Item<'_> {
    Item {
        width: node.short_lines().map(|line| text_width(&line)).fold(0.0, f64::max) + MARGIN,
        height: node.lines.len() as f64 * LINE_HEIGHT + 8.0,
        reads: &node.reads,
    }
}

/// Edges run straight through a row and bend only between rows, where there are no boxes.
fn draw_edges(layout: &Layout, items: &[Item<'_>], out: &mut String) {
    for (id, point) in layout.points.iter().enumerate() {
        let mut sources = point.above.clone();
        sources.sort_by(|&a, &b| layout.points[a].x.total_cmp(&layout.points[b].x));
        for (port, &source) in sources.iter().enumerate() {
            let (x0, (top, y0)) = (layout.points[source].x, layout.rows[point.row - 1]);
            let start = top + items.get(source).map_or(0.0, |item| item.height);
            let (mut x1, mut y1, mut class) = (point.x, layout.rows[point.row].0, "");
            if let Some(item) = items.get(id) {
                x1 += item.width * ((port + 1) as f64 / (sources.len() + 1) as f64 - 0.5);
                (y1, class) = (y1 - ARROW_LENGTH, " class=\"arrow\"");
            }
            let bend = y0.midpoint(y1);
            _ = writeln!(
                out,
                "<path{class} d=\"M{x0:.0} {start:.0}V{y0:.0}C{x0:.0} {bend:.0} {x1:.0} {bend:.0} {x1:.0} {y1:.0}\"/>"
            );
        }
    }
}

fn draw_node(node: &Node, item: &Item<'_>, (middle, top): (f64, f64), out: &mut String) {
    let Item { width, height, .. } = item;
    _ = write!(
        out,
        "<g><title>{}</title><rect x=\"{:.0}\" y=\"{top:.0}\" width=\"{width:.0}\" height=\"{height:.0}\" rx=\"5\" fill=\"{}\"/>",
        escape(&node.lines.join("\n")),
        middle - width / 2.0,
        node.kind.colour()
    );
    for (number, line) in node.short_lines().enumerate() {
        let class = if number == 0 { " class=\"first\"" } else { "" };
        let y = top + (number + 1) as f64 * LINE_HEIGHT;
        _ = write!(out, "<text{class} x=\"{middle:.0}\" y=\"{y:.0}\">{}</text>", escape(&line));
    }
    *out += "</g>\n";
}

/// East Asian scripts and emoji take two cells.
fn text_width(text: &str) -> f64 {
    text.chars().map(|c| if c < '\u{2e80}' { CHAR_WIDTH } else { 2.0 * CHAR_WIDTH }).sum()
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
