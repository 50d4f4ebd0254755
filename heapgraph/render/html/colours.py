"""The classes of colour in a report. A role has the same one in every section."""

from heapgraph.render.text.modules import ROLES

TONES = 8  # for what has no role; none of them is red


def colour_of(role: str, number: int | None = None) -> str:
    """Return the class of a role; without one, that of the `number`th item of a chart, or grey."""
    if role in ROLES:
        return f"role-{role.replace(' ', '-')}"
    return "role-other" if number is None else f"tone-{number % TONES}"
