"""Adds to a graph what was recorded of its storages: the module, operator and phase of each."""

import numpy as np

from heapgraph.capture.builder import GraphBuilder
from heapgraph.capture.findings import Findings
from heapgraph.graph.schema import Array, TypeColumn


def add_origins(builder: GraphBuilder, findings: Findings, storages: Array) -> None:
    """Fill in the tables `modules` and `origins`. `storages` has the node of each found range."""
    if not len(findings.rows("origins")):
        return
    graph, texts = builder.view(), builder.texts_of(findings)
    callers, modules = findings.rows("modules").T
    unnamed = np.zeros_like(modules)
    type_names = graph.types[graph.type_of(modules), TypeColumn.NAME]
    builder.tables["modules"] = np.column_stack([callers, unnamed, type_names])

    ranges, rows, operators, phases = findings.rows("origins").T
    of_modules = np.column_stack([modules, np.arange(len(modules)), unnamed, unnamed])
    of_storages = np.column_stack([storages[ranges], rows, texts[operators], texts[phases]])
    builder.tables["origins"] = np.concatenate([of_modules, of_storages])
