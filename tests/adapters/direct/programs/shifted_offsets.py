"""Prints each offset of the layout that the check accepts although it is wrong."""

import warnings
from dataclasses import replace

import torch

from heapgraph.adapters.torch.api import Api
from heapgraph.adapters.torch.direct.check import check
from heapgraph.adapters.torch.direct.measuring import LayoutMeasurer
from heapgraph.adapters.torch.direct.probes import LayoutMismatch, ProbeMaker

warnings.simplefilter("ignore")
maker = ProbeMaker(Api(torch))
layout = LayoutMeasurer(maker).measure()
check(maker, layout)
for name, offset in vars(layout.at).items():
    try:
        check(maker, replace(layout, at=replace(layout.at, **{name: offset + 8})))
    except LayoutMismatch:
        continue
    print(name)
print(len(vars(layout.at)), "offsets")
