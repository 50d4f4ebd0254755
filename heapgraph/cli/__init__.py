"""The `heapgraph` command."""
