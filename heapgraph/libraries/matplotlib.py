"""matplotlib."""

from heapgraph.libraries.table import Keeper, Library

TABLE = Library(
    only_with=("matplotlib",),
    packages=("matplotlib",),
    keepers=(
        Keeper(
            "Gcf",
            "figs",
            "pyplot keeps every figure until it is closed. Call plt.close(figure).",
            ("figure", "subplots", "subplot_mosaic"),
        ),
    ),
    registry_homes=(("matplotlib._pylab_helpers", "Gcf", "figs"),),
    bookkeeping_modules=("matplotlib",),
)
