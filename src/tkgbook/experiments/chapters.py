"""The experiments of each results chapter.

Each `declare_*` function registers a chapter's experiments with a `Study`, and returns them in
nested dictionaries that `Study.read` turns into results.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tkgbook.experiments.cause_tests import declare_cause_tests
from tkgbook.experiments.study import Runs, Study
from tkgbook.models.assignments import parse_model_argument
from tkgbook.models.registry import get_model_class

type Declarations = dict[str, Any]

CONTROL = "Untrained control"
CENET_EQUATIONS, CENET_CODE = "CENET, paper's equations", "CENET, released code"
FORECASTING_DATASETS = ("yago", "wiki", "icews14", "icews18")
FORECASTING_SEED_COUNTS = {"yago": 3, "icews14": 3}  # of CENET, CyGNet and DistMult; elsewhere 1
COMPLETION_DATASETS = ("icews14-completion", "icews05-15-completion", "wikidata11k")
UNSEEN_BASELINES = ("distmult", "de-simple", "tcomplex", "tntcomplex")
COMPLETION_BASELINES = ("transe", "ttranse", "hyte", "ta-distmult", *UNSEEN_BASELINES)
GLEAN_BASELINES = {
    "events": ("mlknn-events", "brknn-events"),
    "actors": ("trgcn-actors", "tcompgcn-actors"),
}
ADDITIONS: dict[str, Any] = {"residual": True, "smooth_time": True}  # ours, to T-GAP
SHORT_BUDGET: dict[str, Any] = {"epochs": 0.103, "checks": 1}  # 15,000 queries of T-GAP


def declare_by_title(study: Study, dataset: str, *models: str) -> dict[str, Runs]:
    """Declare one run of each of `models` on `dataset`, labelled with the model's title."""
    return {get_model_class(model).title: study.declare_runs(model, dataset) for model in models}


def declare_forecasting_baselines(study: Study, dataset: str) -> dict[str, Runs]:
    seed_count = FORECASTING_SEED_COUNTS.get(dataset, 1)
    recurrent = () if dataset in ("wiki", "gdelt") else ("renet", "regcn")  # too slow on a CPU
    return {
        **declare_by_title(study, dataset, "transe"),
        "DistMult": study.declare_runs("distmult", dataset, seed_count),
        **declare_by_title(study, dataset, "complex", "conve", *recurrent, "tlogic"),
        "CyGNet": study.declare_runs("cygnet", dataset, seed_count),
    }


def declare_forecasters(study: Study, dataset: str) -> dict[str, Runs]:
    seed_count = FORECASTING_SEED_COUNTS.get(dataset, 1)
    return {
        "History lookup": study.declare_runs("lookup", dataset),
        "Recurrency": study.declare_runs("recurrency", dataset),
        **declare_forecasting_baselines(study, dataset),
        CENET_EQUATIONS: study.declare_runs("cenet", dataset, seed_count),
        CENET_CODE: study.declare_runs("cenet", dataset, seed_count, released_code=True),
    }


def declare_completers(
    study: Study, dataset: str, baselines: Sequence[str] = COMPLETION_BASELINES
) -> dict[str, Runs]:
    dataset = "toy-completion" if dataset == "toy" else dataset
    return {
        "Nearest in time": study.declare_runs("nearest", dataset),
        **declare_by_title(study, dataset, *baselines),
        "T-GAP": study.declare_runs("tgap", dataset, 3 if dataset == "icews14-completion" else 1),
    }


def declare_daily_baselines(study: Study, task: str, dataset: str) -> dict[str, Runs]:
    baselines = list(GLEAN_BASELINES[task] * (not dataset.startswith("wiki-")))
    if task == "events" and baselines and dataset != "glean-afg":  # which has no text
        baselines.append("tgcn-events")
    return {
        "MLP on counts": study.declare_runs(f"mlp-{task}", dataset),
        **declare_by_title(study, dataset, *baselines),
    }


def declare_daily_models(study: Study, task: str, dataset: str) -> dict[str, Runs]:
    """Declare Glean and its baselines for `task`, which is "events" or "actors"."""
    seed_count = {"events": 5, "actors": 3}[task]
    if dataset == "gdelt-egypt":  # the largest set with text
        seed_count = 1
    return {
        "Everything, every day": study.declare_runs(f"everything-{task}", dataset),
        "Same as yesterday": study.declare_runs(f"yesterday-{task}", dataset),
        "Training frequency": study.declare_runs(f"frequency-{task}", dataset),
        "Decayed rates": study.declare_runs(f"rates-{task}", dataset),
        **declare_daily_baselines(study, task, dataset),
        "Glean": study.declare_runs(f"glean-{task}", dataset, seed_count),
    }


def declare_temporal_graphs(study: Study) -> Declarations:
    return {
        name: study.declare_runs("lookup", name)
        for name in study.select_datasets(*FORECASTING_DATASETS)
    }


def declare_evaluation(study: Study) -> Declarations:
    return {
        name: {
            "History lookup": study.declare_runs("lookup", name),
            "Recurrency": study.declare_runs("recurrency", name),
        }
        for name in study.select_datasets(*FORECASTING_DATASETS)
    }


