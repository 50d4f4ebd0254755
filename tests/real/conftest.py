"""These tests run under `make test-real`, which installs the releases that they need."""

import os

collect_ignore_glob = [] if os.environ.get("HEAPGRAPH_REAL") else ["test_*.py"]
