"""What the entry guard turns off, so that torch neither traces nor compiles heapgraph's code."""

# Modes and transforms see only calls into torch, so `Api.without_overrides` sees to those.
SETTINGS = (
    ("torch._C", None, "_dynamo.eval_frame.set_eval_frame"),
    ("torch._C", "_get_tracing_state", "_set_tracing_state"),
)
MARKS = {"_torchdynamo_disable": True}  # a graph break, not an inlined call
