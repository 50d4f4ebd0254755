"""The memory layouts of other libraries' structs, which heapgraph is not compiled against."""
