"""How the names of heapgraph's files end. A job under `run` needs these without numpy."""

SNAPSHOT = ".heapgraph"
DIGESTS = "-digests.jsonl.gz"
