"""Runs that test a suspected cause of a baseline's difference from its published score."""

from typing import Any

from tkgbook.experiments.study import Runs, Study

_MARGIN = "a margin loss", {"margin": 1}
_MARGIN_ALONE = "a margin loss and no penalty", {"margin": 1, "shrinkage": 0}
_SHARED_INVERSE = "one embedding for a relation and its inverse", {"inverse_embeddings": False}
_TRAINING_HISTORY = "no validation facts in the history", {"validation_history": False}
_DIMENSION = "its paper's dimension"
_THRESHOLD = "the paper's fixed threshold", {"tune_threshold": False}

# Each has the change in words, the settings that it changes, the model and the datasets.
CAUSE_TESTS: list[tuple[str, dict[str, Any], str, list[str]]] = [
    (*_TRAINING_HISTORY, "cygnet", ["yago", "wiki", "icews18"]),
    (*_TRAINING_HISTORY, "tlogic", ["yago", "wiki", "icews18"]),
    (*_TRAINING_HISTORY, "regcn", ["yago"]),
    (*_MARGIN, "transe", ["yago", "icews18", "icews14-completion"]),
    (*_MARGIN, "distmult", ["yago", "icews18"]),
    (*_MARGIN, "ttranse", ["icews14-completion"]),
    (*_MARGIN, "hyte", ["icews14-completion"]),
    (*_MARGIN_ALONE, "complex", ["yago", "icews18"]),
    ("the binary cross-entropy", {"objective": "binary"}, "conve", ["wiki", "icews18"]),
    (*_SHARED_INVERSE, "distmult", ["icews14-completion"]),
    (*_SHARED_INVERSE, "ta-distmult", ["icews14-completion"]),
    ("no temporal features", {"temporal_share": 0}, "de-simple", ["wikidata11k"]),
    ("no smoothing over time", {"smoothness": 0}, "tntcomplex", ["icews14-unseen"]),
    ("twice the epochs", {"epochs": 8}, "tntcomplex", ["wikidata11k"]),
    ("twice the epochs", {"epochs": 6}, "regcn", ["icews14-renet"]),
    (_DIMENSION, {"dimension": 174}, "tcomplex", ["icews14-unseen"]),
    (_DIMENSION, {"dimension": 136}, "tcomplex", ["icews05-15-completion"]),
    (_DIMENSION, {"dimension": 200}, "regcn", ["icews14"]),
    (
        f"{_DIMENSION}, on one layer and three snapshots",
        {"dimension": 200, "layers": 1, "history": 3},
        "renet",
        ["icews14-renet"],
    ),
    (*_THRESHOLD, "mlp-events", ["glean-afg"]),
    (*_THRESHOLD, "mlknn-events", ["glean-afg"]),
    (*_THRESHOLD, "brknn-events", ["glean-afg"]),
]


def declare_cause_tests(study: Study) -> dict[str, dict[str, dict[str, Runs]]]:
    """Return each test's "unchanged" and "changed" runs, by its change and then by model and data.

    They belong to the `laptop` profile, whichever `study` has. A study of one dataset gets the
    tests on that dataset.
    """
    laptop = study.select_profile("laptop")
    tests: dict[str, dict[str, dict[str, Runs]]] = {}
    for change, settings, model, datasets in CAUSE_TESTS:
        for dataset in (name for name in datasets if name in study.select_datasets(name)):
            tests.setdefault(change, {})[f"{model}/{dataset}"] = {
                "unchanged": laptop.declare_runs(model, dataset),
                "changed": laptop.declare_runs(model, dataset, **settings),
            }
    return tests