def declare_cenet(study: Study) -> Declarations:
    def declare_ablation(dataset: str, **settings: Any) -> Runs:
        return study.declare_runs(
            "cenet", dataset, 1, {"epochs": 2}, released_code=True, **settings
        )

    main = {}
    for name in study.select_datasets(
        "yago", "wiki", "icews18", "icews14-renet", "gdelt", "icews14"
    ):
        main[name] = declare_forecasters(study, name) | {
            CONTROL: study.declare_runs(
                "cenet", name, released_code=True, epochs=0, classifier_epochs=0
            )
        }
    ablated, [small] = study.select_datasets("yago", "icews18"), study.select_datasets("icews14")
    sweeps: dict[str, tuple[Any, ...]] = {
        "heads": ("both", "historical", "non-historical"),
        "alpha": (0.05, 0.2, 0.5, 0.8, 1),
        "bias": (0.5, 2, 4, 8),
    }
    by_setting = {
        setting: {
            name: {value: declare_ablation(name, **{setting: value}) for value in values}
            for name in ablated
        }
        for setting, values in sweeps.items()
    }
    seed_count = len(main[small][CENET_CODE])
    shuffled = study.declare_runs(
        "cenet", small, seed_count, released_code=True, queries_per_pair=1
    )
    return {"main": main, "shuffled": shuffled} | by_setting


def declare_tgap(study: Study) -> Declarations:
    if study.dataset == "toy":
        study.dataset = "toy-completion"
    [icews14], [unseen] = (
        study.select_datasets("icews14-completion"),
        study.select_datasets("icews14-unseen"),
    )
    ablations: dict[str, dict[str, Any]] = {
        "whole model": {},
        "no displacement": {"displacement": False},
        "no subgraph": {"subgraph": False},
        "no PGNN": {"pgnn_layers": 0},
        "two-layer PGNN": {"pgnn_layers": 2},
    }
    # Variations belong to the laptop profile, whichever the study has.
    laptop = study.select_profile("laptop")
    variations: dict[str, dict[str, Any]] = {
        "residual": {"residual": True},
        "smooth time": {"smooth_time": True},
        "both additions": ADDITIONS,
        "inverse edge visible": {"hide_inverse": False},
        "inverse edge visible, ten epochs": {"hide_inverse": False, "epochs": 10, "checks": 10},
        "a tenth of the budget": SHORT_BUDGET,
        "both additions, three times the budget": ADDITIONS | {"epochs": 3},
    }
    unseen_rows = declare_completers(study, unseen, UNSEEN_BASELINES)
    unseen_rows["T-GAP, query's day hidden"] = study.declare_runs("tgap", unseen, hide_step=True)
    del unseen_rows["T-GAP"]
    unseen_rows["T-GAP"] = study.declare_runs("tgap", unseen, hide_step=False)
    return {
        "main": {
            name: declare_completers(study, name)
            | {CONTROL: study.declare_runs("tgap", name, epochs=0)}
            for name in study.select_datasets(*COMPLETION_DATASETS)
        },
        "unseen": {unseen: unseen_rows | {CONTROL: study.declare_runs("tgap", unseen, epochs=0)}},
        "ablations": {k: study.declare_runs("tgap", icews14, **v) for k, v in ablations.items()},
        "variations": {
            label: laptop.declare_runs("tgap", icews14, 3 if each == ADDITIONS else 1, **each)
            for label, each in variations.items()
        },
    }


def declare_glean(study: Study) -> Declarations:
    def declare_variant(dataset: str, seed_count: int = 1, **settings: Any) -> Runs:
        return study.declare_runs("glean-events", dataset, seed_count, **settings)

    [afg], [egypt] = study.select_datasets("glean-afg"), study.select_datasets("gdelt-egypt")
    with_text = study.select_datasets(egypt, "wiki-attacks", "wiki-current-events")
    events, actors = (
        {
            name: declare_daily_models(study, task, name)
            | {CONTROL: study.declare_runs(f"glean-{task}", name, epochs=0)}
            for name in (afg, *names)
        }
        for task, names in (("events", with_text), ("actors", with_text[:2]))
    )
    for name in with_text:
        seed_count = min(3, len(events[name]["Glean"]))
        events[name]["−fusion"] = declare_variant(name, seed_count, fusion=False)
        events[name]["Events only"] = declare_variant(name, seed_count, reads="events")
        if name in actors:
            events[name]["Words only"] = declare_variant(name, seed_count, reads="words")
            actors[name]["−fusion"] = study.declare_runs(
                "glean-actors", name, seed_count, fusion=False
            )
    for name, methods in actors.items():
        methods["−temp"] = study.declare_runs("glean-actors", name, temporal=False)
    sweeps = {
        "dimension": {n: declare_variant(afg, dimension=n) for n in (20, 30, 50, 70, 100, 150)},
        "days of history": {n: declare_variant(afg, history=n) for n in (1, 2, 3, 5, 7, 10, 14)},
        "layers": {
            "one of GCN": declare_variant(egypt, word_layers=1),
            "one of CompGCN": declare_variant(egypt, event_layers=1),
            "two of both": declare_variant(egypt),
        },
        "attention": {
            name: declare_variant(egypt, attention=name) for name in ("dot", "additive", "general")
        },
    }
    learning = {
        name: {
            CONTROL: events[name][CONTROL],
            "Glean": declare_variant(name),
            "Glorot initialisation": declare_variant(name, initialization="glorot"),
            "Binary loss": declare_variant(name, objective="binary"),
        }
        for name in (afg, egypt)
    }
    return {"events": events, "actors": actors, "sweeps": sweeps, "learning": learning}


