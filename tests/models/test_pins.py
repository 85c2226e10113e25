"""Pins of each model: its loss, gradients and scores for fixed weights and a fixed batch.

No pin depends on a random stream, on the order of batches or on a parameter's name. If one has to
change, raise the model's `revision` with it, so that records of the old mathematics turn stale.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import build_graph, build_untrained_model

from tkgbook import evaluate
from tkgbook.data.graph import SPLITS, queries_of
from tkgbook.data.history import History
from tkgbook.data.pairs import PairBatch
from tkgbook.evaluation import multilabel as sets
from tkgbook.evaluation import ranking as evaluation
from tkgbook.models.echo.model import Echo, StepBatch
from tkgbook.models.registry import MODELS, list_setting_names
from tkgbook.models.timesteps import TimeBatch
from tkgbook.tasks import TASKS

PINS = json.loads(Path(__file__).with_name("pins.json").read_bytes())
FACTS = [
    ((3 * i + t) % 5, (i + t // 2) % 3, (i * i + t // 3) % 6, t)
    for t in range(12)
    for i in range(3 + t % 2)
    if t != 4
]
GRAPH = build_graph(
    *(
        [fact for fact in FACTS if start <= fact[3] < stop]
        for start, stop in [(0, 8), (8, 10), (10, 12)]
    ),
    entities=6,
    relations=3,
)
WORDS = ["flood", "talks", "strike", "harvest", "port"]
GRAPH = replace(
    GRAPH,
    entities=["North port", "South port", "Harvest union", "Strike union", "Court", "Flood board"],
    texts={
        split: [f"{WORDS[s]} {WORDS[(r + t) % 5]} union" for s, r, _, t in GRAPH.facts(split)]
        for split in SPLITS
    },
)
CASES = {name: (name, {}) for name in MODELS} | {
    "cenet, released code": ("cenet", {"released_code": True}),
    "echo": ("echo", {"reads": "profiles", "slowest": 500}),
    "echo, names": ("echo", {"slowest": 500}),
    "glean-events, binary": ("glean-events", {"objective": "binary"}),
    "tgap, additions": ("tgap", {"residual": True, "smooth_time": True, "beam": 2}),
}
SETTINGS = {"dimension": 5, "precision": "float32", "residual": False, "smooth_time": False}


def build_sequence(shape):
    """Return fixed values in [-0.5, 0.5] that depend only on `shape`."""
    index = torch.arange(1, 1 + int(np.prod(shape)), dtype=torch.float64)
    return (0.7 * index**2 + len(index)).sin().reshape(shape) / 2


def build_batch(name, model):
    facts = GRAPH.both_ways("train")
    [last_ids] = np.nonzero(GRAPH.train[:, 3] == 7)
    if name in ("tgap", "regcn", "renet"):
        return TimeBatch(
            facts[np.append(last_ids, last_ids + len(GRAPH.train))], np.tile(last_ids, 2)
        )
    if isinstance(model, Echo):
        labels = np.unique(model.task.build_labels(GRAPH, "train"), axis=0)
        return StepBatch(labels[labels[:, 3] == 7], 0)
    if hasattr(model, "training_pairs"):
        return PairBatch(facts, np.arange(len(facts)))
    if hasattr(model, "list_samples"):
        return model.list_samples("train")
    return np.arange(8) if name == "echo-events" else facts


def compute_pin(name, changes):
    settings = {k: v for k, v in SETTINGS.items() if k in list_setting_names(name)}
    model = build_untrained_model(name, GRAPH, **settings | changes)
    for parameter in model.parameters():
        parameter.data.copy_(build_sequence(parameter.shape))
    pin = {"revision": model.revision}
    for index, stage in enumerate(model.stages()):
        loss = stage.compute_loss(model, build_batch(name, model))
        gradients = torch.autograd.grad(loss, stage.parameters, materialize_grads=True)
        pin[f"loss {index}"] = loss.item()
        pin[f"gradients {index}"] = sum(
            (g * build_sequence(g.shape)).sum() for g in gradients
        ).item()
    task = model.tasks[0]
    queries = np.unique(queries_of(TASKS[task].build_labels(GRAPH, "test")), axis=0)
    with torch.no_grad():
        scores = model.scores(
            queries, History(TASKS[task].build_labels(GRAPH, *SPLITS), 6)
        ).double()
    return pin | {"scores": (scores.clamp(min=-50) * build_sequence(scores.shape)).sum().item()}


@pytest.mark.parametrize("case", CASES)
def test_model_mathematics_matches_its_revision(case):
    actual = compute_pin(*CASES[case])
    assert case in PINS, f"add {case!r}: {json.dumps(actual)} to pins.json"
    assert actual == pytest.approx(PINS[case], rel=1e-5, abs=1e-7)


def compute_evaluator_pins():
    model = build_untrained_model("lookup", GRAPH)
    ranking = {
        f"{steps}, {name}, {metric}": value
        for steps in evaluation.STEPS
        for name in evaluation.FILTERS
        for metric, value in evaluate(model, steps=steps).metrics(name).items()
    }
    with_empty_day = replace(GRAPH, test=GRAPH.test + [0, 0, 0, 1])
    multi_label = evaluate(build_untrained_model("rates-events", with_empty_day)).metrics(0.4)
    return {
        "ranking evaluator": {"revision": evaluation.Evaluator.revision} | ranking,
        "event-type evaluator": {"revision": sets.MultiLabelEvaluator.revision} | multi_label,
    }


def test_evaluators_match_their_revisions():
    for name, actual in compute_evaluator_pins().items():
        assert actual == pytest.approx(PINS[name])
