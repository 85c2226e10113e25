"""Figures and tables that compare several methods on several datasets."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tkgbook.bootstrap import paired_gap
from tkgbook.evaluation.ranking import FILTERS
from tkgbook.experiments.published import find_published
from tkgbook.models.registry import PROFILES, get_model_class
from tkgbook.records import get_run_seconds
from tkgbook.reporting import style
from tkgbook.reporting.style import BLUE, COLOURS, GREY, ORANGE
from tkgbook.reporting.tables import (
    HEADINGS,
    Cell,
    Row,
    Table,
    average_metric,
    format_cost_cells,
    format_published,
    format_score,
)
from tkgbook.reporting.verdicts import compare_row
from tkgbook.results import Result, flatten_results, select_profile
from tkgbook.tasks import ACTORS, EVENTS, FILTERED, FORECASTING_PROTOCOLS, TIME_AWARE, Protocol

type Methods = Mapping[str, Sequence[Result]]  # by label
type Sections = Mapping[str, Methods]  # by dataset

BEST_MARK = "★"
_BEST_NOTE = f"{BEST_MARK} marks the best of our runs in each column."


def _list_labels(columns: Iterable[Methods]) -> list[str]:
    return list(dict.fromkeys(label for methods in columns for label in methods))


def _list_recorded_labels(sections: Sections) -> list[str]:
    """Return the labels that have a record on some dataset, or all of them if none has."""
    labels = _list_labels(sections.values())
    recorded = {k for each in sections.values() for k in each if any(r.record for r in each[k])}
    return [label for label in labels if label in recorded] or labels


def _create_dataset_panels(sections: Sections, height: float, **sharing: Any) -> tuple[Figure, Any]:
    """Return a figure, and a (methods, axes) pair for each dataset."""
    figure, axes = style.create_titled_panels(sections, height, **sharing)
    panels = list(zip(sections.values(), axes, strict=True))
    for methods, ax in panels:
        if not any(result.record for result in flatten_results(dict(methods))):
            style.mark_not_run(ax)
    return figure, panels


def _assign_line_styles(sections: Sections) -> dict[str, dict[str, Any]]:
    labels = reversed(_list_recorded_labels(sections))
    pairs = zip(labels, cycle([*COLOURS, GREY, "black"]), cycle("osD^vPX*"))
    return {label: {"color": c, "marker": m, "label": label} for label, c, m in pairs}


def _plot_paired_bars(sections: Sections, bars: Mapping[str, Mapping[str, Any]]) -> Figure:
    """Plot two MRRs per method. `bars` maps each label to the arguments of `average_metric`."""
    labels = _list_recorded_labels(sections)
    figure, panels = _create_dataset_panels(sections, 0.7 + 0.26 * len(labels), sharey=True)
    for methods, ax in panels:
        for name, shift, colour in zip(bars, (-0.2, 0.2), (BLUE, ORANGE), strict=True):
            scores = [average_metric(methods.get(label, ()), **bars[name]) for label in labels]
            positions = np.arange(len(labels)) + shift
            container = ax.barh(positions, np.array(scores, float), 0.4, color=colour, label=name)
            ax.bar_label(container, fmt="%.1f", padding=2, fontsize=7)
        ax.set_yticks(range(len(labels)), labels)
        ax.set(xlabel="test MRR (%)", xlim=(0, 110), ylim=(len(labels) - 0.4, -0.6))
    style.add_shared_legend(figure)
    return figure


def plot_two_protocols(sections: Sections) -> Figure:
    """Plot each method's MRR under the static and the time-aware protocol, a panel per dataset."""
    return _plot_paired_bars(
        sections, {str(each): {"protocol": each} for each in FORECASTING_PROTOCOLS}
    )


def plot_repeated_and_new(sections: Sections) -> Figure:
    """Plot each method's time-aware MRR on repeated and on new facts, a panel per dataset."""
    bars = {f"{s} events": {"protocol": TIME_AWARE, "subset": s} for s in ("repeated", "new")}
    return _plot_paired_bars(sections, bars)


