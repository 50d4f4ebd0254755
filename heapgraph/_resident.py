"""Makes importable the modules that `heapgraph run` has loaded into this process, if it has.

So a job that imports heapgraph itself has one monitor thread, and one table of signal handlers.
"""

import sys

from heapgraph._guard import RESIDENT

for _name, _module in RESIDENT.items():
    sys.modules[_name] = _module
    if _name.count(".") == 1:
        setattr(sys.modules[__package__], _name.partition(".")[2], _module)
