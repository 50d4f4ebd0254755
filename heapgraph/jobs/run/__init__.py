"""`heapgraph run`: starts a program, and watches it from inside without its noticing."""
