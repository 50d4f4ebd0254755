"""The processes of a job side by side: who grew, who stands out, and each holder in each."""

from collections.abc import Mapping

from heapgraph._wording import counted, format_bytes, format_duration, format_size, printable
from heapgraph.render.html.answer_store import stub
from heapgraph.render.html.answers import left_out, notes
from heapgraph.render.html.markup import Content, Html, data, link, styled, tag
from heapgraph.render.html.page import Section
from heapgraph.render.html.tables import table_card
from heapgraph.render.text.comparison import outlier_line, process_name
from heapgraph.render.text.lines import command
from heapgraph.results.comparison import ComparisonDetails, Digest, MergedHolder
from heapgraph.results.report import holder_key

MOST_PROCESSES, MOST_COLUMNS, MOST_HOLDERS, MOST_OUTLIERS = 200, 16, 20, 5


class ProcessTables:
    """A process goes by its position in the comparison."""

    def __init__(
        self, details: ComparisonDetails, keys: Mapping[int, set[str]], directory: str
    ) -> None:
        """`keys` has those of each process that has its own part of the report."""
        self._details, self._keys, self._directory = details, keys, directory
        self._stubs: dict[str, list[object]] = {}
        self._outliers = {(id(each.process), each.fingerprint) for each in details.outliers}

    def _position(self, process: Digest) -> int:
        return next(at for at, each in enumerate(self._details.processes) if each is process)

    def _to_command(
        self, title: str, arguments: list[object], text: Content, is_whole: bool = True
    ) -> Html:
        self._stubs[key := f"p{len(self._stubs)}"] = stub(title, arguments, is_whole=is_whole)
        return link(key, text)

    def _to_process(self, at: int) -> Html:
        process = self._details.processes[at]
        name = process_name(process, self._details)
        if at in self._keys:
            return tag("a", name, href=f"#process={at}")
        return self._to_command(name, ["report", process.file, "-o", f"{process.pid}.html"], name)

    def _to_holder(self, at: int, fingerprint: str, text: Content) -> Html:
        process, key = self._details.processes[at], holder_key(fingerprint)
        if key in self._keys.get(at, ()):
            return tag("a", text, href=f"#process={at}&answer={key}&at=processes")
        holder = process.holders[fingerprint]
        title = f"{holder.expression}, in {process_name(process, self._details)}"
        argument, is_whole = holder.target
        return self._to_command(title, ["retainers", process.file, argument], text, is_whole)

    def _growth(self, at: int) -> Content:
        process = self._details.processes[at]
        if (growth := process.growth) is None:
            return ""
        pace = f"in {format_duration(growth.seconds)}{', steadily' * growth.is_steady}"
        text = (
            tag("b", f"+{format_size(growth.nbytes)}"),
            f" {pace}: ",
            tag("code", growth.expression),
        )
        if at in self._keys:
            return tag("a", text, href=f"#process={at}&at=timeline&timeline=")
        return self._to_command(
            growth.expression, ["timeline", self._directory, "--pid", process.pid], text
        )

    def _shown(self, most: int) -> list[int]:
        """Those with their own part first, and then the largest."""
        processes = self._details.processes
        ranked = sorted(
            range(len(processes)), key=lambda at: (at not in self._keys, -processes[at].nbytes)
        )
        return sorted(ranked[:most])

    def _process_table(self) -> Html:
        details, shown = self._details, self._shown(MOST_PROCESSES)
        rows = [
            [
                tag("span.fold", self._to_process(at), style=f"--depth:{details.depths[at]}"),
                format_bytes(details.processes[at].bytes_by_device or {}),
                *[self._growth(at)] * bool(details.grown),
            ]
            for at in shown
        ]
        listing = command("summary", self._directory, "-n", len(details.processes))
        rest = left_out(len(details.processes) - len(shown), "smaller one", command=listing)
        return table_card(
            ["Process", "Tensors and arrays", *["Grew"] * bool(details.grown)], rows, 0, rest
        )

    def _size(self, holder: MergedHolder, at: int) -> Content:
        if not (nbytes := holder.sizes[at]):
            return "?" if nbytes is None else ""
        is_outlier = (id(self._details.processes[at]), holder.fingerprint) in self._outliers
        text = tag("b.outlier", format_size(nbytes)) if is_outlier else format_size(nbytes)
        return self._to_holder(at, holder.fingerprint, text)

    def _heading(self, at: int) -> str:
        """A rank's workers come after it, and have its number too."""
        processes, process = self._details.processes, self._details.processes[at]
        is_rank = process.rank is not None and all(p.rank != process.rank for p in processes[:at])
        return f"rank {process.rank}" if is_rank else f"pid {process.pid}"

    def _holder_table(self) -> Html:
        details, columns = self._details, self._shown(MOST_COLUMNS)
        headings = list(map(self._heading, columns))
        rows = [
            [
                *(self._size(holder, at) for at in columns),
                [
                    tag("code", holder.largest.expression),
                    tag("span.hint", f" {holder.largest.role}"),
                ],
            ]
            for holder in details.holders[:MOST_HOLDERS]
        ]
        listing = command("summary", self._directory, "--json")
        rest = [
            left_out(len(details.holders) - len(rows), "smaller holder", command=listing),
            left_out(len(details.processes) - len(columns), "more column", command=listing),
        ]
        return table_card([*headings, "Holder"], rows, len(columns), rest)

    def section(self, failures: list[str]) -> Section:
        """`failures` say why some files were skipped."""
        details = self._details
        outliers = [
            tag(
                "p.pin",
                self._to_holder(
                    self._position(each.process),
                    each.fingerprint,
                    styled(outlier_line(each, details)),
                ),
            )
            for each in details.outliers[:MOST_OUTLIERS]
        ]
        content = [
            outliers,
            self._process_table(),
            self._holder_table() if details.holders else None,
        ]
        skipped = [
            printable(f"A file was skipped: {why}", 1000) for why in failures[:MOST_OUTLIERS]
        ]
        content += [notes(details.notes + skipped), data("process-commands", self._stubs)]
        hint = f"{counted(len(details.processes), 'process', 'es')}. Choose one to see its report."
        return Section("processes", "Processes", hint, content)
