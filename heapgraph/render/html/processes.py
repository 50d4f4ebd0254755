"""The processes of a job side by side: who grew, who stands out, and each holder in each."""

from collections.abc import Mapping

from heapgraph._wording import counted, format_bytes, format_size
from heapgraph.render.html.answer_store import stub
from heapgraph.render.html.answers import left_out, notes
from heapgraph.render.html.markup import Content, Html, embed, link, styled, tag
from heapgraph.render.html.page import Section
from heapgraph.render.html.tables import table_card
from heapgraph.render.text.comparison import outlier_line, pace_text, process_name
from heapgraph.render.text.layout import command
from heapgraph.results.comparison import ComparisonDetails, MergedHolder
from heapgraph.results.report import holder_key

MAX_PROCESSES, MAX_COLUMNS, MAX_HOLDERS, MAX_OUTLIERS = 200, 16, 20, 5


class ProcessTables:
    """Renders the tables that compare processes. `at` is a process's position in the comparison."""

    def __init__(
        self, details: ComparisonDetails, keys: Mapping[int, set[str]], directory: str
    ) -> None:
        """Take in `keys` the answers' keys of each process that has its own view."""
        self._details, self._keys, self._directory = details, keys, directory
        self._stubs: dict[str, list[object]] = {}
        self._outliers = {(id(each.process), each.fingerprint) for each in details.outliers}

    def _link_to_command(
        self, title: str, arguments: list[object], text: Content, is_whole: bool = True
    ) -> Html:
        self._stubs[key := f"p{len(self._stubs)}"] = stub(title, arguments, is_whole)
        return link(key, text)

    def _link_to_process(self, at: int) -> Html:
        process = self._details.processes[at]
        name = process_name(process, self._details)
        if at in self._keys:
            return tag("a", name, href=f"#process={at}")
        output = f"{process.pid}.html"
        return self._link_to_command(name, ["report", process.file, "-o", output], name)

    def _link_to_holder(self, at: int, fingerprint: str, text: Content) -> Html:
        """Make a hyperlink to a holder's answer, or to its command if the report lacks that."""
        process, key = self._details.processes[at], holder_key(fingerprint)
        if key in self._keys.get(at, ()):
            return tag("a", text, href=f"#process={at}&answer={key}&at=processes")
        holder = process.holders[fingerprint]
        title = f"{holder.expression}, in {process_name(process, self._details)}"
        argument, is_whole = holder.target
        return self._link_to_command(title, ["retainers", process.file, argument], text, is_whole)

    def _growth_cell(self, at: int) -> Content:
        process = self._details.processes[at]
        if (growth := process.growth) is None:
            return ""
        amount = tag("b", f"+{format_size(growth.nbytes)}")
        text = amount, f" {pace_text(growth)}: ", tag("code", growth.expression)
        if at in self._keys:
            return tag("a", text, href=f"#process={at}&at=timeline&timeline=")
        arguments: list[object] = ["timeline", self._directory, "--pid", process.pid]
        return self._link_to_command(growth.expression, arguments, text)

    def _processes_shown(self, limit: int) -> list[int]:
        """Pick at most `limit` processes: those with their own view, and then the largest."""
        sizes = [each.nbytes for each in self._details.processes]
        ranked = sorted(range(len(sizes)), key=lambda at: (at not in self._keys, -sizes[at]))
        return sorted(ranked[:limit])

    def _process_table(self) -> Html:
        details, shown = self._details, self._processes_shown(MAX_PROCESSES)
        has_growth = bool(details.grown)
        rows = [
            [
                tag("span.fold", self._link_to_process(at), style=f"--depth:{details.depths[at]}"),
                format_bytes(details.processes[at].bytes_by_device or {}),
                *([self._growth_cell(at)] if has_growth else []),
            ]
            for at in shown
        ]
        listing = command("summary", self._directory, "-n", len(details.processes))
        rest = left_out(len(details.processes) - len(shown), "smaller one", command=listing)
        headings = ["Process", "Tensors and arrays", *(["Grew"] if has_growth else [])]
        return table_card(headings, rows, 0, rest)

    def _holder_size_cell(self, holder: MergedHolder, at: int) -> Content:
        if not (nbytes := holder.sizes[at]):
            return "?" if nbytes is None else ""
        is_outlier = (id(self._details.processes[at]), holder.fingerprint) in self._outliers
        text = tag("b", format_size(nbytes)) if is_outlier else format_size(nbytes)
        return self._link_to_holder(at, holder.fingerprint, text)

    def _column_heading(self, at: int) -> str:
        """Name a process by its rank; or by its pid, if it has none or is a rank's later worker."""
        processes, process = self._details.processes, self._details.processes[at]
        is_rank = process.rank is not None and all(p.rank != process.rank for p in processes[:at])
        return f"rank {process.rank}" if is_rank else f"pid {process.pid}"

    def _holder_table(self) -> Html:
        details, columns = self._details, self._processes_shown(MAX_COLUMNS)
        headings = list(map(self._column_heading, columns))
        rows = []
        for each in details.holders[:MAX_HOLDERS]:
            name = tag("code", each.largest.expression), tag("span.hint", f" {each.largest.role}")
            rows.append([*(self._holder_size_cell(each, at) for at in columns), name])
        listing = command("summary", self._directory, "--json")
        rest = [
            left_out(len(details.holders) - len(rows), "smaller holder", command=listing),
            left_out(len(details.processes) - len(columns), "more column", command=listing),
        ]
        return table_card([*headings, "Holder"], rows, len(columns), rest)

    def section(self) -> Section:
        details, content = self._details, list[Content]()
        for outlier in details.outliers[:MAX_OUTLIERS]:
            at = next(at for at, each in enumerate(details.processes) if each is outlier.process)
            line = styled(outlier_line(outlier, details))
            content.append(tag("p.pin", self._link_to_holder(at, outlier.fingerprint, line)))
        content += [self._process_table(), self._holder_table() if details.holders else None]
        content += [notes(details.notes), embed("process-commands", self._stubs)]
        hint = f"{counted(len(details.processes), 'process', 'es')}. Choose one to see its report."
        return Section("processes", "Processes", hint, content)
