"""T-GAP's settings and profiles."""

from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from pydantic.dataclasses import dataclass

from tkgbook.models.settings import STRICT_CONFIG, Dimension, Fraction, Limit, TrainingSettings


@dataclass(frozen=True, config=STRICT_CONFIG)
class TgapSettings(TrainingSettings):
    """T-GAP's hyper-parameters. The defaults are the paper's for ICEWS14.

    Raises:
        ValueError: if a value is out of range, or `heads` does not divide `dimension`.
    """

    epochs: NonNegativeFloat = 10.0
    dimension: Dimension = 100
    batch_size: PositiveInt = 16
    learning_rate: PositiveFloat = 5e-4
    gradient_norm: PositiveFloat = 3.0
    checks: PositiveInt = 10
    heads: Annotated[int, Field(ge=1, le=64)] = 5  # must divide the dimension
    steps: Annotated[int, Field(ge=1, le=10)] = 3  # of attention flow: the maximum path length
    core_nodes: PositiveInt = 100  # x: the nodes with most attention, whose edges are sampled
    sampled_edges: Limit = 500  # y: edges sampled per core node
    added_edges: PositiveInt = 500  # z: sampled edges added to the subgraph per step
    horizon: Annotated[int, Field(ge=1, le=100_000)] = 365  # larger displacements share one τ
    plateau: Fraction = 0.1  # learning-rate factor after four checks with no lower validation loss
    validation_queries: Limit = 4000  # approximate number of queries per validation check
    displacement: bool = True  # if false, one τ per date and one matrix for all signs of Δ
    subgraph: bool = True  # if false, the SGNN runs on the whole graph
    pgnn_layers: Annotated[int, Field(ge=0, le=8)] = 1  # of the preliminary GNN
    # The remaining settings are our additions. Their defaults give the paper's model.
    residual: bool = False  # a GNN layer adds LeakyReLU of its output to its input
    smooth_time: bool = False  # τ also has a linear map of decaying exponentials of |Δ|
    hide_step: bool = False  # mask all facts at a training query's timestamp, as on an unseen date
    hide_inverse: bool = True  # if false, as in the authors' code, the inverse edge is not masked
    beam: Limit = None  # subgraph nodes scored per step; the others have uniform transitions
    flow_edges: Limit = None  # outgoing edges per node in attention flow, nearest in time first
    message_edges: Limit = None  # incoming edges per node in the PGNN, nearest in time first

    @model_validator(mode="after")
    def _check_heads_divide_dimension(self) -> "TgapSettings":
        if self.dimension % self.heads:
            raise ValueError(f"heads ({self.heads}) should divide dimension ({self.dimension})")
        return self


PROFILES: dict[str, dict[str, Any]] = {
    "paper": {"weight_decay": 0, "validation_queries": None},
    "laptop": {
        "epochs": 1.0, "batch_size": 64, "learning_rate": 2e-3, "anneal": 0.5, "plateau": 1,
        "checks": 2, "core_nodes": 10, "sampled_edges": None, "added_edges": 100,
        "beam": 10, "flow_edges": 512, "message_edges": 32,
    },
    "laptop/toy-completion": {"dimension": 40, "epochs": 2, "learning_rate": 0.01},
    "laptop/icews05-15-completion": {"epochs": 0.12},
    "laptop/icews14-unseen": {"epochs": 0.4, "hide_step": True},
    "laptop/wikidata11k": {"epochs": 0.3},
    "paper/icews05-15-completion": {
        "core_nodes": 10, "sampled_edges": 100, "added_edges": 100, "batch_size": 8,
    },
    "paper/wikidata11k": {
        "core_nodes": 50, "sampled_edges": 200, "added_edges": 200, "batch_size": 8,
        "gradient_norm": 5,
    },
}  # fmt: skip
