"""Check a GPU machine: the CUDA tests, every model's step time, and one regenerated chapter.

make gpu-check

It writes nothing into the clone but the step times, which go to the user's records.
"""

import math
import os
import subprocess
import sys
import time
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from tkgbook import load
from tkgbook.devices import get_hardware_name
from tkgbook.experiments import timings
from tkgbook.experiments.reproduction import run_experiments, select_experiments
from tkgbook.models.registry import MODELS, resolve_settings
from tkgbook.publishing.book import copy_sources, run_notebooks
from tkgbook.results import Results
from tkgbook.training.trainer import Trainer, create_model

ROOT = Path(__file__).resolve().parents[1]
DATASETS = {"forecasting": "icews14", "completion": "icews14-completion"}
DATASETS |= {"events": "glean-afg", "actors": "glean-afg"}
CHAPTER = "cenet_results"
MAX_STEPS, MAX_SECONDS = 40, 0.5


def run_cuda_tests() -> bool:
    paths = [path for path in ROOT.glob("tests/**/*.py") if "a CUDA GPU" in path.read_text("utf-8")]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    command += ["-n", str(min(16, os.cpu_count() or 1)), "-k", "gpu or cuda", *paths]
    return subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}).returncode == 0


def time_training_step(name: str, graph, device: torch.device) -> tuple[float, float]:
    """Return the seconds and the queries of a mean step in the paper profile, with collation."""
    model = create_model(name, graph, resolve_settings(name, graph.name, "paper", {}), 0, device)
    trainer, stage = Trainer(model, seed=0), model.stages()[0]
    optimizer, batches = trainer.create_optimizer(stage), stage.batches(np.random.default_rng(0))

    def time_steps(count: int) -> tuple[float, float]:
        sample, start = list(islice(cycle(batches), count)), time.perf_counter()
        trainer.run_steps(stage, sample, optimizer)
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / count, float(np.mean([*map(len, sample)]))

    time_steps(1)  # compiles kernels, and builds indexes
    return time_steps(min(MAX_STEPS, math.ceil(MAX_SECONDS / time_steps(1)[0])))


def time_models() -> bool:
    cpu, gpu = torch.device("cpu"), torch.device("cuda")
    print(f"{get_hardware_name(gpu)}; {get_hardware_name(cpu)}, {torch.get_num_threads()} threads")
    print(f"{'':40}{'queries':>8}{'CPU ms':>9}{'GPU ms':>9}")
    graphs, seconds = {name: load(name) for name in set(DATASETS.values())}, {}
    for name, model_class in MODELS.items():
        graph = graphs[DATASETS[model_class.tasks[0]]]
        if not resolve_settings(name, graph.name, "paper", {}).epochs:  # no gradient descent
            continue
        on_cpu, on_gpu = (time_training_step(name, graph, device) for device in (cpu, gpu))
        label = f"{name}, {graph.name}"
        print(f"{label:40}{on_gpu[1]:8.0f}{1000 * on_cpu[0]:9.1f}{1000 * on_gpu[0]:9.1f}")
        seconds[label] = {"cpu": on_cpu[0] / on_cpu[1], "cuda": on_gpu[0] / on_gpu[1]}
    timings.store_timing("steps", "all", seconds)
    return bool(seconds)


def regenerate_chapter() -> bool:
    """Recompute the chapter in the paper profile on the toy dataset, in a copy of the book."""
    parameters = {"profile": "paper", "device": "cuda", "dataset": "toy"}
    with TemporaryDirectory() as directory:
        copy_sources(book := Path(directory).resolve())
        (book / "_build").mkdir()
        os.environ["TKGBOOK_RESULTS"] = str(book / "my-results")
        experiments = select_experiments(CHAPTER, **parameters)
        outcomes = run_experiments(experiments, Results(book=book), True, "cuda")
        for outcome in outcomes:
            if not outcome.is_success:
                print(outcome.name, outcome.message)
        run_notebooks(book, [book / "notebooks" / f"{CHAPTER}.py"], parameters)
        page = (book / "notebooks" / f"{CHAPTER}.ipynb").read_text("utf-8")
    return (
        all(each.is_success for each in outcomes)
        and get_hardware_name(torch.device("cuda")) in page
    )


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit(f"error: torch {torch.__version__} finds no CUDA GPU")
    if paths := os.environ.get("PYTHONPATH"):  # notebook kernels start in another directory
        absolute_paths = (str(Path(path).resolve()) for path in paths.split(os.pathsep))
        os.environ["PYTHONPATH"] = os.pathsep.join(absolute_paths)
    results = []
    for check in (run_cuda_tests, time_models, regenerate_chapter):
        start = time.perf_counter()
        results.append(check())
        status = "passed" if results[-1] else "FAILED"
        print(f"{check.__name__}: {status} in {time.perf_counter() - start:.0f} s", flush=True)
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
