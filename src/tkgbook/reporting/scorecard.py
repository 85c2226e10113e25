"""The scorecard: each table and figure of the three papers, with its verdict from the records."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tkgbook.experiments.cause_tests import declare_cause_tests
from tkgbook.experiments.chapters import CENET_CODE, CENET_EQUATIONS, CHAPTERS, CONTROL
from tkgbook.experiments.published import find_published, list_baselines
from tkgbook.experiments.study import Study
from tkgbook.models.cenet.plots import build_ablation_rows
from tkgbook.models.glean.plots import compute_draw_interval
from tkgbook.models.registry import PROFILES, get_model_class
from tkgbook.models.tgap.analysis import MAX_DISPLACEMENT
from tkgbook.reporting import verdicts
from tkgbook.reporting.cause_tests import CauseTests, describe_outcomes
from tkgbook.reporting.tables import HEADINGS, Cell, Row, Table, average_metric, format_published
from tkgbook.reporting.verdicts import (
    NOT_RUN,
    Judgment,
    compare_row,
    has_record,
    judge_claim,
    judge_rows,
)
from tkgbook.results import Result, get_extras, select_profile
from tkgbook.tasks import ACTORS, EVENTS, FILTERED, RAW, STATIC, Protocol

MIN_TRACED_QUERIES = 30  # for a panel of T-GAP's Figure 4 to be judged
RELEASED_CODE = "the authors' code in place of the paper's equations"
type Runs = Sequence[Result]
type Chapter = Mapping[str, Any]  # results, as the chapter declares them


class Line(NamedTuple):
    item: str
    anchor: str  # of the section that has the table or figure, in the paper's results chapter
    judgment: Judgment


def format_mrr(runs: Runs, protocol: Protocol, **which: Any) -> str:
    value = average_metric(runs, protocol, **which)
    return NOT_RUN if value is None else f"{value:.1f}"


def average_rounded(runs: Runs, protocol: Protocol, **which: Any) -> float:
    """Return a metric as the tables print it, so that its differences agree with theirs."""
    return round(average_metric(runs, protocol, **which) or 0, 1)


def describe_draws(rows: Sequence[Row]) -> str:
    """Say how many published figures of an actor model a draw of event types could give here."""
    comparisons = compare_row(rows[0], ACTORS)
    intervals = [compute_draw_interval(rows[0].results, each.metric) for each in comparisons]
    pairs = zip(comparisons, intervals, strict=True)
    inside_count = sum(low <= each.theirs <= high for each, (_, low, high) in pairs)
    return (
        f"The paper scores a draw of 50 types; {inside_count} of its {len(comparisons)} "
        "figures lie within the middle 90% of such draws here."
    )


def judge_baseline(rows: Sequence[Row], protocol: Protocol, tests: CauseTests) -> Judgment:
    """Judge one baseline on the datasets of `rows`, which have records and published values."""

    def describe_difference(rows: Sequence[Row]) -> str:
        if protocol == ACTORS:
            return describe_draws(rows)
        title = get_model_class(rows[0].results[0].experiment.model).title
        headlines = [compare_row(row, protocol)[0] for row in rows]
        differences = ", ".join(f"{each.difference:+z.1f} on {each.label}" for each in headlines)
        reruns = [
            f"{format_published(rerun.values['mrr'])} on {run.dataset}"
            for run in (row.results[0].experiment for row in rows)
            for rerun in find_published(title, run.dataset, protocol)[1:]
        ]
        sentences = [f"{HEADINGS[headlines[0].metric]} minus the paper's: {differences}."]
        sentences += [f"An independent rerun has MRR {', '.join(reruns)}."] * bool(reruns)
        outcomes = describe_outcomes(tests, title, protocol, [each.label for each in headlines])
        return " ".join([*sentences, outcomes or verdicts.UNTESTED])

    return judge_rows(rows, protocol, describe_cause=describe_difference)


def judge_baselines(
    source: str,
    anchor: str,
    sections: Sequence[Mapping[str, Runs]],
    protocol: Protocol,
    tests: CauseTests,
) -> Iterator[Line]:
    """Yield a line for each declared baseline of the table `source`, and one for the rest."""
    table, titles = source.rpartition(", ")[2], list_baselines(source)
    declared: dict[str, list[Row]] = {}
    for runs in (runs for methods in sections for runs in methods.values()):
        run = runs[0].experiment
        title = get_model_class(run.model).title
        if title in titles and find_published(title, run.dataset, protocol):
            declared.setdefault(title, []).append(Row(runs))
    for title in filter(declared.__contains__, titles):
        rows = [row for row in declared[title] if has_record(row.results)]
        yield Line(f"{table}: baseline {title}", anchor, judge_baseline(rows, protocol, tests))
    if others := [title for title in titles if title not in declared]:
        finding = f"Published only, {len(others)} of its {len(titles)}: {', '.join(others)}."
        yield Line(f"{table}: other baselines", anchor, Judgment(NOT_RUN, finding))


def judge_cenet(chapter: Chapter) -> Iterator[Line]:
    main, tests, anchor = chapter["main"], chapter["cause tests"], "tables-2-and-3-main-results"

    def describe_history_rank(rows: Sequence[Row]) -> str:
        repeated, new = (format_mrr(rows[0].results, STATIC, subset=s) for s in ("repeated", "new"))
        masked = format_mrr(rows[0].results, STATIC, variant="true mask")
        return f"Repeated events score {repeated} and new ones {new}; a true mask gives {masked}."

    def describe_masks(rows: Sequence[Row]) -> str:
        default_rows = [row for row in rows if row.variant is None]
        gaps = (
            max(compare_row(row._replace(variant=mask), STATIC)[0].gap for row in default_rows)
            for mask in (None, "no mask")
        )
        return "The retrained rows miss by up to {:.1f} in MRR, and {:.1f} unmasked.".format(*gaps)

    judge = partial(judge_rows, describe_cause=describe_history_rank)
    for table, names in {2: ("icews18", "icews14-renet", "gdelt"), 3: ("wiki", "yago")}.items():
        for name in names:
            methods, item = main[name], f"Table {table}: {name}"
            code = judge([Row(methods[CENET_CODE])], STATIC, methods[CONTROL], RELEASED_CODE)
            yield Line(f"{item}, released code", anchor, code)
            equations = judge([Row(methods[CENET_EQUATIONS])], STATIC)
            if equations.verdict != verdicts.DIFFERS:  # agreement needs the control too
                equations = judge([Row(methods[CENET_EQUATIONS])], STATIC, methods[CONTROL])
            yield Line(f"{item}, paper's equations", anchor, equations)
        sections = [main[name] for name in names]
        yield from judge_baselines(
            f"Xu et al. 2023, Table {table}", anchor, sections, STATIC, tests
        )
    for name, heads in chapter["heads"].items():
        rows = [*build_ablation_rows(heads["both"], heads, chapter["alpha"][name][1]).values()]
        judgment = judge_rows(rows, STATIC, (), RELEASED_CODE, describe_masks)
        yield Line(f"Table 4: {name}", "table-4-ablations", judgment)

    def compute_gain(curve: Any, start: float, stop: float, mask: str | None = "no mask") -> float:
        first, last = (average_rounded(curve[x], STATIC, variant=mask) for x in (start, stop))
        return last - first

    def check_alpha(curves: Chapter) -> tuple[bool, str]:
        ranking = compute_gain(curves["icews18"], 0.05, 0.8)
        contrast, masked = (compute_gain(curves["yago"], 1, 0.2, m) for m in ("no mask", None))
        return min(ranking, contrast) > 0, (
            f"Unmasked, the ranking loss gives icews18 {ranking:+z.1f} and contrast gives yago "
            f"{contrast:+z.1f}; under its headline mask, {masked:+z.1f}."
        )

    def check_bias(curves: Chapter) -> tuple[bool, str]:
        yago, icews18 = (compute_gain(curves[name], 2, 8) for name in ("yago", "icews18"))
        masked = compute_gain(curves["yago"], 2, 8, None)
        return yago > 0 > icews18, (
            f"Unmasked, a large λ gives icews18 {icews18:+z.1f} and yago {yago:+z.1f}; under its "
            f"headline mask, {masked:+z.1f}."
        )

    def check_cases(runs: Runs) -> tuple[bool, str]:
        cases = (get_extras(runs) or {})["cases"]
        hit_count = sum(case["candidates"][0]["entity"] == case["fact"][2] for case in cases)
        return hit_count == len(cases), f"It answers {hit_count} of {len(cases)} queries."

    anchor, unmasked = "figure-3-alpha-and-lambda", f"{RELEASED_CODE}; read without the mask"
    yield Line("Figure 3: α", anchor, judge_claim(chapter["alpha"], check_alpha, unmasked))
    yield Line("Figure 3: λ", anchor, judge_claim(chapter["bias"], check_bias, unmasked))
    cases = judge_claim(main["icews18"][CENET_CODE], check_cases, "queries matched by name")
    yield Line("Figure 5: case study", "figure-5-case-study", cases)
    yield Line("Tables 6 and 7", "", Judgment(NOT_RUN, "They add nine more baselines."))


def judge_tgap(chapter: Chapter) -> Iterator[Line]:
    main, [unseen] = chapter["main"], chapter["unseen"].values()
    tests, anchor = chapter["cause tests"], "table-2-main-results"

    def describe_inverse_edge(_: Sequence[Row]) -> str:
        labels = "inverse edge visible", "inverse edge visible, ten epochs"
        short, long = (format_mrr(chapter["variations"][label], RAW) for label in labels)
        return (
            "Unlike the authors' code, we hide a training query's inverse edge. With it visible, "
            f"the laptop profile has MRR {short} on icews14-completion, and {long} with ten epochs."
        )

    def describe_effects(rows: Sequence[Row]) -> str:
        whole, *ablated = (compare_row(row, RAW)[0] for row in rows)
        effects = (
            f"{each.label} {each.ours - whole.ours:+z.1f} "
            f"(paper: {each.theirs - whole.theirs:+.1f})"
            for each in ablated
        )
        return f"Against the whole model's MRR: {', '.join(effects)}."

    def describe_hidden_day(_: Sequence[Row]) -> str:
        score = format_mrr(unseen["T-GAP, query's day hidden"], RAW)
        return f"With our hide_step, which hides a training query's own day, MRR is {score}."

    for name, methods in main.items():
        rows = [Row(methods["T-GAP"])]
        judgment = judge_rows(rows, RAW, methods[CONTROL], "", describe_inverse_edge)
        yield Line(f"Table 2: {name}", anchor, judgment)
    anchor = "table-2-under-the-time-aware-filter"
    yield from judge_baselines(
        "Jung et al. 2021, Table 2", anchor, [*main.values()], FILTERED, tests
    )
    rows = [Row(runs, published_as=label) for label, runs in chapter["ablations"].items()]
    judgment = judge_rows(rows, RAW, (), "", describe_effects)
    yield Line("Table 3: ablations", "table-3-ablations", judgment)
    anchor, control = "table-4-unseen-timestamps", unseen[CONTROL]
    plain = judge_rows([Row(unseen["T-GAP"])], RAW, control, "", describe_hidden_day)
    yield Line("Table 4: as described", anchor, plain)
    hidden = judge_rows([Row(unseen["T-GAP, query's day hidden"])], RAW, control, "our hide_step")
    yield Line("Table 4: with hide_step", anchor, hidden)
    yield from judge_baselines("Jung et al. 2021, Table 4", anchor, [unseen], FILTERED, tests)

    def check_shapes(runs: Runs) -> tuple[bool, str]:
        studies = (get_extras(runs) or {})["displacements"]
        award, team = (studies[name]["attention"] for name in ("P166 since", "P54 until"))
        past, future = sum(team[:MAX_DISPLACEMENT]), sum(team[MAX_DISPLACEMENT + 1 :])
        counts = [n for each in studies.values() if (n := each["queries"]) < MIN_TRACED_QUERIES]
        return award[MAX_DISPLACEMENT] > 0.9 and past > future, (
            f"{award[MAX_DISPLACEMENT]:.0%} of an award's attention is on its own year "
            f"(paper: over 90%). A team's is {past:.0%} before and {future:.0%} after."
        ) + "".join(f" One panel has {count} queries, and is not judged." for count in counts)

    def check_case(runs: Runs) -> tuple[bool, str]:
        case = (get_extras(runs) or {})["case"]
        first, second, *_ = case["steps"][-1]["nodes"]
        return first["entity"] == case["fact"][2], (
            f"The walk ends on {first['entity']} ({first['attention']:.0%}), then "
            f"{second['entity']} ({second['attention']:.0%}). Its top edges are not the paper's."
        )

    shapes = judge_claim(main["wikidata11k"]["T-GAP"], check_shapes)
    yield Line("Figure 4: attention over time", "figure-4-attention-by-displacement", shapes)
    case = judge_claim(main["icews14-completion"]["T-GAP"][:1], check_case)
    yield Line("Table 5: case study", "table-5-case-study", case)


def judge_glean(chapter: Chapter) -> Iterator[Line]:
    events, actors = (chapter[task]["glean-afg"] for task in ("events", "actors"))
    egypt, sweeps = chapter["events"]["gdelt-egypt"], chapter["sweeps"]
    tests = chapter["cause tests"]
    no_text = "no text, as the paper's is not public"
    other_data = "gdelt-egypt in place of its data"

    def compute_f1(runs: Runs) -> float:
        return average_rounded(runs, EVENTS, name="weighted_f1")

    def check_spread(points: Mapping[Any, Runs]) -> tuple[bool, str]:
        scores = [compute_f1(runs) for runs in points.values()]
        spread = round(max(scores) - min(scores), 1)
        return spread <= verdicts.TOLERANCE, f"Weighted F1 stays within {spread:.1f}."

    def check_dimension(sizes: Mapping[int, Runs]) -> tuple[bool, str]:
        early, late = np.diff([compute_f1(sizes[size]) for size in (20, 70, 150)])
        return early > abs(late), f"Weighted F1 moves {early:+z.1f} up to 70, then {late:+z.1f}."

    def check_fusion(pair: Mapping[str, Runs]) -> tuple[bool, str]:
        gain = compute_f1(pair["Glean"]) - compute_f1(pair["−fusion"])
        return gain > 0, f"Fusion moves weighted F1 by {gain:+z.1f}."

    def judge_sweep(runs: Any, check_claim: Any, methods: Chapter, departure: str) -> Judgment:
        trained, untrained = (select_profile(methods[k], "laptop") for k in ("Glean", CONTROL))
        gain = round(compute_f1(trained) - compute_f1(untrained), 1)
        note = f"Training itself moves it by {gain:+z.1f}." * (gain <= verdicts.TOLERANCE)
        return judge_claim(runs, check_claim, departure, note * bool(trained and untrained))

    def describe_text_gain(_: Sequence[Row]) -> str:
        gain = compute_f1(egypt["Glean"]) - compute_f1(egypt["Events only"])
        return (
            f"On gdelt-egypt, text moves weighted F1 by {gain:+z.1f}. A fixed list of frequent "
            f"types scores {compute_f1(events['Training frequency']):.1f}."
        )

    for profile in reversed(PROFILES):
        options: Any = events[CONTROL], no_text, describe_text_gain, [profile]
        judgment = judge_rows([Row(events["Glean"])], EVENTS, *options)
        yield Line(
            "Table 3: Afghanistan", "table-3-event-types", judgment._replace(profile=profile)
        )
    fusion = {label: egypt[label] for label in ("Glean", "−fusion")}
    judgment = judge_sweep(fusion, check_fusion, egypt, other_data)
    yield Line("Table 3: −fusion", "table-3-what-text-adds", judgment)
    yield from judge_baselines(
        "Deng et al. 2020, Table 3", "table-3-event-types", [events], EVENTS, tests
    )
    for item, row in {
        "Table 4: Afghanistan": Row(actors["Glean"]),
        "Table 4: −temp": Row(actors["−temp"], published_as="no temporal"),
    }.items():
        judgment = judge_rows([row], ACTORS, actors[CONTROL], no_text, describe_draws)
        yield Line(item, "table-4-actors", judgment)

    def check_actor_fusion(pair: Mapping[str, Runs]) -> tuple[bool, str]:
        fused, plain = (average_rounded(runs, ACTORS, name="hits@10") for runs in pair.values())
        finding = f"Fusion moves Hits@10 by {fused - plain:+z.1f} (paper: under 0.3)."
        return round(abs(fused - plain), 1) <= verdicts.TOLERANCE, finding

    fusion = {label: chapter["actors"]["gdelt-egypt"][label] for label in fusion}
    yield Line(
        "Table 4: −fusion", "table-4-actors", judge_claim(fusion, check_actor_fusion, other_data)
    )
    yield from judge_baselines(
        "Deng et al. 2020, Table 4", "table-4-actors", [actors], ACTORS, tests
    )
    finding = "Their events are not public."
    yield Line("Tables 3 and 4: four other countries", "", Judgment(NOT_RUN, finding))
    for item, arguments in {
        "Figure 5a: dimension": (sweeps["dimension"], check_dimension, events, no_text),
        "Figure 5b: layers": (sweeps["layers"], check_spread, egypt, other_data),
        "Figure 6a: days of history": (sweeps["days of history"], check_spread, events, no_text),
        "Figure 6b: attention": (sweeps["attention"], check_spread, egypt, other_data),
    }.items():
        yield Line(item, "figures-5-and-6-sensitivity", judge_sweep(*arguments))
    finding = "Their countries' data is not public. The chapter draws both for gdelt-egypt."
    yield Line("Figures 3 and 4: case studies", "figure-3-case-study", Judgment(NOT_RUN, finding))


JUDGES = {"CENET": judge_cenet, "T-GAP": judge_tgap, "Glean": judge_glean}
NOTEBOOKS = {"CENET": "cenet_results", "T-GAP": "tgap_results", "Glean": "glean_results"}


def read_chapters(study: Study) -> dict[str, Chapter]:
    """Declare each paper's experiments in `study`, and return their results by paper."""
    tests = {"cause tests": declare_cause_tests(study)}
    return {
        paper: study.read_results(CHAPTERS[name](study) | tests)
        for paper, name in NOTEBOOKS.items()
    }


def build_scorecard(chapters: Mapping[str, Chapter]) -> Table:
    """Return a section for each paper, and a line for each of its tables and figures."""
    table = Table(["In the paper", "Verdict", "Here"], text_columns=3)
    for paper, judge in JUDGES.items():
        lines = list(judge(chapters[paper]))
        counts = Counter(line.judgment.verdict for line in lines).most_common()
        table.rows.append([f"{paper}. " + "; ".join(f"{name}: {count}" for name, count in counts)])
        for item, anchor, (verdict, finding, profile, results) in lines:
            stale = " (stale)" * any(result.origin == "stale" for result in results)
            link = f"{NOTEBOOKS[paper]}.html#{anchor}" if anchor else None
            verdict_cell = Cell(verdict + stale, [f"{profile} profile"] if profile else [])
            table.rows.append([Cell(item, link=link), verdict_cell, finding])
            table.results += results
    return table
