"""Weak references: the cycles that call for one, and the containers that are made of them."""

from heapgraph.libraries.table import Carrier, Library, PathDescription, Remedy, RemedyCause

BACK_REFERENCES = {
    Carrier.OBJECT: (
        "This refers back to the {owner} that holds it. Store a weak reference instead: "
        "weakref.ref() or weakref.proxy()."
    ),
    Carrier.METHOD: (
        "A bound method refers back to its {owner}. Store a weakref.WeakMethod, or look the method "
        "up when it is called."
    ),
    Carrier.FUNCTION: (
        "This function refers back to the {owner} that holds it. Give it a weakref.ref() to that, "
        "or pass that in each call."
    ),
    Carrier.GENERATOR: (
        "A suspended generator's variables refer back to the {owner} that holds it. Close it when "
        "it is done with, or give it a weakref.proxy()."
    ),
}


def _can_be_weak(path: PathDescription) -> bool:
    """Tell whether the marked reference leads back to an owner, and not through a frame."""
    return path.back_reference is not None and path.back_reference.carrier in BACK_REFERENCES


def _back_reference_advice(path: PathDescription) -> str:
    """Say how to make a path's marked reference to an owner a weak one."""
    found = path.back_reference
    assert found is not None
    return BACK_REFERENCES[found.carrier].format(owner=found.owner)


TABLE = Library(
    remedies=(
        Remedy(
            RemedyCause.KEEPER,
            lambda path: path.keeps_weak_key,
            "This weak dictionary's value keeps its own key, so the entry never goes. Let the "
            "value refer to the key weakly, or remove it when it is done with.",
        ),
        Remedy(
            RemedyCause.KEEPER,
            lambda path: path.ends_in_weak_key,
            "This keeps the key of a weak dictionary's entry alive, and with it the value.",
        ),
        Remedy(RemedyCause.CYCLE, _can_be_weak, _back_reference_advice),
        Remedy(
            RemedyCause.CYCLE,
            lambda path: path.marks_own_closure,
            "An inner function that calls itself is a cycle, with all that it captures. Define it "
            "at the top level, or del it before returning.",
        ),
    ),
    weak_containers=("WeakKeyDictionary", "WeakValueDictionary", "WeakSet"),
)
