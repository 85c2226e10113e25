"""The rules by which a paper's table row or figure is judged against records."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tkgbook.experiments.published import find_published
from tkgbook.models.registry import PROFILES, get_model_class
from tkgbook.reporting.tables import HEADINGS, Row, average_metric
from tkgbook.results import Result, flatten_results, select_profile
from tkgbook.tasks import Protocol

TOLERANCE = 1.0  # in points, between the figures as printed
REPRODUCED, DEPARTED = "reproduced", "reproduced with a named departure"
DIFFERS, UNINFORMATIVE, NOT_RUN = "differs", "uninformative", "not run"
UNTESTED = "The cause is untested."
LAPTOP_DEPARTURE = "the laptop profile's training"


class Judgment(NamedTuple):
    verdict: str
    finding: str
    profile: str = ""  # of the records that were judged
    results: Sequence[Result] = ()


class Comparison(NamedTuple):
    """One metric of one row, in percent to one decimal."""

    label: str
    metric: str
    ours: float
    theirs: float

    @property
    def difference(self) -> float:
        """Ours minus theirs, which is exactly the difference of the printed values."""
        return round(self.ours - self.theirs, 1)

    @property
    def gap(self) -> float:
        """The absolute `difference`."""
        return abs(self.difference)

    def __str__(self) -> str:
        return f"{HEADINGS[self.metric]} {self.ours:.1f} (paper: {self.theirs:.1f})"


def compare_row(row: Row, protocol: Protocol) -> list[Comparison]:
    """Return every metric that the paper gives for `row`, which must have a record."""
    experiment = row.results[0].experiment
    title = get_model_class(experiment.model).title
    [theirs, *_] = find_published(title, experiment.dataset, protocol, row.published_as)
    label = row.published_as or experiment.dataset
    ours = {
        n: average_metric(row.results, protocol, name=n, variant=row.variant) for n in theirs.values
    }
    return [
        Comparison(label, name, round(ours[name] or 0, 1), round(100 * value + 1e-9, 1))
        for name, value in theirs.values.items()
    ]


def has_record(results: Sequence[Result]) -> bool:
    """Return whether any of `results` has a record, in either profile."""
    return any(select_profile(results, profile) for profile in PROFILES)


def select_rows(rows: Sequence[Row], profile: str) -> list[Row]:
    """Return `rows` with their records of `profile`, or no rows if one of them has none."""
    selected = [row._replace(results=select_profile(row.results, profile)) for row in rows]
    return selected if all(row.results for row in selected) else []


def judge_rows(
    rows: Sequence[Row],
    protocol: Protocol,
    control: Sequence[Result] = (),
    departure: str = "",
    describe_cause: Callable[[Sequence[Row]], str] | None = None,
    profiles: Sequence[str] = PROFILES,
) -> Judgment:
    """Judge every published metric of `rows`, in the paper profile if all have such a record.

    Args:
        control: the untrained model. If it comes within `TOLERANCE` of the first row's first
            published metric, or beats it, the verdict is uninformative.
        departure: what these runs do that the paper does not say, in either profile.
        describe_cause: gives the outcome of a test of why the judged rows differ.
        profiles: the profiles whose records may be judged.
    """
    by_profile = {name: each for name in profiles if (each := select_rows(rows, name))}
    if not by_profile:
        return Judgment(NOT_RUN, "It has no record.")
    profile = "paper" if "paper" in by_profile else "laptop"
    judged = by_profile[profile]
    by_row = [compare_row(row, protocol) for row in judged]
    gaps = [max(each.gap for each in comparisons) for comparisons in by_row]
    farthest, headline = by_row[gaps.index(max(gaps))], by_row[0][0]
    sentences, heading = [", ".join(map(str, farthest)) + "."], HEADINGS[headline.metric]
    if len(rows) > 1:
        close_count = sum(gap <= TOLERANCE for gap in gaps)
        sentences.insert(
            0, f"{close_count} of {len(rows)} rows agree. Farthest, {farthest[0].label}:"
        )
    elif len(by_profile) > 1:
        laptop_score = compare_row(by_profile["laptop"][0], protocol)[0].ours
        sentences.append(f"Laptop profile: {heading} {laptop_score:.1f}.")
    control = select_profile(control, profile) or select_profile(control, "laptop")
    untrained = average_metric(control, protocol, name=headline.metric)
    if untrained is not None:
        sentences.append(f"Untrained: {heading} {untrained:.1f}.")
    if untrained is not None and round(headline.theirs - untrained, 1) <= TOLERANCE:
        verdict = UNINFORMATIVE
    elif max(gaps) > TOLERANCE:
        verdict = DIFFERS
        sentences.append(describe_cause(judged) if describe_cause else UNTESTED)
    else:
        verdict = _judge_agreement(departure, profile)
    results = [result for each in by_profile.values() for row in each for result in row.results]
    return Judgment(
        verdict,
        " ".join(sentences + _list_departures(departure, verdict, profile)),
        profile,
        [*results, *control],
    )


def judge_claim(
    runs: Any, check_claim: Callable[[Any], tuple[bool, str]], departure: str = "", caveat: str = ""
) -> Judgment:
    """Judge a figure, whose values are not printed, by whether what the paper reads from it holds.

    Args:
        runs: results, nested in dictionaries.
        check_claim: gets `runs` with one profile's records, and returns the outcome and a finding.
        departure: as for `judge_rows`.
        caveat: if not empty, why the figure is uninformative.
    """
    for profile in reversed(PROFILES):
        if selected := _select_tree(runs, profile):
            is_true, finding = check_claim(selected)
            verdict = _judge_agreement(departure, profile) if is_true else DIFFERS
            verdict = UNINFORMATIVE if caveat else verdict
            sentences = [finding, caveat, *_list_departures(departure, verdict, profile)]
            finding = " ".join(filter(None, sentences))
            return Judgment(verdict, finding, profile, flatten_results(selected))
    return Judgment(NOT_RUN, "It has no record.")


def _select_tree(runs: Any, profile: str) -> Any:
    """Return nested `runs` with their records of `profile`, or a false value if one has none."""
    if not isinstance(runs, dict):
        return select_profile(runs, profile)
    selected = {key: _select_tree(branch, profile) for key, branch in runs.items()}
    return all(selected.values()) and selected


def _judge_agreement(departure: str, profile: str) -> str:
    return DEPARTED if departure or profile == "laptop" else REPRODUCED


def _list_departures(departure: str, verdict: str, profile: str) -> list[str]:
    """Return a sentence that names the departures, if any. The profile counts only in a match."""
    names = [departure, LAPTOP_DEPARTURE * (profile == "laptop" and verdict == DEPARTED)]
    return [f"Departure: {'; '.join(filter(None, names))}."] if any(names) else []
