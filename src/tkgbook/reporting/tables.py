"""Tables of recorded metrics, with the matching published values under them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from statistics import mean, stdev
from typing import Any, NamedTuple

from tkgbook.experiments.chapters import CONTROL
from tkgbook.experiments.published import Published, find_published, list_published_only
from tkgbook.models.registry import PROFILES, get_model_class
from tkgbook.records import get_run_seconds, metric
from tkgbook.results import Result, select_profile
from tkgbook.tasks import Protocol

HEADINGS = {"mrr": "MRR", "micro_f1": "Micro F1", "average_precision": "Average precision"}
HEADINGS |= {"weighted_f1": "Weighted F1", "weighted_f2": "F2", "weighted_recall": "Recall"}
HEADINGS |= {f"hits@{k}": f"Hits@{k}" for k in (1, 3, 10)}
METRICS_WITH_SPREAD = ("mrr", "weighted_f1", "micro_f1", "average_precision")


class Cell(NamedTuple):
    """A table cell: its text, with optional lines under it and an optional link."""

    text: str
    subtexts: Sequence[str] = ()  # small lines under the text, such as published values
    link: str | None = None  # a URL, relative to the page


@dataclass
class Table:
    """A table of plain-text cells. A row of one cell is a section heading."""

    header: Sequence[str]
    rows: list[Sequence[str | Cell]] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)  # the sources of its values
    notes: list[str] = field(default_factory=list)
    text_columns: int = 1  # left-aligned; the remaining columns are numeric
    citations: dict[str, int] = field(default_factory=dict)  # each source's footnote number

    def cite_source(self, published: Published) -> int:
        """Return the footnote number of the source of `published`, adding it if it is new."""
        return self.citations.setdefault(published.citation, len(self.citations) + 1)

    def to_html(self) -> str:
        """Return the table as HTML, with all text escaped."""
        lines = ["<thead>", self._render_row(self.header, "th"), "</thead><tbody>"]
        for row in self.rows:
            section_start = f'<tr><th class="section" colspan="{len(self.header)}">'
            section = f"{section_start}<span>{_render_cell(row[0])}</span></th></tr>"
            lines.append(section if len(row) == 1 else self._render_row(row, "td"))
        return '<div class="scroll"><table>' + "\n".join(lines) + "</tbody></table></div>"

    def _render_row(self, cells: Iterable[str | Cell], tag: str) -> str:
        starts = [f'<{tag} class="words">'] * self.text_columns + [f"<{tag}>"] * len(self.header)
        pairs = zip(starts, cells, strict=False)
        return (
            "<tr>"
            + "".join(f"{start}{_render_cell(cell)}</{tag}>" for start, cell in pairs)
            + "</tr>"
        )


def _render_cell(cell: str | Cell) -> str:
    cell = cell if isinstance(cell, Cell) else Cell(cell)
    text = escape(cell.text)
    if cell.link:
        text = f'<a href="{escape(cell.link)}">{text}</a>'
    # <br> and <em> keep the lines apart in JupyterLab, which lacks the book's style sheet.
    return text + "".join(f"<br><small><em>{escape(line)}</em></small>" for line in cell.subtexts)


def list_percentages(
    results: Sequence[Result], protocol: Protocol, **selection: Any
) -> list[float]:
    """Return a metric in percent per record that has it. `selection` is as for `records.metric`."""
    values = (metric(r.record, protocol, **selection) for r in results if r.record)
    return [100 * value for value in values if value is not None]


def average_metric(results: Sequence[Result], protocol: Protocol, **selection: Any) -> float | None:
    """Return the mean of `list_percentages`, or None if no record has the metric."""
    values = list_percentages(results, protocol, **selection)
    return mean(values) if values else None


def format_score(results: Sequence[Result], protocol: Protocol, **selection: Any) -> str:
    """Return the mean over seeds as text, with the standard deviation for the main metrics.

    The text is "not run" if no result has a record, and a dash if no record has the metric.
    """
    values = list_percentages(results, protocol, **selection)
    if not values:
        return "–" if any(result.record for result in results) else "not run"
    has_spread = len(values) > 1 and selection.get("name", "mrr") in METRICS_WITH_SPREAD
    spread = f" ± {stdev(values):.1f}" if has_spread else ""
    return f"{mean(values):.1f}{spread}" + " (stale)" * any(r.origin == "stale" for r in results)


def format_published(value: float | None) -> str:
    """Return a published fraction in percent. The epsilon makes a tie such as 53.35 round up."""
    return "–" if value is None else f"{100 * value + 1e-9:.1f}"


def split_by_profile(label: str, results: Sequence[Result]) -> dict[str, Sequence[Result]]:
    """Return a table row by its label. Where the other profile has records, return both rows."""
    profile = results[0].experiment.profile
    by_profile = {
        name: results if name == profile else select_profile(results, name) for name in PROFILES
    }
    if not all(by_profile.values()):
        return {label: results}
    return {f"{label} ({name})": each for name, each in by_profile.items()}


class Row(NamedTuple):
    """The runs of one table row, one per seed."""

    results: Sequence[Result]
    variant: str | None = None  # the score variant in the records
    published_as: str | None = None  # the paper's name for this row, if it is an ablation


def build_rows(
    sections: Mapping[str, Mapping[str, Sequence[Result]]], labels: Sequence[str] = ()
) -> dict[str, dict[str, Row]]:
    """Return rows for `build_results_table`: those with `labels`, or all if it is empty."""
    return {
        dataset: {label: Row(methods[label]) for label in labels or methods}
        for dataset, methods in sections.items()
    }


def build_results_table(
    sections: Mapping[str, Mapping[str, Row]],
    protocol: Protocol,
    others: Sequence[str] = (),
    show_costs: bool = True,
) -> Table:
    """Return a table of test metrics, each above the published values that match it.

    Args:
        sections: The rows, by dataset and then by label.
        protocol: The protocol of the metrics.
        others: Published methods to list after each dataset's rows. A paper's main table is
            always listed whole.
        show_costs: Whether to add the columns "Seeds" and "Seconds". A page that trains during
            the build omits them, so that its output is the same on every build.
    """
    names = protocol.metric_names
    table = Table(["", *(HEADINGS[name] for name in names), *["Seeds", "Seconds"] * show_costs])

    def add_row(
        label: str, scores: list[str], published: Sequence[Published], costs: list[Any]
    ) -> None:
        numbers = [table.cite_source(row) for row in published]
        cells = [Cell(label, [f"published [{number}]" for number in numbers])]
        for name, text in zip(names, scores, strict=True):
            cells.append(Cell(text, [format_published(row.values.get(name)) for row in published]))
        table.rows.append(cells + costs * show_costs)

    for dataset, section in sections.items():
        table.rows.append([dataset])
        shown: list[Published] = []
        for name, (runs, variant, published_as) in section.items():
            title = get_model_class(runs[0].experiment.model).title
            by_profile = split_by_profile(name, runs)
            for index, (label, results) in enumerate(by_profile.items(), start=1):
                scores = [format_score(results, protocol, name=n, variant=variant) for n in names]
                is_last = index == len(by_profile) and name != CONTROL
                matches = find_published(title, dataset, protocol, published_as) if is_last else []
                add_row(label, scores, matches, format_cost_cells(results))
                table.results += results
                shown += matches
        for matches in list_published_only(dataset, protocol, shown, others):
            label = f"{matches[0].label} (published only)"
            add_row(label, ["\N{NO-BREAK SPACE}"] * len(names), matches, ["", ""])
    table.notes.append(f"Test split, {protocol}, in percent; ± is the deviation between seeds.")
    return table


def format_cost_cells(results: Sequence[Result]) -> list[str | Cell]:
    """Return the number of seeds with a record, and their mean seconds from files to metrics."""
    records = [result.record for result in results if result.record]
    if not records:
        return ["0", "–"]
    devices = sorted({"CPU" if each["cost"]["device"] == "cpu" else "GPU" for each in records})
    suffix = "" if devices == ["CPU"] else f" ({', '.join(devices)})"
    return [str(len(records)), f"{mean(map(get_run_seconds, records)):.0f}{suffix}"]
