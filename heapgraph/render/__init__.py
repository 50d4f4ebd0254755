"""Shows results as text and as HTML, from their fields alone.

Importing this package is what lets a result print itself and display in Jupyter.
"""

from heapgraph.results.base import DISPLAY, Result


def _text(result: Result) -> str:
    from heapgraph.render.text.dispatch import text_of

    return text_of(result)


def _text_in_pre_element(result: Result) -> str:
    from html import escape

    return f'<pre style="line-height:1.35">{escape(str(result))}</pre>'


DISPLAY.as_text, DISPLAY.as_html = _text, _text_in_pre_element
