"""The outcomes of `experiments.cause_tests`, as a table and as sentences of the scorecard."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from tkgbook.experiments.published import Published, find_published
from tkgbook.models.registry import get_model_class
from tkgbook.reporting.tables import HEADINGS, Cell, Table, format_published, format_score
from tkgbook.results import Result
from tkgbook.tasks import EVENTS, FILTERED, STATIC, TIME_AWARE, Protocol

PROTOCOLS = STATIC, TIME_AWARE, FILTERED, EVENTS
type CauseTests = Mapping[str, Mapping[str, Mapping[str, Sequence[Result]]]]


class Outcome(NamedTuple):
    """One test, under a protocol that has a published value."""

    change: str
    unchanged: Sequence[Result]
    changed: Sequence[Result]
    published: Published

    def format_scores(self) -> list[str]:
        """Return the protocol's first metric: unchanged, changed and published."""
        protocol = self.published.protocol
        name = protocol.metric_names[0]
        ours = [format_score(runs, protocol, name=name) for runs in (self.unchanged, self.changed)]
        return [*ours, format_published(self.published.values[name])]


def iter_outcomes(tests: CauseTests) -> Iterator[Outcome]:
    """Yield each of `tests` under each protocol that it affects and that has a published value."""
    for change, pairs in tests.items():
        for pair in pairs.values():
            run = pair["changed"][0].experiment
            title = get_model_class(run.model).title
            is_multi_step_only = "validation_history" in run.overrides
            for protocol in [STATIC] if is_multi_step_only else PROTOCOLS:
                for published in find_published(title, run.dataset, protocol)[:1]:
                    yield Outcome(change, pair["unchanged"], pair["changed"], published)


def describe_outcomes(
    tests: CauseTests, title: str, protocol: Protocol, datasets: Collection[str]
) -> str:
    """Return a sentence for each recorded change of the model `title` on any of `datasets`."""
    metric = HEADINGS[protocol.metric_names[0]].replace("Weighted", "weighted")
    clauses: dict[str, list[str]] = {}
    for outcome in iter_outcomes(tests):
        published = outcome.published
        is_relevant = (published.method, published.protocol) == (title, protocol)
        is_recorded = all(result.record for result in (*outcome.unchanged, *outcome.changed))
        if is_relevant and is_recorded and published.dataset in datasets:
            unchanged, changed, _ = outcome.format_scores()
            clause = f"from {unchanged} to {changed} on {published.dataset}"
            clauses.setdefault(outcome.change, []).append(clause)
    return " ".join(
        f"With {change}, the laptop profile's {metric} goes {', and '.join(parts)}."
        for change, parts in clauses.items()
    )


def build_cause_table(tests: CauseTests) -> Table:
    """Return a section for each change, and in it a row for each `Outcome`."""
    table = Table(["", "Dataset", "Unchanged", "Changed", "Published"], text_columns=2)
    for outcome in iter_outcomes(tests):
        published = outcome.published
        if (heading := [f"With {outcome.change}"]) not in table.rows:
            table.rows.append(heading)
        *ours, theirs = outcome.format_scores()
        number = table.cite_source(published)
        dataset = Cell(published.dataset, [str(published.protocol)])
        table.rows.append(
            [published.method, dataset, *ours, f"{theirs}\N{NO-BREAK SPACE}[{number}]"]
        )
        table.results += [*outcome.unchanged, *outcome.changed]
    table.notes.append("Test MRR, or weighted F1 for sets of types, in percent.")
    return table
