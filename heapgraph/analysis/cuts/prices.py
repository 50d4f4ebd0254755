"""The price of dropping each kind of reference, which is lowest for the likeliest mistake.

References that accumulate or outlive their use are cheap; an object's own parts are dear. Only the
order of the numbers matters, and roughly how many of one outweigh another.
"""

import math

COPY = 0.001  # that a running statement has, which no answer marks
CACHED_SELF = 2  # an object may be in the caches of all its methods
KNOWN_LEAK = 10
HOOK = 50
KEPT_BY_LIBRARY = 60  # which has a call that lets go
STORED_EXCEPTION = 80
LEFT_OVER = 85  # a result with its autograd graph, or a stale copy of a variable
ENTRY = 100  # less a little for each doubling of the container
PENDING = 120  # a task or a timer, which cancelling empties
LIKE_FIELD = 140  # of a small dict: a tensor, or one of several values of one type
GRADIENT = 200
BACK_REFERENCE = 220
RECORD_FIELD = 240  # of any other small dict, which may as well be a table that is in use
ATTRIBUTE = 250
CLOSURE_VARIABLE = 280
VARIABLE = 300
GENERATOR_VARIABLE = 310
ENCAPSULATED = 400  # private to an object that another package holds
SELF = 600
IN_USE = 1_400  # by a known library's running call, which no answer marks
LIBRARY_DETAIL = 1_500  # an entry that only a known library can drop
LIBRARY_FIELD = 1_600  # the same for an attribute or a variable
LASTING = 5_000
OWN_PART = 10_000
DEFINITION = 100_000
IMPOSSIBLE = math.inf
