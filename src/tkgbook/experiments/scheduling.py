"""The order in which a set of experiments runs, and what a killed set has already finished."""

import glob
import json
import math
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path

from tkgbook import records
from tkgbook.experiments.experiment import Experiment
from tkgbook.filesystem import get_cache_directory, require_writable
from tkgbook.results import Results


def estimate_seconds(experiment: Experiment, store: Results) -> float:
    """Scale the book's record of the same model and dataset with the nearest number of epochs.

    Without such a record the estimate is infinite, so that unknown runs start first.
    """
    epochs = experiment.settings.epochs
    directory = store.book_directory / Path(experiment.model).name
    paths = sorted(directory.glob(f"{glob.escape(experiment.dataset)},*.json"))
    similar = [records.read_record(path) for path in paths]
    if not similar:
        return math.inf
    record = min(similar, key=lambda each: abs(each["settings"]["epochs"] - epochs))
    cost, record_epochs = record["cost"], record["settings"]["epochs"]
    training_share = cost["seconds"] and cost["train_seconds"] / cost["seconds"]
    extra_epochs_ratio = record_epochs and epochs / record_epochs - 1
    return records.get_run_seconds(record) * (1 + training_share * extra_epochs_ratio)


def sort_longest_first(experiments: Iterable[Experiment], store: Results) -> list[Experiment]:
    """Return `experiments` in descending order of `estimate_seconds`."""
    return sorted(experiments, key=lambda each: -estimate_seconds(each, store))


class Journal:
    """The names that an unfinished `--recompute` has stored, so that repeating it skips them."""

    def __init__(self, experiments: Iterable[Experiment], store: Results, device: str) -> None:
        names = sorted(each.name for each in experiments)
        key = json.dumps([str(store.user_directory), device, *names])
        self._path = get_cache_directory() / "journals" / sha256(key.encode()).hexdigest()[:32]

    def read_names(self) -> set[str]:
        """Return the names of the experiments that have finished."""
        return set(self._path.read_text("utf-8").splitlines()) if self._path.exists() else set()

    def append_name(self, name: str) -> None:
        """Mark the experiment `name` as finished."""
        require_writable(self._path.parent)
        with self._path.open("a", encoding="utf-8") as file:
            file.write(name + "\n")

    def remove_file(self) -> None:
        """Delete the journal, once all experiments have finished."""
        self._path.unlink(missing_ok=True)
