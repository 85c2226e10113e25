"""The tables that compare methods: their winners, missing runs and rounded differences."""

from tkgbook.experiments.cause_tests import declare_cause_tests
from tkgbook.experiments.chapters import create_study
from tkgbook.experiments.experiment import Experiment
from tkgbook.experiments.published import MAIN_TABLES, load_published
from tkgbook.experiments.study import Study
from tkgbook.reporting import comparison
from tkgbook.reporting.cause_tests import build_cause_table
from tkgbook.reporting.scorecard import judge_baseline
from tkgbook.reporting.tables import Cell, Row, build_results_table
from tkgbook.reporting.verdicts import UNTESTED
from tkgbook.results import Result
from tkgbook.tasks import RANKING_METRICS, STATIC, TIME_AWARE

STAR = "★\N{NO-BREAK SPACE}"


def build_runs(mrr, model="cenet", dataset="icews18"):
    """Return one run whose every metric is `mrr`, or which has no record if that is None."""
    experiment = Experiment.from_options(model, dataset)
    if mrr is None:
        return [Result(experiment, "not run")]
    common = {"split": "test", "variant": None, "subset": None, "value": mrr}
    record = {
        "metrics": [
            common | protocol._asdict() | {"metric": name}
            for protocol in (STATIC, TIME_AWARE)
            for name in RANKING_METRICS
        ],
        "cost": {"seconds": 1, "device": "cpu"},
        "extras": {"test_steps": {"step": [0], "reciprocal_rank": [mrr], "queries": [1]}},
    }
    return [Result(experiment, "record", record)]


def test_overview_marks_every_run_with_the_best_printed_score():
    scores = {"A": 0.5001, "B": 0.4999, "C": 0.4, "D": None}
    sections = {"icews18": {label: build_runs(mrr) for label, mrr in scores.items()}}
    rows = comparison.build_overview_table(sections, TIME_AWARE).rows
    assert [row[1] for row in rows] == [f"{STAR}50.0", f"{STAR}50.0", "40.0", "not run"]


def test_metric_table_marks_the_best_run_in_each_metric():
    table = comparison.build_metric_table({"A": build_runs(0.1), "B": build_runs(0.2)}, STATIC)
    assert [row[1:5] for row in table.rows] == [["10.0"] * 4, [f"{STAR}20.0"] * 4]


def test_difference_from_published_value_is_that_of_the_printed_values():
    sections = {  # 50.64 − 51.06 would round to −0.4
        "icews18": {"CENET": build_runs(0.5064)},
        "yago": {"CENET": build_runs(None, dataset="yago")},
        "wiki": {},
    }
    [row] = comparison.build_replication_table(sections, STATIC, ["CENET"]).rows
    assert row[1:] == [
        Cell("50.6", ["51.1\N{NO-BREAK SPACE}[1]\N{NO-BREAK SPACE}(-0.5)"]),
        Cell("not run", ["84.1\N{NO-BREAK SPACE}[2]"]),
        Cell("–"),
    ]


def test_gap_is_that_of_the_printed_scores():
    methods = {"A": build_runs(0.5106), "B": build_runs(0.5064), "C": build_runs(None)}
    rows = comparison.build_gap_table({"icews18": methods}, "A").rows
    assert rows == [["B", Cell("+0.5", ["+0.4 to +0.5"])], ["C", Cell("not run")]]


def test_gap_without_printed_scores_comes_from_the_sums_by_timestamp():
    methods = {"A": build_runs(0.5106), "B": build_runs(0.5064)}
    for [result] in methods.values():
        result.record["metrics"] = []  # a record of actors has no time-aware metric
    [[_, cell]] = comparison.build_gap_table({"icews18": methods}, "A").rows
    assert cell.text == "+0.4"


def test_baseline_that_differs_has_an_untested_cause():
    judgment = judge_baseline([Row(build_runs(0.4, "regcn"))], STATIC, {})
    assert judgment.verdict == "differs"
    expected = f"+7.2 on icews18. An independent rerun has MRR 41.2 on icews18. {UNTESTED}"
    assert judgment.finding.endswith(expected)


def build_cause_tests(**changed_scores):
    pairs = {
        model: {"unchanged": build_runs(0.4, model), "changed": build_runs(mrr, model)}
        for model, mrr in changed_scores.items()
    }
    return {"a change": pairs}


def test_baseline_cites_only_its_own_recorded_cause_test():
    tests = build_cause_tests(regcn=0.33, renet=None, transe=0.2)
    tested, unrecorded = (
        judge_baseline([Row(build_runs(0.4, model))], STATIC, tests).finding
        for model in ("regcn", "renet")
    )
    assert tested.endswith(
        "With a change, the laptop profile's MRR goes from 40.0 to 33.0 on icews18."
    )
    assert unrecorded.endswith(UNTESTED)


def test_baseline_does_not_cite_a_cause_test_on_another_dataset():
    rows = [Row(build_runs(0.4, "regcn", "yago"))]
    assert judge_baseline(rows, STATIC, build_cause_tests(regcn=0.33)).finding.endswith(UNTESTED)


def test_cause_table_has_a_row_for_each_protocol_with_a_published_value():
    heading, *rows = build_cause_table(build_cause_tests(regcn=0.33, transe=None)).rows
    assert heading == ["With a change"]
    assert [[row[0], *row[1].subtexts, row[2], row[3], row[4][:4]] for row in rows] == [
        ["RE-GCN", str(STATIC), "40.0", "33.0", "32.8"],
        ["RE-GCN", str(TIME_AWARE), "40.0", "33.0", "32.6"],
        ["TransE", str(STATIC), "40.0", "not run", "17.6"],
    ]


def test_cause_table_omits_single_step_rows_of_a_shorter_multi_step_history():
    changed = Experiment.from_options("regcn", "yago", settings={"validation_history": False})
    pair = {"unchanged": build_runs(0.4, "regcn", "yago"), "changed": [Result(changed, "not run")]}
    _, *rows = build_cause_table({"a change": {"regcn": pair}}).rows
    assert [row[1].subtexts for row in rows] == [[str(STATIC)]]


def test_results_table_lists_every_method_of_the_papers_table():
    source = "Xu et al. 2023, Table 2"
    expected = {row.method for row in load_published() if row.source == source}
    table = build_results_table({"icews18": {MAIN_TABLES[source]: Row(build_runs(0.5))}}, STATIC)
    labels = [row[0].text.removesuffix(" (published only)") for row in table.rows[1:]]
    assert sorted(labels) == sorted(expected)


def test_baselines_chapter_adds_only_cause_tests_to_the_results_chapters():
    chapters = "cenet_results", "tgap_results", "glean_results"
    declared = {run for name in chapters for run in create_study(name).declared}
    declare_cause_tests(cause_tests := Study())
    assert set(create_study("baselines").declared) - set(cause_tests.declared) < declared
