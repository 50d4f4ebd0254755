"""The mark and the advice of small planted leaks, which are the same wherever the code lies."""

import json
import shutil
import subprocess
import sys

import pytest
from support import TESTS

pytestmark = pytest.mark.xdist_group("marks")

ENTRY_OF_ATEXIT = sys.version_info >= (3, 14)  # which keeps its callbacks in a list
WEAK = "refers back to the Whole that holds it. Store a weak reference"
# The names in the cut, and words of the advice.
EXPECTED = {
    "member_points_back": ([".teacher"], WEAK),
    "members_of_two_classes_point_back": ([".teacher"], WEAK),
    "adopted_part_points_back": ([".whole"], WEAK),
    "made_part_points_back": ([".above"], WEAK),
    "part_with_the_memory_points_back": ([".home"], "back to the Part"),
    "later_line_points_back": ([".second"], "back to the Part"),
    "own_method": (["[0]"], "WeakMethod"),
    "own_closure": (["[0]"], "This function refers back to the Whole"),
    "own_generator": ([".stream"], "suspended generator"),
    "own_frame": ([".where"], "A stored frame"),
    "owner_in_a_handlers_arguments": (["[0]"], WEAK),
    "cache_made_of_a_method": ([".cached"], "WeakMethod"),
    "kept_member_points_back": ([".teacher"], WEAK),
    "at_exit": (["(atexit callback)"], "unregister"),
    "argument_at_exit": (["(atexit arguments)"], "unregister"),
    "signal_handler": (["(SIGUSR1 handler)"], "signal.signal()"),
    "waiting_task": (["(internal)"], "cancel()"),
    "self_in_an_unbounded_cache": (["(key)"], "This unbounded cache has self in its key"),
    "self_in_a_bounded_cache": (["(key)"], "This bounded cache has self in its key"),
    "self_in_a_decorators_dict": (["(key)"], "This cache has self in its key"),
    "self_in_a_decorating_objects_dict": (["(key)"], "as cached_property does"),
    "unbounded_cache": (["['a name']"], "This cache is unbounded"),
    "bounded_cache": (["[7] (result)"], "This cache is bounded"),
    "cached_constant": (["[()]"], ""),
    "weak_value_has_its_key": ([".subject"], "keeps its own key"),
    "weak_value_has_its_key_beside_the_memory": (["[2]"], "keeps its own key"),
    "many_weak_values_have_their_keys": ([".subject"], "keeps its own key"),
    "weak_keys_pile_up": (["[0]"], "keeps the key of a weak dictionary's entry"),
    "entries_of_a_private_dict": ([f"['id-{number}']" for number in range(3)], ""),
    "only_entry_of_a_table": (["['predict']"], ""),
    "one_entry_of_a_mixed_table": (["['predict']"], ""),
    "class_keeps_its_instances": (["[0]", "[1]"], "A class's collection"),
    "private_global": (["._kept"], ""),
    "default_argument": (["[0]"], "Default to None"),
    **{
        f"attribute_named_{name}": ([".table"], "")
        for name in ("teacher", "owner", "last", "weights", "_private")
    },
    "running_variable": (["variable"], ""),
}


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """The answers from a checkout, and those from site-packages."""
    found = []
    for name in ("checkout", "site-packages"):
        folder = tmp_path_factory.mktemp("marks") / name
        folder.mkdir()
        shutil.copy(TESTS / "leaks" / "programs" / "marks.py", folder)
        code = f"import sys; sys.path.insert(0, {str(folder)!r}); import marks; marks.main()"
        result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        found.append(json.loads(result.stdout))
        assert set(found[-1]) == set(EXPECTED)
    return found


@pytest.mark.parametrize("name", EXPECTED)
def test_the_mark_and_the_advice_do_not_depend_on_where_code_is_installed(name, answers):
    (cut, words), (checkout, installed) = EXPECTED[name], (each[name] for each in answers)
    if ENTRY_OF_ATEXIT and name.endswith("at_exit"):  # its position depends on the imports
        assert len(checkout["cut"]) == 1
    else:
        assert checkout["cut"] == cut, checkout["text"]
    assert words in checkout["advice"] if words else not checkout["advice"], checkout["text"]
    assert installed["cut"] == checkout["cut"], installed["text"]
    assert installed["advice"] == checkout["advice"], installed["text"]