def plot_cost(sections: Sections) -> Figure:
    """Plot each method's time-aware MRR against its mean minutes per run, a panel per dataset."""
    figure, panels = _create_dataset_panels(sections, 2.7)
    for methods, ax in panels:
        for label, line_style in _assign_line_styles(sections).items():
            if seconds := [get_run_seconds(r.record) for r in methods.get(label, ()) if r.record]:
                mrr = average_metric(methods[label], TIME_AWARE)
                ax.plot(np.mean(seconds) / 60, mrr, ls="", **line_style)
        ax.set(xlabel="minutes from files to metrics", ylabel="test MRR (%)", xscale="log")
        style.set_plain_ticks(ax.xaxis)
        ax.margins(0.08)
    style.add_shared_legend(figure)
    return figure


def plot_filters(sections: Sections) -> Figure:
    """Plot each method's single-step MRR under the three filters, a panel per dataset."""
    figure, panels = _create_dataset_panels(sections, 3)
    order = sorted(FILTERS, key=lambda each: each == "static")
    for methods, ax in panels:
        for label, line_style in _assign_line_styles(sections).items():
            scores = [
                average_metric(methods.get(label, ()), Protocol(each, "single")) for each in order
            ]
            ax.plot(order, np.array(scores, float), ms=4, lw=1.2, **line_style)
        ax.set(xlabel="filter", ylabel="test MRR (%)")
    style.add_shared_legend(figure)
    return figure


def _iter_profile_rows(columns: Sequence[Methods]) -> Iterator[tuple[str, list[Sequence[Result]]]]:
    """Yield each method's label and its runs per column, for each profile that has records."""
    for label in _list_labels(columns):
        runs = [methods.get(label, ()) for methods in columns]
        primary = next(filter(None, runs))[0].experiment.profile
        by_profile: dict[str, list[Sequence[Result]]] = {
            name: runs if name == primary else [select_profile(each, name) for each in runs]
            for name in PROFILES
        }
        by_profile = {name: row for name, row in by_profile.items() if any(row)}
        for name, row in by_profile.items():
            yield f"{label} ({name})" if len(by_profile) > 1 else label, row


def _format_column(column: Sequence[Sequence[Result]], protocol: Protocol, name: str) -> list[str]:
    """Return the metric `name` of each row's runs. The highest as printed have `BEST_MARK`."""
    values = [average_metric(runs, protocol, name=name) for runs in column]
    printed = [round(value, 1) for value in values if value is not None]
    best = max(printed) if len(printed) > 1 else None
    return [
        f"{BEST_MARK}\N{NO-BREAK SPACE}" * (value is not None and round(value, 1) == best)
        + format_score(runs, protocol, name=name)
        for runs, value in zip(column, values, strict=True)
    ]


def build_metric_table(methods: Methods, protocol: Protocol) -> Table:
    """Return a table of one dataset, with a row per method and a column per metric."""
    names, rows = protocol.metric_names, {k: runs for k, [runs] in _iter_profile_rows([methods])}
    table = Table(["", *(HEADINGS[name] for name in names), "Seeds", "Seconds"])
    columns = [_format_column(list(rows.values()), protocol, name) for name in names]
    for (label, runs), *cells in zip(rows.items(), *columns, strict=True):
        table.rows.append([label, *cells, *format_cost_cells(runs)])
        table.results += runs
    table.notes += [
        f"Test split, {protocol}, in percent; ± is the deviation between seeds.",
        _BEST_NOTE,
    ]
    return table


def build_overview_table(
    sections: Sections, protocol: Protocol, others: Sequence[str] = ()
) -> Table:
    """Return a table of MRR under `protocol`, with a row per method and a column per dataset.

    `others` names published methods, which are listed last.
    """
    table, rows = Table(["", *sections]), dict(_iter_profile_rows(list(sections.values())))
    columns = list(zip(*rows.values(), strict=True))
    texts = [_format_column(column, protocol, "mrr") for column in columns]
    table.rows += [list(cells) for cells in zip(rows, *texts, strict=True)]
    table.results += [result for row in rows.values() for runs in row for result in runs]
    table.notes.append(f"Test MRR in percent, {protocol}; ± is the deviation between seeds.")
    table.notes += [_BEST_NOTE] * (len(rows) > 1)
    table.rows += [["Published"]] * bool(others)
    for method in others:
        matches = [find_published(method, dataset, protocol)[:1] for dataset in sections]
        cited = {table.cite_source(r) for rows in matches for r in rows}
        cells = [format_published(rows[0].values["mrr"] if rows else None) for rows in matches]
        if cited:
            table.rows.append([f"{method} {sorted(cited)}", *cells])
    return table


