"""IPython, and the Jupyter kernel around it."""

from heapgraph.libraries.table import Library, Remedy, RemedyCause, patterns

LAST_OUTPUT = r"_{1,3}|_\d+"
OUTPUT_CACHE = r"_oh|Out|output_hist"

TABLE = Library(
    only_with=("IPython",),
    packages=("IPython", "ipykernel", "jupyter_client", "traitlets", "zmq"),
    remedies=(
        Remedy(
            RemedyCause.SESSION,
            lambda path: path.has_name(r"(Interactive|Syntax)TB"),
            "IPython keeps the last traceback, and its frames. Call heapgraph.clear_tracebacks().",
        ),
        Remedy(
            RemedyCause.SESSION,
            lambda path: path.has_name(LAST_OUTPUT) or path.has_name(OUTPUT_CACHE),
            "IPython keeps what a cell displayed, unless the line ends with ';'. Run "
            "%reset -f out, and then get_ipython().user_ns_hidden.update(_='', __='', ___='').",
        ),
    ),
    cell_files=patterns(r"In\[(\d+)\]"),
    leaking_names=patterns(LAST_OUTPUT),
    leaking_containers=patterns(OUTPUT_CACHE),
    shell_packages=("IPython", "ipykernel", "jupyter_client", "traitlets", "tornado", "zmq"),
)
