import subprocess
import sys

import pytest
from support import TESTS, needs_autograd


@needs_autograd
@pytest.mark.slow
def test_dropping_the_cut_frees_what_was_promised_and_keeping_any_of_it_does_not():
    script = TESTS / "scripts" / "random_cuts.py"
    result = subprocess.run([sys.executable, script, "0", "40"], capture_output=True, text=True)
    assert result.stdout == "garbage reachable uncollectable\n", result.stderr
