"""Records, their directories, and the commands that compute them."""

import json
import shlex
import sys
from dataclasses import replace

import pytest
from conftest import ROOT, run_cli

from tkgbook import InputError, cli, records, reproduce, train
from tkgbook.evaluation.ranking import Evaluator
from tkgbook.experiments.chapters import CHAPTERS
from tkgbook.experiments.execution import run_experiment
from tkgbook.experiments.experiment import Experiment
from tkgbook.experiments.published import find_published, load_published
from tkgbook.experiments.reproduction import select_experiments
from tkgbook.experiments.scheduling import sort_longest_first
from tkgbook.experiments.study import Study
from tkgbook.models.base import STATIC, TIME_AWARE, Protocol
from tkgbook.models.baselines.forecasting import Recurrency
from tkgbook.reporting.terminal import summarize_record
from tkgbook.results import Results


def declare_chapter(study):
    study.declare_runs("distmult", "toy", epochs=2, learning_rate=1e30)
    study.declare_runs("recurrency", "toy", seeds=2)


@pytest.fixture
def book(tmp_path, monkeypatch):
    for name in ("notebooks", "results"):
        (tmp_path / "book" / name).mkdir(parents=True)
    (tmp_path / "book" / "_toc.yml").touch()
    for name in list(CHAPTERS):
        monkeypatch.delitem(CHAPTERS, name)
    monkeypatch.setitem(CHAPTERS, "one", declare_chapter)
    monkeypatch.chdir(tmp_path / "book")
    return tmp_path / "book"


@pytest.fixture
def command(monkeypatch, capsys):
    def run_command(*words):
        monkeypatch.setattr(sys, "argv", ["tkgbook", *words])
        monkeypatch.setattr(cli.logging.getLogger("tkgbook"), "propagate", True)
        monkeypatch.setattr(cli.logging.getLogger("tkgbook"), "handlers", [])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, capsys.readouterr().out

    return run_command


def test_json_output_is_the_record_alone():
    record = json.loads(run_cli("train", "distmult", "toy", "--json", "--set", "epochs=1").stdout)
    assert record.keys() == records.FIELDS | {"format"}
    assert record["overrides"] == {"epochs": 1}
    assert list(record["cost"]) == [
        *("seconds", "cpu_seconds", "peak_mb", "train_seconds", "train_queries"),
        *("device", "threads"),
    ]
    assert len({(row["filter"], row["steps"]) for row in record["metrics"]}) == 6
    sums = record["extras"]["test_steps"]
    mean = sum(sums["reciprocal_rank"]) / sum(sums["queries"])
    assert records.metric(record, TIME_AWARE) == pytest.approx(mean, abs=1e-4)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train cnet toy", "error: unknown model 'cnet'; try cenet"),
        ("train cenet Yago", "error: unknown dataset 'Yago'; try toy, toy-completion, yago"),
        ("train cenet toy --set alpha", "error: a setting is written NAME=VALUE"),
        ("reproduce nothing-like-it", "error: no experiment matches"),
        ("build /", "is not a book"),
    ],
)
def test_invalid_arguments_give_one_line_errors(command, words, message):
    code, printed = command(*words.split())
    assert (message in code, "\n" in code, printed) == (True, False, "")


def test_data_lists_and_describes(command):
    assert "gdelt to download" in " ".join(command("data")[1].split())
    assert "2030-01-01 to 2030-04-30; 120 days" in command("data", "toy")[1]


def test_an_experiments_command_makes_that_experiment(command):
    experiment = Experiment.from_options(
        "cenet", "toy", seed=2, settings={"epochs": 0, "released_code": 1}
    )
    assert experiment.name == "cenet/toy,laptop,epochs=0,released_code=true,seed=2"
    record = json.loads(command(*shlex.split(experiment.command)[1:], "--json")[1])
    assert (record["seed"], experiment.explain_staleness(record)) == (2, None)


def test_restating_a_profiles_value_is_no_override():
    assert (
        Experiment.from_options(
            "cenet", "yago", settings={"mask": "hard", "alpha": "0.2"}
        ).overrides
        == {}
    )


def test_published_figures_join_on_data_filter_and_steps():
    assert find_published("CENET", "yago", STATIC)[0].values["mrr"] == pytest.approx(0.8413)
    assert find_published("CENET", "icews14", STATIC) == []  # the paper's ICEWS14 is another
    assert find_published("CENET", "yago", Protocol("static", "single")) == []
    for row in load_published():
        headline, *others = row.values.values()
        assert row.source
        assert 0 < headline < 1
        assert all(0 <= value < 1 for value in others)


def test_summary_shows_matching_published_result():
    record = train("recurrency", "toy")
    assert "published" not in summarize_record(record)
    valid, time_aware, static = summarize_record(record | {"dataset": "yago"}).split("\n\n")[1:]
    assert valid.startswith("Validation, time-aware filter, single-step")
    assert "time-aware filter, single-step" in time_aware
    assert ("90.70" in time_aware, "published" in static) == (True, False)


def test_a_record_from_before_a_setting_counts_only_for_its_default():
    default, other = (
        Experiment.from_options("recurrency", "toy", settings={"decay": d}) for d in (None, 1)
    )
    record = run_experiment(default)
    del record["settings"]["decay"]
    assert (default.explain_staleness(record), other.explain_staleness(record)) == (
        None,
        "settings",
    )


