"""The frame of the icicles, and their boxes as data for the script that draws them."""

from dataclasses import astuple

from heapgraph._wording import PYTHON, printable
from heapgraph.render.html.markup import embed, tag
from heapgraph.render.html.page import Section
from heapgraph.results.report import Icicle

CELL_KINDS = {
    "object": "object",
    "model": "model or optimizer",
    "tensor": "tensor or storage",
    "autograd": "autograd graph",
    "cycle": "held only by a cycle",
    "shared": "also held from elsewhere",
}


def owners_section(icicles: list[Icicle], first: str) -> Section:
    """Render the section with an icicle chart for each device, opening on the device `first`."""
    icicles = sorted(icicles, key=lambda tree: tree.device != printable(first))
    names = ("Python objects" if tree.device == PYTHON else tree.device for tree in icicles)
    buttons = (tag("button.plain", name, type="button") for name in names)
    legend = (tag(f"li.is-{kind}", text) for kind, text in CELL_KINDS.items())
    trees = [{"name": tree.device, "cells": list(map(astuple, tree.cells))} for tree in icicles]
    card = tag(
        "div.card.icicle",
        tag("div.tools", tag("div.measures", buttons), tag("ul.legend", legend)),
        tag("div.cells", role="group", aria_label="The tree of owners. The arrow keys move."),
        tag("p.chosen", role="status"),
        tag("div.table.contents"),
        embed("icicles", trees),
    )
    hint = "Each byte counts once, under its owner. Click a box to zoom, and again for its answer."
    return Section("owners", "Owners", hint, card)