def build_replication_table(sections: Sections, protocol: Protocol, titles: Sequence[str]) -> Table:
    """Return the models with those `titles`, each above its published value and the difference.

    The metric is MRR, weighted F1 for event types, or Hits@10 for actors. A model that is declared
    on no dataset of `sections` has no row.
    """
    name = "hits@10" if protocol == ACTORS else protocol.metric_names[0]
    columns = [
        {get_model_class(runs[0].experiment.model).title: runs for runs in methods.values()}
        for methods in sections.values()
    ]
    columns = [{title: each[title] for title in titles if title in each} for each in columns]

    def build_cell(runs: Sequence[Result]) -> Cell:
        if not runs:
            return Cell("–")
        run, text = runs[0].experiment, format_score(runs, protocol, name=name)
        published = find_published(get_model_class(run.model).title, run.dataset, protocol)
        if not published:
            return Cell(text)
        number = table.cite_source(published[0])
        subtexts = [f"{format_published(published[0].values[name])}\N{NO-BREAK SPACE}[{number}]"]
        if any(result.record for result in runs):
            [match] = (each for each in compare_row(Row(runs), protocol) if each.metric == name)
            subtexts[0] += f"\N{NO-BREAK SPACE}({match.difference:+z.1f})"
        return Cell(text, subtexts)

    table = Table(["", *sections])
    for label, row in _iter_profile_rows(columns):
        table.rows.append([label, *map(build_cell, row)])
        table.results += [result for runs in row for result in runs]
    table.notes.append(f"Test {HEADINGS[name]} in percent, {protocol}.")
    table.notes.append("Under ours is the published value, and in parentheses ours minus it.")
    return table


def _compute_printed_score(runs: Sequence[Result]) -> float | None:
    """Return the score that `paired_gap` compares as the tables print it, or None for actors."""
    choices = (TIME_AWARE, "mrr"), (FILTERED, "mrr"), (EVENTS, "micro_f1")
    scores = (average_metric(runs, protocol, name=name) for protocol, name in choices)
    return next((round(score, 1) for score in scores if score is not None), None)


def build_gap_table(sections: Sections, leader: str) -> Table:
    """Return the MRR of `leader` minus each other method's, with a paired bootstrap interval.

    A difference is that of the two rounded scores, so it agrees with the tables that print them.
    Its interval is rounded outwards.
    """
    table = Table([f"{leader} minus", *sections])
    table.results = flatten_results({key: dict(methods) for key, methods in sections.items()})

    def build_cell(*compared_runs: Sequence[Result]) -> Cell:
        first, second = (
            [r.record for r in runs if r.record and "test_steps" in r.record["extras"]]
            for runs in compared_runs
        )
        if not (first and second):
            return Cell("not run")
        gap, (ours, theirs) = paired_gap(first, second), map(_compute_printed_score, compared_runs)
        difference = 100 * gap.value if ours is None or theirs is None else ours - theirs
        low, high = math.floor(1000 * gap.low) / 10, math.ceil(1000 * gap.high) / 10
        return Cell(f"{difference:+z.1f}", [f"{low:+z.1f} to {high:+z.1f}"])

    for label in _list_labels(sections.values()):
        if label != leader:
            cells = [
                build_cell(methods[leader], methods[label]) if label in methods else "–"
                for methods in sections.values()
            ]
            table.rows.append([label, *cells])
    table.notes.append(
        "In points, with the 95% interval of a paired bootstrap over test timestamps."
    )
    return table
