"""Echo's settings and profiles."""

from typing import Annotated, Any, Literal, get_args

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

from tkgbook.data.graph import Floats
from tkgbook.models.settings import STRICT_CONFIG, Dimension, Fraction, TrainingSettings

Count = Annotated[int, Field(ge=1, le=4096)]
FeatureLevel = Literal["repeats", "pairs", "answers", "walks", "profiles", "names", "groups"]


@dataclass(frozen=True, config=STRICT_CONFIG)
class DecaySettings(TrainingSettings):
    """The settings that all Echo models have. `echo-events` has no others."""

    epochs: NonNegativeFloat = 3.0
    dimension: Dimension = 32  # of every hidden vector
    batch_size: PositiveInt = 512  # queries of one timestamp
    learning_rate: PositiveFloat = 5e-3
    anneal: Fraction = 0.7
    checks: PositiveInt = 3
    traces: Annotated[int, Field(ge=1, le=16)] = 6  # time constants, spaced geometrically
    slowest: PositiveFloat = 2000.0  # the first time constant, in steps; the only one if traces=1
    fastest: PositiveFloat = 0.4  # the last time constant

    @property
    def time_constants(self) -> Floats:
        """The time constants in steps, from `slowest` to `fastest`: [traces]."""
        return np.geomspace(self.slowest, self.fastest, self.traces)


@dataclass(frozen=True, config=STRICT_CONFIG)
class EchoSettings(DecaySettings):
    reads: FeatureLevel = "groups"  # the last group of features, with all those before it
    repeats: Count = 1000  # the maximum number of past answers among a query's candidates
    shortlist: Count = 96  # the maximum number of other candidates
    partners: Count = 32  # a step of a walk goes to this many highest-weighted neighbours
    far_share: Fraction = 0.1  # of the batches, whose latest history is masked to learn multi-step
    latest_queries: PositiveInt = 500_000  # the training queries; older facts are only history
    epoch_queries: PositiveInt | None = None  # if given, an epoch samples about so many of them
    optimizer: Literal["adam", "muon"] = "adam"  # of the linear layers; other weights use Adam

    def includes(self, level: FeatureLevel) -> bool:
        """Return whether the model reads the features of `level`."""
        return get_args(FeatureLevel).index(level) <= get_args(FeatureLevel).index(self.reads)


_PAPER: dict[str, Any] = {"epochs": 6, "dimension": 64, "latest_queries": 2_000_000}
_ACTORS = {"reads": "answers", "repeats": 96, "shortlist": 32, "far_share": 0}
_EVENTS = {"epochs": 20, "dimension": 64, "batch_size": 16}
_MUON: dict[str, Any] = {"optimizer": "muon"}
PROFILES = {"laptop": _MUON | {"epoch_queries": 330_000}, "paper": _MUON | _PAPER}
ACTOR_PROFILES = {"laptop": _ACTORS | {"epochs": 2}, "paper": _PAPER | _ACTORS}
EVENT_PROFILES = {"laptop": _EVENTS, "paper": _EVENTS}
