from dataclasses import replace

import pytest

from tkgbook import records
from tkgbook.experiments.experiment import Experiment
from tkgbook.experiments.study import Study
from tkgbook.models.base import STATIC
from tkgbook.reporting.costs import build_cost_table, sum_minutes
from tkgbook.reporting.scorecard import build_scorecard, read_chapters
from tkgbook.reporting.tables import Row
from tkgbook.reporting.verdicts import judge_claim, judge_rows
from tkgbook.results import Result, Results

PUBLISHED = {"mrr": 0.8413, "hits@1": 0.8403, "hits@3": 0.8423, "hits@10": 0.8424}  # CENET, yago


def build_results(shift=0.0, profile="paper", dataset="yago", **shifts):
    row = {"split": "test", "variant": None, "subset": None} | STATIC._asdict()
    metrics = [
        row | {"metric": name, "value": value + shifts.get(name.replace("@", ""), shift)}
        for name, value in PUBLISHED.items()
    ]
    record = {"metrics": metrics, "cost": {"seconds": 1800, "device": "cpu"}}
    return [Result(Experiment.from_options("cenet", dataset, profile), "record", record)]


@pytest.mark.parametrize(
    ("results", "options", "verdict"),
    [
        (build_results(-0.006), {}, "reproduced"),
        (build_results(), {"control": build_results(-0.3)}, "reproduced"),
        (build_results(), {"departure": "other code"}, "reproduced with a named departure"),
        (build_results(profile="laptop"), {}, "reproduced with a named departure"),
        (build_results(0.019), {}, "differs"),
        (build_results(hits10=-0.012), {}, "differs"),
        (build_results(), {"control": build_results(-0.005, "laptop")}, "uninformative"),
        ([Result(Experiment.from_options("cenet", "yago"), "not run")], {}, "not run"),
    ],
)
def test_verdict_follows_every_metric_and_the_control(results, options, verdict):
    assert judge_rows([Row(results)], STATIC, **options).verdict == verdict


def test_paper_profile_is_judged_where_it_has_a_record():
    [laptop], [paper] = build_results(profile="laptop"), build_results(-0.02)
    rows = [Row([replace(laptop, counterpart=paper)])]
    verdict, finding, profile, _ = judge_rows(rows, STATIC, describe_cause=lambda _: "Tested.")
    assert (verdict, profile) == ("differs", "paper")
    assert finding.startswith("MRR 82.1 (paper: 84.1), Hits@1 82.0 (paper: 84.0)")
    assert finding.endswith("Laptop profile: MRR 84.1. Tested.")


def test_table_is_judged_by_its_farthest_row():
    rows = [Row(build_results(), published_as=name) for name in ("hard mask", "soft mask")]
    expected = "1 of 2 rows agree. Farthest, soft mask: MRR 84.1 (paper: 80.0)"
    assert judge_rows(rows, STATIC).finding.startswith(expected)


def test_false_claim_differs():
    assert judge_claim({1: build_results()}, lambda _: (False, "No."))[:2] == ("differs", "No.")


def test_shared_run_is_counted_once():
    results = build_results() + build_results() + build_results(dataset="wiki")
    assert (sum_minutes(results, "cpu"), sum_minutes(results, "cuda")) == (60, 0)


def test_readers_record_reaches_the_scorecard_and_the_costs():
    store = Results()
    laptop, paper = (
        Experiment.from_options("tgap", "wikidata11k", name) for name in ("laptop", "paper")
    )
    record = store.find_result(laptop).record | {
        "settings": vars(paper.settings),
        "profile": "paper",
    }
    record["metrics"] = [row | {"value": 0.123} for row in record["metrics"]]
    record["cost"] |= {"seconds": 6000, "device": "cuda"}
    store.user_directory.mkdir()
    store.store_record(paper, record)
    study = Study()
    table = build_scorecard(read_chapters(study))
    [line] = (row for row in table.rows if len(row) > 1 and row[0].text == "Table 2: wikidata11k")
    assert (line[1].text, line[1].subtexts) == ("differs", ["paper profile"])
    assert line[2].startswith("MRR 12.3 (paper: 77.8)")
    assert study.is_customized
    assert build_cost_table({"one": [store.find_result(paper)]}).rows[0][4] == "100.0"
    assert records.read_record(store.get_record_path(paper)) == record
