"""Live process to graph: the native walker, the roots, and one adapter per array library."""
