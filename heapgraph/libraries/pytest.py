"""pytest."""

from heapgraph.libraries.table import Keeper, Library

PARAMETERS = (
    "pytest keeps a test's parameters until the session ends. Pass a shape or a function, and make "
    "the tensor in the test."
)

TABLE = Library(
    only_with=("_pytest",),
    packages=("_pytest", "pytest", "pluggy"),
    keepers=(
        Keeper("Mark", "args", PARAMETERS),
        *(Keeper(name, "params", PARAMETERS) for name in ("CallSpec", "CallSpec2")),
        Keeper(
            "FixtureDef",
            "cached_result",
            "pytest keeps a fixture's value until its scope ends. Give it a narrower scope.",
            is_container=False,
            unless=("_scope", "_pytest.scope", "Scope", "_member_map_", "Function"),
        ),
    ),
    bookkeeping_modules=("_pytest", "pluggy"),
    recording_attributes=(("LogCaptureHandler", "records"), ("LogCaptureHandler", "stream")),
    bounded_places=(("warnings", "_showwarnmsg_impl", "__self__"),),
)
