"""Draws the README's picture from what `compare.py --json` and `../onnx/models.py --json` wrote."""

import argparse
import json
import math
from pathlib import Path
from statistics import geometric_mean
from xml.etree.ElementTree import Element, SubElement, indent, tostring

# For each model, each peer's time over ours.
Panel = dict[str, dict[str, float]]

COLOURS = {"XLA:CPU": "#3b6fb6", "ONNX Runtime": "#d9731a", "tract": "#9aa3ad"}
PANEL_WIDTH, LABEL_WIDTH, LONGEST_BAR = 420, 130, 240
TOP, ROW, BAR = 62, 28, 11


def jax_panel(path: Path) -> Panel:
    workloads = json.loads(path.read_text())["workloads"]
    models = [each for each in workloads if each["group"] == "models"]
    return {each["name"]: {"XLA:CPU": each["ratios"]["run"]} for each in models}


def onnx_panel(path: Path) -> Panel:
    """Geometric means over each model's sizes, on one thread."""
    ratios: dict[str, dict[str, list[float]]] = {}
    for row in json.loads(path.read_text()):
        for peer, ratio in row["ratios"].items() if row["threads"] == 1 else ():
            ratios.setdefault(row["model"], {}).setdefault(peer, []).append(ratio)
    return {
        model: {peer: geometric_mean(each) for peer, each in peers.items()}
        for model, peers in ratios.items()
    }


def add(parent: Element, tag: str, text: str = "", **attributes: object) -> Element:
    named = {key.replace("_", "-"): str(value) for key, value in attributes.items()}
    child = SubElement(parent, tag, named)
    child.text = text
    return child


def draw_panel(group: Element, panel: Panel, unit: int) -> None:
    peers = dict.fromkeys(peer for row in panel.values() for peer in row)
    for place, peer in enumerate(peers):
        x = LABEL_WIDTH + 150 * place
        add(group, "rect", x=x, y=TOP - 24, width=BAR, height=BAR, fill=COLOURS[peer])
        add(group, "text", f"over {peer}", x=x + BAR + 5, y=TOP - 14)
    for index, (model, row) in enumerate(panel.items()):
        middle = TOP + ROW * index + ROW // 2
        add(group, "text", model, x=LABEL_WIDTH - 8, y=middle + 4, text_anchor="end")
        for place, (peer, ratio) in enumerate(row.items()):
            y, width = middle - BAR * len(row) // 2 + BAR * place, round(ratio * unit)
            bar = {"x": LABEL_WIDTH, "y": y, "width": width, "height": BAR - 1}
            add(group, "rect", "", **bar, fill=COLOURS[peer])
            end = LABEL_WIDTH + max(width, unit) + 4
            add(group, "text", f"{ratio:.2f}", x=end, y=y + 9, font_size=10)
    level, bottom = LABEL_WIDTH + unit, TOP + ROW * len(panel)
    add(group, "line", x1=level, x2=level, y1=TOP, y2=bottom, stroke="#222", stroke_dasharray=3)
    add(group, "text", "as fast", x=level, y=bottom + 13, text_anchor="middle", font_size=10)


def draw(panels: list[Panel]) -> Element:
    width, height = PANEL_WIDTH * len(panels), TOP + ROW * max(map(len, panels)) + 22
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}")
    svg.attrib |= {"font-family": "sans-serif", "font-size": "12", "fill": "#222"}
    add(svg, "rect", width=width, height=height, fill="white")
    title = "Our speed over each peer's, on one core"
    add(svg, "text", title, x=width // 2, y=20, text_anchor="middle", font_size=14)
    most = max(ratio for panel in panels for row in panel.values() for ratio in row.values())
    for place, panel in enumerate(panels):
        group = add(svg, "g", transform=f"translate({PANEL_WIDTH * place})")
        draw_panel(group, panel, math.floor(LONGEST_BAR / most))
    return svg


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ["jax", "onnx", "output"]:
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    svg = draw([jax_panel(options.jax), onnx_panel(options.onnx)])
    indent(svg)
    options.output.write_text(tostring(svg, encoding="unicode") + "\n")


if __name__ == "__main__":
    main()