def test_a_record_turns_stale_with_its_settings_data_or_mathematics(book, monkeypatch):
    store, experiment = Results(), Experiment.from_options("recurrency", "toy")
    assert store.find_result(experiment).origin == "not run"
    store.compute_record(experiment, "cpu")
    assert store.find_result(experiment).origin == "record"
    assert store.find_result(replace(experiment, data_hash="other")).origin == "stale"
    for change in [
        (Recurrency, "revision", 99),
        (Evaluator, "revision", 99),
        (Recurrency, "profiles", {"laptop": {"decay": 0.3}}),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(*change)
            assert store.find_result(Experiment.from_options("recurrency", "toy")).origin == "stale"


def test_user_records_take_precedence_and_leave_book_records_unchanged(book):
    experiment = Experiment.from_options("lookup", "toy")
    book_path = book / "results" / f"{experiment.name}.json"
    book_path.parent.mkdir()
    records.write_record(run_experiment(experiment) | {"extras": {}}, book_path)
    assert Results().find_result(experiment).record["extras"] == {}
    Results().compute_record(experiment, "cpu")
    assert Results().find_result(experiment).record["extras"] != {}
    assert records.read_record(book_path)["extras"] == {}
    with pytest.raises(InputError, match="for the catalogue's datasets"):
        Results("results").compute_record(experiment, "cpu")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"form', "damaged"),
        ("[]", "damaged"),
        ('{"format": 2}', "upgrade"),
        ('{"format": 1}', "lacks"),
    ],
)
def test_an_unreadable_record_is_a_clear_error(tmp_path, text, message):
    (tmp_path / "record.json").write_text(text)
    with pytest.raises(InputError, match=message):
        records.read_record(tmp_path / "record.json")


def test_reproduce_runs_missing_experiments_and_continues_after_failure(book):
    def list_messages(**options):
        return [outcome.message.partition(":")[0] for outcome in reproduce(**options)]

    assert list_messages(dry_run=True) == ["not run"] * 3
    assert list_messages(pattern="rec*seed=1") == ["computed"]
    assert list_messages() == ["failed", "computed", "record"]
    assert list_messages(pattern="recurrency", recompute=True) == ["computed"] * 2


def test_check_finds_a_record_that_does_not_reproduce(book, tmp_path, command):
    pattern = "recurrency*seed=0"
    assert command("reproduce", pattern, "--check")[0] == 1  # there is nothing to check
    reproduce(pattern)
    assert command("reproduce", pattern, "--check")[0] == 0
    [path] = (tmp_path / "my-results").rglob("*.json")
    record = records.read_record(path)
    record["metrics"] = [row | {"value": row["value"] + 0.01} for row in record["metrics"]]
    records.write_record(record, path)
    code, printed = command("reproduce", pattern, "--check")
    assert (code, "differs" in printed, records.read_record(path)) == (1, True, record)


def test_study_parameters_override_notebook_defaults(book):
    study = Study(dataset="toy", seed=7, settings="alpha=0.5 bias=3")
    [dataset] = study.select_datasets("yago", "wiki")
    [run] = study.declare_runs("cenet", dataset, seeds=3, bias=1)
    assert (run.dataset, run.seed, run.overrides) == ("toy", 7, {"alpha": 0.5, "bias": 1})
    assert study.declare_runs("lookup", dataset)[0].overrides == {}
    for invalid_options in ({"settings": {"alhpa": 1}}, {"recompute": "false"}, {"device": "gpu"}):
        with pytest.raises(InputError):
            Study(**invalid_options)


def test_the_books_records_are_exactly_its_experiments_and_none_is_stale():
    laptop, paper, store = select_experiments(), select_experiments(profile="paper"), Results()
    assert [each.name for each in laptop if store.find_result(each).origin != "record"] == []
    current = [each for each in laptop + paper if store.find_result(each).origin == "record"]
    record_paths = (ROOT / "results").rglob("*,seed=*.json")
    assert set(record_paths) == {store.book_directory / f"{each.name}.json" for each in current}


def test_experiments_start_longest_first():
    runs = [
        Experiment.from_options("lookup", "yago"),
        Experiment.from_options("cygnet", "yago"),
        Experiment.from_options("cygnet", "yago", settings={"epochs": 400}),
        Experiment.from_options("lookup", "toy"),  # it has no record to estimate from
    ]
    assert sort_longest_first(runs, Results()) == runs[::-1]


def test_interrupted_recompute_skips_what_it_had_finished(book, monkeypatch):
    reproduce("recurrency")
    seeds, compute = [], Results.compute_record

    def compute_until_interrupt(store, experiment, *arguments, **options):
        seeds.append(experiment.seed)
        if len(seeds) == 2:
            raise KeyboardInterrupt
        return compute(store, experiment, *arguments, **options)

    monkeypatch.setattr(Results, "compute_record", compute_until_interrupt)
    with pytest.raises(KeyboardInterrupt):
        reproduce("recurrency", recompute=True, jobs=1)
    for _ in range(2):
        reproduce("recurrency", recompute=True, jobs=1)
    assert seeds == [0, 1, 1, 0, 1]


def test_a_committed_run_recomputes_from_real_data(real_data):
    [outcome] = reproduce("recurrency/icews14,", check=True)
    assert outcome.is_success, outcome.message
