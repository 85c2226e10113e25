"""A notebook's experiments: declared once, then read from records or recomputed."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import InitVar, dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

from tkgbook.devices import find_device
from tkgbook.errors import InputError, create_unknown_error
from tkgbook.experiments.experiment import Experiment
from tkgbook.models.assignments import parse_assignments, parse_model_argument
from tkgbook.models.plugins.loading import is_plugin
from tkgbook.models.registry import MODELS, PROFILES, list_setting_names
from tkgbook.results import Result, Results

Runs = tuple[Experiment, ...]  # one experiment, at each of its seeds


@dataclass
class Study:
    """A notebook's experiments. The fields are the parameters of every results notebook.

    Raises:
        InputError: If a field is invalid, or `settings` names no model's setting.
    """

    dataset: str | None = None  # replaces the notebook's own datasets
    profile: str = "laptop"
    device: str = "auto"
    seed: int | None = None  # replaces the notebook's own seeds
    settings: Any = None  # a mapping, or "name=value name=value"
    recompute: bool = False
    results: str | Path | None = None
    model: InitVar[Any] = None  # the notebook's plug-in, whose settings are known too

    def __post_init__(self, model: Any) -> None:
        if not isinstance(self.recompute, bool):  # papermill passes "false" on as a true string
            raise InputError(f"recompute cannot be {self.recompute!r}: it should be True or False")
        find_device(self.device)
        if self.profile not in PROFILES:
            raise create_unknown_error("profile", self.profile, PROFILES)
        values = self.settings or {}
        self.settings = parse_assignments(values.split()) if isinstance(values, str) else values
        models = [*MODELS, parse_model_argument(model)[0]] if model else MODELS
        known = sorted({name for each in models for name in list_setting_names(each)})
        for name in self.settings:
            if name not in known:
                raise create_unknown_error("setting", name, known)
        self.declared: list[Experiment] = []
        self._counterparts: dict[Experiment, Experiment] = {}
        self._store = Results(self.results)
        self._results: dict[Experiment, Result] = {}

    @classmethod
    def from_namespace(cls, namespace: Mapping[str, Any], *extra_names: str) -> Self:
        """Read the fields from a notebook's globals. `extra_names` are its other parameters."""
        names = [field.name for field in fields(cls)]
        values = read_parameters(namespace, [*names, *extra_names])
        return cls(**{name: values[name] for name in names}, model=values.get("model"))

    def select_datasets(self, *defaults: str) -> list[str]:
        """Return the `dataset` parameter in a list if it is set, or else `defaults`."""
        return [self.dataset] if self.dataset else list(defaults)

    def select_profile(self, profile: str) -> Self:
        """Return this study if it has `profile`, or else a copy that has it and no declarations."""
        return self if self.profile == profile else replace(self, profile=profile)

    def declare_runs(
        self,
        model: str,
        dataset: str,
        seeds: int = 1,
        laptop_settings: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Runs:
        """Register an experiment at each of so many `seeds`, and return those runs.

        `laptop_settings` apply in that profile alone. An experiment whose settings are equal in
        both profiles is always the laptop one, so that one record serves both.
        """
        common = {k: v for k, v in self.settings.items() if k in list_setting_names(model)}
        overrides = {"laptop": {**(laptop_settings or {}), **common}, "paper": common}
        runs = []
        for seed in range(seeds) if self.seed is None else [self.seed]:
            laptop, paper = (
                Experiment.from_options(
                    model, dataset, profile, seed, overrides[profile] | settings
                )
                for profile in PROFILES
            )
            run, other = (laptop, paper) if self.profile == "laptop" else (paper, laptop)
            if laptop.settings == paper.settings:
                run = laptop
            else:
                self._counterparts.setdefault(run, other)
            runs.append(run)
        self.declared += [run for run in runs if run not in self.declared]
        return tuple(runs)

    def get_results(self, runs: Sequence[Experiment]) -> list[Result]:
        """Return the result of each of `runs`, computing it if `recompute` or for a plug-in."""
        for run in runs:
            if run in self._results:
                continue
            result = None if self.recompute else self._store.find_result(run)
            # The book has no record of a plug-in, so a missing one is computed.
            if result is None or (is_plugin(run.model) and result.origin != "record"):
                record = self._store.compute_record(run, self.device)
                result = Result(run, "computed", record, is_user_record=True)
            if other := self._counterparts.get(run):
                result = replace(result, counterpart=self._store.find_result(other))
            self._results[run] = result
        return [self._results[run] for run in runs]

    @property
    def is_customized(self) -> bool:
        """Whether the results differ from those for which the book's discussion was written."""
        if self.dataset or self.settings or self.seed is not None or self.profile != "laptop":
            return True
        results = self.get_results(self.declared)
        return any(each and each.is_user_record for r in results for each in (r, r.counterpart))

    def read_results(self, tree: Any) -> Any:
        """Return `tree`, nested dictionaries of runs, with `get_results` applied to each leaf."""
        if isinstance(tree, dict):
            return {key: self.read_results(branch) for key, branch in tree.items()}
        return self.get_results(tree)


def read_parameters(namespace: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """Return the parameters `names` from a notebook's globals.

    Raises:
        InputError: If papermill injected another name, which it would accept silently.
    """
    for source in namespace.get("In", []):
        if source.startswith("# Parameters\n"):  # the cell that papermill injects
            for node in ast.walk(ast.parse(source)):
                match node:
                    case ast.Name(name, ast.Store()) if name not in names:
                        raise create_unknown_error("parameter", name, names)
    return {name: namespace[name] for name in names}
