"""A picture in Graphviz's DOT language."""

from heapgraph._wording import counted
from heapgraph.render.captions import arrow_text, box_lines, tooltip
from heapgraph.results.picture import Picture

BOX_STYLES = {
    "object": 'fillcolor="#ffffff"',
    "root": 'fillcolor="#e8ebf0", color="#1b2230", penwidth=1.5',
    "tensor": 'fillcolor="#e3edff", color="#2f62d0"',
    "storage": 'fillcolor="#2f62d0", color="#2f62d0", fontcolor="#ffffff"',
}
ARROW_STYLES = {
    "path": 'color="#1b2230"',
    "cut": 'color="#c22f3e", fontcolor="#c22f3e", penwidth=2.5',
    "gap": 'color="#1b2230", style=dashed',
    "other": 'color="#9aa3b2", fontcolor="#5a6475"',
}
# Graphviz expands backslash escapes and character entities, even inside quotes.
ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "&": "&amp;"})


def _dot_string(*lines: str) -> str:
    return '"' + "\n".join(filter(None, lines)).translate(ESCAPES) + '"'


def to_dot(picture: Picture) -> str:
    lines = [
        'node [shape=box, style="rounded,filled", color="#9aa3b2", fontname=Arial, fontsize=11]',
        "edge [fontname=Courier, fontsize=10]",
    ]
    if picture.is_truncated:
        note = f"Cut off at {counted(len(picture.boxes), 'node')}; raise max_nodes to see more."
        lines.append(f"graph [label={_dot_string(note)}, fontname=Arial, fontsize=11]")
    for node, box in picture.boxes.items():
        # A tooltip's escapes are expanded twice.
        tip = _dot_string(tooltip(box).replace("\\", "\\\\"))
        label = _dot_string(*box_lines(box))
        lines.append(f"{node} [label={label}, tooltip={tip}, {BOX_STYLES[box.kind]}]")
    for arrow in picture.arrows:
        label, style = _dot_string(arrow_text(arrow)), ARROW_STYLES[arrow.kind]
        lines.append(f"{arrow.source} -> {arrow.target} [label={label}, {style}]")
    return "digraph heapgraph {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"
