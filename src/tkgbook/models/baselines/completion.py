"""Completion baselines: a heuristic without training, and a tensor factorization.

Each `scores` maps `queries` [queries, 3] and a history to scores [queries, entities].
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeFloat
from pydantic.dataclasses import dataclass
from torch import Tensor, nn

from tkgbook.data.graph import Facts, Ints, Queries, TemporalGraph
from tkgbook.data.history import History
from tkgbook.data.pairs import MAX_LOGITS
from tkgbook.models.base import Model, Stage
from tkgbook.models.scoring import HEURISTIC_MEANING, Scoring
from tkgbook.models.settings import STRICT_CONFIG, Precision, TrainingSettings
from tkgbook.ops.softmax import compute_unbiased_log_probabilities
from tkgbook.tasks import FILTERED

MAX_TIME = np.iinfo(np.int64).max


class CompletionModel(Model):
    """A model of completion, whose evidence may come from any timestamp."""

    tasks = ("completion",)
    protocol = FILTERED

    def explain(self, query: Sequence[int], answer: int, history: History) -> dict[str, Any]:
        """Return `Model.explain`, with a history that includes timestamps after the query's."""
        timestamps = history.list_timestamps(query[0], query[1], answer, MAX_TIME)
        dates = [self.graph.clock.format_time(timestamp) for timestamp in timestamps]
        return super().explain(query, answer, history) | {"history": dates}


class Nearest(CompletionModel):
    """Ranks the known answers of a subject and relation by their distance in time."""

    title = "Nearest in time"
    meaning = HEURISTIC_MEANING
    revision = 1

    def scores(self, queries: Queries, history: History) -> Tensor:
        """Return minus the distance to each answer's nearest fact, or -inf if it has none."""
        known = history.before(queries, np.full(len(queries), MAX_TIME))
        subject, relation, time = queries[known.query].T
        gaps = history.compute_gaps(np.column_stack([subject, relation, known.entity, time]))
        scores = np.full((len(queries), len(self.graph.entities)), -np.inf)
        scores[known.query, known.entity] = -gaps
        return self.tensor(scores)


@dataclass(frozen=True, config=STRICT_CONFIG)
class TntSettings(TrainingSettings):
    """The settings of `TNTComplEx`."""

    shrinkage: NonNegativeFloat = 1e-2  # the weight of the factors' cubed moduli
    smoothness: NonNegativeFloat = 1e-2  # that of the differences of consecutive time embeddings
    precision: Precision = "float32"  # of the matrix products in training


_PAPER: dict[str, Any] = {"dimension": 156, "epochs": 50, "batch_size": 1000, "weight_decay": 0}
_PAPER |= {"learning_rate": 0.01}
_LAPTOP: dict[str, Any] = {"epochs": 6, "batch_size": 2048, "learning_rate": 0.03, "anneal": 0.5}
_LAPTOP |= {"checks": 1, "precision": "auto"}
_ICEWS05_15: dict[str, Any] = {"dimension": 128, "shrinkage": 1e-3, "smoothness": 1}


class TNTComplEx(CompletionModel):
    """Re Σ s ⊙ (p_t ⊙ t + p) ⊙ ō, in `dimension` complex numbers (Lacroix et al., ICLR 2020).

    A timestamp without training facts uses the embedding of the next one that has any, or else
    of the last.
    """

    title = "TNTComplEx"
    revision = 1
    scoring = Scoring(validation_queries=20_000)
    settings_type = TntSettings
    profiles = {
        "paper": _PAPER,
        "paper/icews05-15-completion": _ICEWS05_15,
        "laptop": _PAPER | _LAPTOP,
        "laptop/icews05-15-completion": _ICEWS05_15 | {"epochs": 5, "learning_rate": 0.02},
        "laptop/small table": {"batch_size": 256},
        "laptop/wikidata11k": {"epochs": 4},
        "laptop/toy-completion": {"dimension": 16, "batch_size": 256},
    }

    def __init__(self, graph: TemporalGraph, settings: TntSettings) -> None:
        super().__init__(graph, settings)
        self.timestamps = np.unique(graph.train[:, 3])

        def create_table(row_count: int) -> nn.Parameter:  # real parts, then imaginary parts
            return nn.Parameter(0.01 * torch.randn(row_count, 2 * settings.dimension))

        self.entities = create_table(len(graph.entities))
        self.times = create_table(len(self.timestamps))
        self.temporal, self.static = (create_table(2 * len(graph.relations)) for _ in range(2))

    def stages(self) -> list[Stage]:
        """Return one stage, with batches of at most `MAX_LOGITS` logits."""
        size = min(self.settings.batch_size, max(1, MAX_LOGITS // len(self.graph.entities)))

        def build_batches(random: np.random.Generator) -> list[Facts]:
            facts = random.permutation(self.graph.both_ways("train"))
            return np.array_split(facts, -(-len(facts) // size))

        arguments = list(self.parameters()), self.settings.epochs, build_batches, self.loss
        return [Stage("ranking", *arguments, collate=self.index_times)]

    def index_times(self, rows: Ints) -> Ints:
        """Return facts or queries with each time replaced by the index of its embedding."""
        index = np.searchsorted(self.timestamps, rows[:, -1]).clip(max=len(self.timestamps) - 1)
        return np.column_stack([rows[:, :-1], index])

    def loss(self, facts: Tensor) -> Tensor:
        """Return the cross-entropy on `facts` [queries, 4], plus the two N3 penalties."""
        hidden, (subject, temporal, static) = self._encode_queries(facts)
        log_likelihood = compute_unbiased_log_probabilities(hidden, self.entities, facts[:, 2])
        objects = self._embed_complex(self.entities, facts[:, 2])
        norms = 2 * _sum_cubed_moduli(subject, objects) + _sum_cubed_moduli(temporal, static)
        differences = torch.complex(*self.times.diff(dim=0).chunk(2, dim=1))
        variation = _sum_cubed_moduli(differences) / max(1, len(differences))
        penalty = self.settings.shrinkage * norms / len(facts)
        return penalty + self.settings.smoothness * variation - log_likelihood.mean()

    def scores(self, queries: Queries, history: History) -> Tensor:
        """Return the logits."""
        return self._encode_queries(self.tensor(self.index_times(queries)))[0] @ self.entities.T

    def _encode_queries(self, rows: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Return s ⊙ (p_t ⊙ t + p) as reals [queries, 2d], and the complex s, p_t ⊙ t and p."""
        embed, (subject, relation, *_, time_index) = self._embed_complex, rows.unbind(1)
        s, static = embed(self.entities, subject), embed(self.static, relation)
        temporal = embed(self.temporal, relation) * embed(self.times, time_index)
        product = s * (temporal + static)
        return torch.cat([product.real, product.imag], dim=1), (s, temporal, static)

    def _embed_complex(self, table: Tensor, index: Tensor) -> Tensor:
        return torch.complex(*table.index_select(0, index).chunk(2, dim=1))


def _sum_cubed_moduli(*factors: Tensor) -> Tensor:
    return torch.stack([factor.abs().pow(3).sum() for factor in factors]).sum()