def declare_echo(study: Study) -> Declarations:
    large_datasets = "icews05-15", "gdelt"

    def declare_rows(baseline: str, model: str, dataset: str) -> dict[str, Runs]:
        return {
            get_model_class(baseline).title: study.declare_runs(baseline, dataset),
            "Echo": study.declare_runs(model, dataset, 1 if dataset in large_datasets else 3),
            CONTROL: study.declare_runs(model, dataset, epochs=0),
        }

    [icews14], [afg] = study.select_datasets("icews14"), study.select_datasets("glean-afg")
    [later] = study.select_datasets("icews14-to-18")
    steps: dict[str, dict[str, Any]] = {
        "Counts of repeats, as in CENET": {"reads": "repeats", "traces": 1, "slowest": 1e9},
        "+ decay, one time constant": {"reads": "repeats", "traces": 1, "slowest": 50},
        "+ six time constants": {"reads": "repeats"},
        "+ the pair's other relations": {"reads": "pairs"},
        "+ the relation's frequent answers": {"reads": "answers"},
        "+ two-step walks": {"reads": "walks"},
        "+ relation profiles": {"reads": "profiles"},
        "+ entity names": {"reads": "names"},
        "+ group counts: all of Echo": {},
        "The same, with Adam in place of Muon": {"optimizer": "adam"},
    }
    return {
        "main": {
            name: declare_rows("recurrency", "echo", name)
            for name in study.select_datasets("icews14", "yago", "wiki", "icews18", *large_datasets)
        },
        "daily": {t: declare_rows(f"rates-{t}", f"echo-{t}", afg) for t in ("events", "actors")},
        "steps": {
            label: study.declare_runs("echo", icews14, **each) for label, each in steps.items()
        },
        # One check, at the end: the later period's validation days then choose nothing.
        "transfer": study.declare_runs("echo", later, checks=1),
    }


def declare_baselines(study: Study) -> Declarations:
    daily_datasets = study.select_datasets("glean-afg", "gdelt-egypt")
    return {
        "forecasting": {
            name: declare_forecasting_baselines(study, name)
            for name in study.select_datasets(*FORECASTING_DATASETS, "icews14-renet", "gdelt")
        },
        "completion": {
            name: declare_by_title(
                study, "toy-completion" if name == "toy" else name, *COMPLETION_BASELINES
            )
            for name in study.select_datasets(*COMPLETION_DATASETS)
        },
        "cause tests": declare_cause_tests(study),
    } | {
        task: {name: declare_daily_baselines(study, task, name) for name in daily_datasets}
        for task in GLEAN_BASELINES
    }


def declare_comparison(study: Study, model: str | None = None) -> Declarations:
    """`model` is a plug-in, as for `compare`, which joins the tables of its tasks."""
    model, settings = parse_model_argument(model)

    def declare_plugin(task: str, dataset: str) -> dict[str, Runs]:
        if not model or task not in get_model_class(model).tasks:
            return {}
        dataset = "toy-completion" if (task, dataset) == ("completion", "toy") else dataset
        return {
            f"Yours: {get_model_class(model).title}": study.declare_runs(model, dataset, **settings)
        }

    [afg] = study.select_datasets("glean-afg")
    daily = {
        task: declare_daily_models(study, task, afg)
        | {"Echo": study.declare_runs(f"echo-{task}", afg, 3)}
        | declare_plugin(task, afg)
        for task in ("events", "actors")
    }
    return daily | {
        "forecasting": {
            name: declare_forecasters(study, name)
            | {"Echo": study.declare_runs("echo", name, 3)}
            | declare_plugin("forecasting", name)
            for name in study.select_datasets("icews14", "icews18", "yago", "wiki")
        },
        "completion": {
            name: declare_completers(study, name) | declare_plugin("completion", name)
            for name in study.select_datasets(*COMPLETION_DATASETS)
        },
    }


# By the name of the chapter's notebook.
CHAPTERS: dict[str, Callable[[Study], Declarations]] = {
    "temporal_graphs": declare_temporal_graphs,
    "evaluation": declare_evaluation,
    "cenet_results": declare_cenet,
    "tgap_results": declare_tgap,
    "glean_results": declare_glean,
    "echo_results": declare_echo,
    "baselines": declare_baselines,
    "comparison": declare_comparison,
}


def create_study(chapter: str, **parameters: Any) -> Study:
    """Return a `Study` with those notebook `parameters`, and the chapter's experiments declared."""
    study = Study(**parameters)
    CHAPTERS[chapter](study)
    return study
