"""Settings that models share. Each is validated, and parsed from text, by its annotation."""

from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
)
from pydantic.dataclasses import dataclass

from tkgbook.errors import InputError, format_name

STRICT_CONFIG = ConfigDict(extra="forbid", allow_inf_nan=False)
Fraction = Annotated[float, Field(ge=0, le=1)]
Dimension = Annotated[int, Field(ge=1, le=4096)]
Precision = Literal["auto", "float32", "bfloat16"]
# A count, or "none" for no limit.
Limit = Annotated[
    Annotated[int, Field(ge=1, lt=2**31)] | None,
    BeforeValidator(lambda value: None if str(value).lower() == "none" else value),
]

# By a setting's name or its suffix, as in `classifier_epochs`. They hold for plug-ins too.
MAX_VALUES = {"epochs": 100_000, "checks": 100_000, "batch_size": 2**24}
MAX_INTEGER = 2**31 - 1
MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-30, 1e30  # of a float other than 0, which float32 must hold


def check_range(name: str, value: Any, is_library_model: bool) -> None:
    """Raise InputError if the setting `name` has a `value` that no run could use."""
    if not isinstance(value, int | float):
        return
    limits: list[float] = [
        limit for suffix, limit in MAX_VALUES.items() if f"_{name}".endswith(f"_{suffix}")
    ]
    if is_library_model:
        limits.append(MAX_INTEGER if isinstance(value, int) else MAX_MAGNITUDE)
    if limits and value > min(limits):
        reason = f"at most {min(limits):,}"
    elif is_library_model and 0 < value < MIN_MAGNITUDE:
        reason = f"at least {MIN_MAGNITUDE}"
    else:
        return
    raise InputError(f"{name} cannot be {format_name(value)}: it should be {reason}")


@dataclass(frozen=True, config=STRICT_CONFIG)
class Settings:
    """The settings of a model without training. It is the base of all settings classes."""

    epochs: NonNegativeFloat = 0.0  # passes over the training queries; may be a fraction


@dataclass(frozen=True, config=STRICT_CONFIG)
class HistorySettings(Settings):
    """The settings of a forecasting baseline whose published run may have had a shorter history."""

    validation_history: bool = True  # if false, a multi-step test reads the training facts only


@dataclass(frozen=True, config=STRICT_CONFIG)
class TrainingSettings(Settings):
    """The settings that the training loop reads, and the embedding size."""

    epochs: NonNegativeFloat = 30.0
    dimension: Dimension = 200  # of the entity and relation embeddings
    batch_size: PositiveInt = 2048  # queries per step; each fact gives two
    learning_rate: PositiveFloat = 1e-3  # Adam's
    anneal: Fraction = 0.0  # the last fraction of a stage, in which the rate decays to zero
    weight_decay: NonNegativeFloat = 1e-5  # an L2 penalty
    gradient_norm: PositiveFloat = 1.0  # gradients are clipped to this L2 norm
    checks: PositiveInt = 6  # validations per stage, evenly spaced; the best weights are kept


@dataclass(frozen=True, config=STRICT_CONFIG)
class PairSettings(TrainingSettings):
    """The settings of a model that batches its queries by (subject, relation)."""

    queries_per_pair: PositiveInt = 1  # of one (subject, relation) that share a row of logits
    precision: Precision = "float32"  # of the matrix products in training
