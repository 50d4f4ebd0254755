"""The command's side of `heapgraph diagnose`: follows a live job, and looks after its files."""
