"""Echo's training speed beside the reference's, and the cost of a whole run.

python benchmarks/echo.py speed [DATA]...
python benchmarks/echo.py cost DATA...       # files to metrics, estimated from a sample of steps
python benchmarks/echo.py history DATA...    # a query's cost with a tenth of the history, and all
python benchmarks/echo.py table ROWS FILE    # writes events for `tkgbook train echo FILE`
"""

import sys
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from tkgbook import load
from tkgbook.devices import find_device, get_hardware_name
from tkgbook.evaluation.ranking import Evaluator
from tkgbook.experiments import timings
from tkgbook.models.echo import reference
from tkgbook.models.echo.model import SWEEP_LENGTH
from tkgbook.models.echo.optimizer import MuonAdam
from tkgbook.models.registry import resolve_settings
from tkgbook.training.trainer import Trainer, create_model

SAMPLE_QUERY_COUNT = 4000  # of the test split, from evenly spaced timestamps


def create_echo(graph, device, **overrides):
    """Return an untrained Echo in the `laptop` profile."""
    settings = resolve_settings("echo", graph.name, "laptop", overrides)
    return create_model("echo", graph, settings, 0, find_device(device))


def time_query(graph, is_reference):
    """Return the seconds per query of whole steps: features, loss, gradients, clipping, update."""
    model = create_echo(graph, "auto", reads="profiles")  # the features of `reference.Echo`
    trainer, [stage] = Trainer(model, seed=0), model.stages()
    batches = stage.batches(np.random.default_rng(0))[:61]
    if is_reference:  # one query a step, since each computes the counts of every entity
        batches = [replace(batch, facts=batch.facts[:1]) for batch in batches[:5]]
        stage = build_reference_stage(model, stage)
    optimizer, [warm_up, *timed] = trainer.create_optimizer(stage), batches
    trainer.run_steps(stage, [warm_up], optimizer)
    start = time.perf_counter()
    trainer.run_steps(stage, timed, optimizer)
    return (time.perf_counter() - start) / sum(map(len, timed))


def build_reference_stage(model, stage):
    """Return `stage` for a reference with the weights and the candidates of `model`."""
    history, settings = model.training_history, model.settings
    sizes = len(model.graph.entities), history.relation_count, settings.dimension
    module = reference.Echo(*sizes, settings.time_constants.tolist()).to(model.device)
    module.load_state_dict(model.state_dict())
    facts = model.tensor(history.list_distinct_facts())

    def loss(batch):
        query = batch.facts[0, [0, 1, 3]].tolist()
        candidates = model.get_store(history).build_features(batch.facts[:, :2], query[2]).entity
        return module.loss(query, facts, model.tensor(candidates))

    def create_optimizer(_):
        return MuonAdam(module, settings.learning_rate, settings.weight_decay)

    parameters = list(module.parameters())
    return replace(
        stage, parameters=parameters, loss=loss, collate=None, optimizer=create_optimizer
    )


def measure_speed(*names):
    """Print and store the seconds per training query on each named dataset."""
    print(f"{get_hardware_name(find_device('auto'))}, {torch.get_num_threads()} threads")
    for graph in map(load, names or ("icews14", "icews18", "yago")):
        slow, fast = (time_query(graph, is_reference) for is_reference in (True, False))
        timings.store_timing(
            "echo", graph.name, {"reference": slow, "lazy decay and candidates": fast}
        )
        print(
            f"{graph.name}: {1e6 * fast:.0f} µs a query; reference {slow:.2f} s; {slow / fast:.0f}×"
        )


