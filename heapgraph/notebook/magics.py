"""%heapgraph and %%heapgraph.

They display their answers and return nothing, since IPython would keep a returned value in `Out`.
"""

import ast
import importlib
from types import FunctionType
from typing import Any

from heapgraph._snapshot import snapshot
from heapgraph._wording import printable
from heapgraph.analysis.diff.compare import diff
from heapgraph.analysis.retainers.targets import memory_of
from heapgraph.diagnoses.api import diagnose
from heapgraph.diagnoses.saved import SampleHistory
from heapgraph.graph.errors import NotInSnapshotError
from heapgraph.graph.search import ids
from heapgraph.results.base import Result, details_of

MAX_INSTANCES = 1000
NO_ARGUMENTS = "%%heapgraph takes no arguments; start the code on the next line"


def _display(value: object, raw: bool = False) -> None:
    importlib.import_module("IPython.display").display(value, raw=raw)


def _display_as_text_and_html(answer: Result) -> None:
    _display({"text/plain": str(answer), "text/html": answer._repr_html_()}, raw=True)


def _usage_error(message: str) -> Exception:
    """Make IPython's UsageError, which it prints briefly and does not keep as the last error."""
    error: Exception = importlib.import_module("IPython.core.error").UsageError(message)
    return error


def _is_step(value: object) -> bool:
    """Tell whether a value is a plain function that can be called without arguments."""
    if type(value) is not FunctionType:
        return False
    code = value.__code__
    has_keywords = code.co_kwonlyargcount == len(value.__kwdefaults__ or ())
    return code.co_argcount == len(value.__defaults__ or ()) and has_keywords


def _instances_answer(kind: Any) -> Result | None:
    """Return what keeps all the instances of a type, or of a type's name; None without any."""
    seen = snapshot()
    instances = seen.find(kind)[:MAX_INSTANCES]
    return seen.retainers(*instances) if instances else None


def _explain(expression: str, variables: dict[str, Any], local_ns: Any) -> Result | str:
    """Evaluate an expression, and return the answer about its value, or an error message.

    The error is not raised, since its traceback would keep this frame and the value.
    """
    try:
        value = eval(expression, variables, local_ns)
    except Exception as error:
        is_name = isinstance(error, NameError) and expression.replace(".", "_").isidentifier()
        found = _instances_answer(expression) if is_name else None
        return found or f"cannot evaluate {expression}: {type(error).__name__}: {error}"
    if _is_step(value):
        return diagnose(value)
    if issubclass(type(value), type) and (found := _instances_answer(value)):
        return found
    seen = snapshot()
    details = details_of(seen)
    try:
        return seen.retainers(value)
    except NotInSnapshotError:
        assert details.live is not None
        node = details.live.node_of(value)
    # A view such as x[0] exists only here, but its memory may have other holders.
    target = int(memory_of(details.heap, ids(node))[0]) if node >= 0 else node
    if target >= 0 and details.heap.visible[target]:
        return seen.retainers(seen.node(target))
    return f"nothing keeps {expression} alive: the expression makes a new object"


def _run_cell_and_show_diff(shell: Any, cell: str) -> None:
    source = shell.transform_cell(cell)
    filename = shell.compile.cache(source, shell.execution_count, raw_code=cell)
    tree = shell.transform_ast(shell.compile.ast_parse(source, filename))
    last = tree.body[-1] if tree.body else None
    shown = None
    if isinstance(last, ast.Expr) and not shell.displayhook.semicolon_at_end_of_expression(source):
        shown = shell.compile(ast.Expression(last.value), filename, "eval")
        tree.body.pop()
    statements = shell.compile(tree, filename, "exec")

    earlier, value = snapshot(), None
    try:
        exec(statements, shell.user_global_ns, shell.user_ns)
        if shown is not None:
            value = eval(shown, shell.user_global_ns, shell.user_ns)
    finally:
        # Before anything is displayed, which has a memory of its own.
        later = details_of(snapshot())
        change = diff(later.attribution(), details_of(earlier).attribution(), in_shell=True)
        if value is not None:
            _display(value)
        _display_as_text_and_html(change)


def load_ipython_extension(shell: Any) -> None:
    """Register the `%heapgraph` and `%%heapgraph` magics. `%load_ext heapgraph` calls this."""
    magic, history = importlib.import_module("IPython.core.magic"), SampleHistory()

    def heapgraph(line: str, cell: str | None = None, local_ns: Any = None) -> None:
        """What holds tensors' memory.

        %heapgraph         the largest holders, and the diagnosis from all such calls so far
        %heapgraph EXPR    what keeps the value of EXPR alive, and what to drop
        %heapgraph TYPE    the same of a type's instances
        %heapgraph STEP    calls a function that takes no arguments, and says whether it leaks
        %%heapgraph        runs the cell, and shows what it left behind
        """
        expression = line.strip()
        if expression.startswith("#"):
            expression = ""
        if cell is not None:
            if expression:
                raise _usage_error(NO_ARGUMENTS)
            _run_cell_and_show_diff(shell, cell)
            return
        if not expression:
            _display_as_text_and_html(seen := snapshot())
            _display_as_text_and_html(history.diagnose_with(seen))
            return
        answer = _explain(expression, shell.user_global_ns, local_ns)
        if isinstance(answer, str):
            raise _usage_error(printable(answer, 500))
        _display_as_text_and_html(answer)

    function = magic.no_var_expand(magic.needs_local_scope(heapgraph))
    shell.register_magic_function(function, "line_cell", "heapgraph")
