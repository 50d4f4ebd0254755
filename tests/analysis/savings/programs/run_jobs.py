"""Runs each script in a fork of its own, so that torch is imported once for them all."""

import gc
import os
import runpy
import sys
import traceback

import torch._dynamo
import workshop

import heapgraph

torch.set_num_threads(1)
heapgraph.diagnose(heapgraph.snapshot())  # so that no fork has to import or calibrate
gc.freeze()
for path in sys.argv[1:]:
    if not (pid := os.fork()):
        workshop.IS_MENDED = path.endswith("mended.py")
        try:
            runpy.run_path(path, run_name="__main__")
        except Exception:
            traceback.print_exc()
        os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0, path