def measure_cpu_time(function, *arguments):
    """Return the result of `function(*arguments)`, and the CPU seconds that it took."""
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def sample_training(model):
    """Return the CPU seconds of the setup and of one query, and the number of queries in a run."""
    trainer, [stage] = Trainer(model, seed=0), model.stages()
    optimizer = trainer.create_optimizer(stage)
    batches, epoch_setup = measure_cpu_time(stage.batches, np.random.default_rng(0))
    _, setup = measure_cpu_time(trainer.run_steps, stage, batches[:1], optimizer)
    sample = batches[1 : 1 + SWEEP_LENGTH]
    _, seconds = measure_cpu_time(trainer.run_steps, stage, sample, optimizer)
    query_count = stage.epochs * sum(map(len, batches))
    return setup + stage.epochs * epoch_setup, seconds / sum(map(len, sample)), query_count


def sample_ranking(model, steps):
    """Return the CPU seconds of the setup and of one test query, under the step setting `steps`."""

    def create_evaluator():
        evaluator = Evaluator(model.graph, "test", steps, SAMPLE_QUERY_COUNT)
        first_query = evaluator.facts[None, evaluator.facts[:, 3].argmin(), [0, 1, 3]]
        model.scores(first_query, evaluator.history)  # builds the counts
        return evaluator

    evaluator, setup = measure_cpu_time(create_evaluator)
    return setup, measure_cpu_time(evaluator.evaluate_model, model)[1] / len(evaluator.facts)


def estimate_cost(data):
    """Return the estimated CPU seconds of each part of a run on `data`, by name."""
    graph, load_seconds = measure_cpu_time(load, data)
    model = create_echo(graph, "cpu")
    setup, per_query, query_count = sample_training(model)
    parts = {"load": load_seconds, "training": setup + per_query * query_count}
    for steps in ("multi", "single"):
        setup, per_query = sample_ranking(model, steps)
        parts[f"{steps}-step test"] = setup + per_query * 2 * len(graph.test)
    query_count = model.settings.checks * min(
        model.scoring.validation_queries, 2 * len(graph.valid)
    )
    return parts | {"validation": setup + per_query * query_count}


def measure_cost(*names):
    """Print `estimate_cost` for each dataset or file in `names`, on one thread."""
    torch.set_num_threads(1)
    estimate_cost("toy")  # compiles the kernels
    for name in names:
        parts = estimate_cost(name)
        details = ", ".join(f"{part} {seconds:.0f}" for part, seconds in parts.items())
        print(f"{name}: about {sum(parts.values()):.0f} CPU seconds ({details})")


def measure_history_cost(*names):
    """Print the cost of a query with the latest tenth of the training facts, and with all."""
    torch.set_num_threads(1)
    estimate_cost("toy")  # compiles the kernels
    for graph in map(load, names):
        for fraction in (0.1, 1):
            train = graph.train[graph.train[:, 3] >= np.quantile(graph.train[:, 3], 1 - fraction)]
            model = create_echo(replace(graph, train=train), "cpu")
            training, test = sample_training(model)[1], sample_ranking(model, "single")[1]
            print(
                f"{graph.name}, {len(train):,} training facts: "
                f"{1e6 * training:.0f} µs a training query, {1e6 * test:.0f} µs a test query"
            )


def write_table(row_count, path):
    """Write `row_count` events to `path`, with hubs, 50 relations and 1,000 days.

    There is one entity for every 20 rows, and half of the rows repeat another row's triple.
    """
    row_count, random = int(row_count), np.random.default_rng(0)
    entities = (row_count // 20 * random.random((row_count, 2)) ** 3).astype(int)
    relation = (50 * random.random(row_count) ** 2).astype(int)
    is_repeat = random.random(row_count) < 0.5
    source = np.where(is_repeat, random.integers(row_count // 20, size=row_count), range(row_count))
    events = "actor " + pd.DataFrame(entities[source], columns=["subject", "object"]).astype(str)
    events["relation"] = relation[source]
    events["date"] = np.datetime64("2020-01-01") + random.integers(1000, size=row_count)
    events.to_csv(path, index=False)


if __name__ == "__main__":
    commands = {"speed": measure_speed, "cost": measure_cost, "table": write_table}
    commands["history"] = measure_history_cost
    commands[sys.argv[1] if sys.argv[1:] else "speed"](*sys.argv[2:])
