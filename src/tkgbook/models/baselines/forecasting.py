"""Forecasting baselines: two heuristics without training, and two small embedding models.

Each `scores` maps `queries` [queries, 3] and a history to scores [queries, entities].
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat
from pydantic.dataclasses import dataclass
from torch import Tensor, nn

from tkgbook.data.graph import Ints, Queries, TemporalGraph, queries_of
from tkgbook.data.history import History
from tkgbook.data.pairs import PairBatch
from tkgbook.models.base import Model, Stage
from tkgbook.models.baselines.embedding import (
    EmbeddingBatch,
    collate_candidates,
    compute_margin_loss,
)
from tkgbook.models.pairs import PairModel, QueryBatch, collate_queries
from tkgbook.models.scoring import HEURISTIC_MEANING, Scoring, normalize_scores
from tkgbook.models.settings import STRICT_CONFIG, Fraction, HistorySettings, PairSettings, Settings
from tkgbook.ops import softmax
from tkgbook.ops.padding import pad_rows
from tkgbook.ops.ranking import SparseScores


class Lookup(Model):
    """Scores an entity by how often it has answered the query's subject and relation."""

    title = "History lookup"
    meaning = HEURISTIC_MEANING
    chances = staticmethod(normalize_scores)
    revision = 1
    scoring = Scoring(uses_timestamp=False)

    def scores(self, queries: Queries, history: History) -> Tensor:
        """Return the number of earlier timestamps at which each entity was an answer."""
        past = history.before(queries)
        scores = np.zeros((len(queries), len(self.graph.entities)), dtype=np.float32)
        scores[past.query, past.entity] = past.count
        return self.tensor(scores)


@dataclass(frozen=True, config=STRICT_CONFIG)
class RecurrencySettings(Settings):
    """The settings of `Recurrency`."""

    decay: NonNegativeFloat | None = None  # halvings per timestamp; if None, tuned per relation


class Recurrency(Model):
    """Exponentially decayed counts: the strict baseline of Gastinger et al. (IJCAI 2024)."""

    title = "Recurrency"
    meaning = HEURISTIC_MEANING
    revision = 1
    settings_type = RecurrencySettings
    # A later query time decays all candidates by the same factor, which changes no rank.
    scoring = Scoring(uses_timestamp=False)
    decay: Tensor  # [relations and their inverses]

    def __init__(self, graph: TemporalGraph, settings: RecurrencySettings) -> None:
        super().__init__(graph, settings)
        decay = np.full(2 * len(graph.relations), settings.decay or 0.0)
        self.register_buffer("decay", torch.tensor(decay))

    def choices(self) -> dict[str, Sequence[float]]:
        """Return the authors' grid for `decay`, unless the setting fixes it."""
        # Just above 1, the latest fact outweighs all earlier ones together.
        decays = (0, 1e-4, 5e-4, 1e-3, 5e-3, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.5, 0.9, 1.0001)
        return {"decay": decays} if self.settings.decay is None else {}

    def scores(self, queries: Queries, history: History) -> Tensor:
        """Return log₂ Σ 2^(−decay × age). In log space, no fact's age causes an underflow."""
        return self._score_past_answers(queries, history).to_dense()

    def iter_sparse_scores(
        self, queries: Queries, history: History
    ) -> Iterator[tuple[Ints, SparseScores]]:
        """Yield the indices of some of `queries` with their `scores`, until all are scored."""
        for rows in np.array_split(np.arange(len(queries)), len(queries) // 1024 + 1):
            yield rows, self._score_past_answers(queries[rows], history)

    def _score_past_answers(self, queries: Queries, history: History) -> SparseScores:
        past, decay = history.before(queries), self.decay.cpu().numpy()
        _, relation, time = queries[past.query].T
        halvings = decay[relation] * (time - history.times[past.latest])
        counts = history.compute_decayed_counts(decay)[past.latest]
        terms = np.zeros(len(queries)), np.full(len(self.graph.entities), -np.inf)
        cells = past.offsets, past.query, past.entity, np.log2(counts) - halvings
        return SparseScores(*map(self.tensor, (*terms, *cells)))

    def chances(self, scores: Tensor, is_ruled_out: Tensor) -> Tensor:
        """Return the decayed counts, normalized over the entities that are not ruled out."""
        return super().chances(scores * math.log(2), is_ruled_out)


class _SingleStageModel(PairModel):
    """Trains all parameters on the subclass's `loss` in one stage."""

    scoring = Scoring(uses_timestamp=False)
    collate_batch: Callable[..., Any]
    loss: Callable[..., Tensor]

    def stages(self) -> list[Stage]:
        arguments = list(self.parameters()), self.settings.epochs, self.build_batches, self.loss
        return [Stage("ranking", *arguments, collate=self.collate_batch)]


_LAPTOP: dict[str, Any] = {"dimension": 100, "batch_size": 4096, "queries_per_pair": 32}
_LAPTOP |= {"anneal": 0.5, "checks": 2, "precision": "auto"}
_TOY = {"dimension": 32, "batch_size": 256, "learning_rate": 0.02}
_PROFILES: dict[str, dict[str, Any]] = {
    "laptop/toy": _TOY,
    "laptop/gdelt": {"epochs": 2},
    "laptop/small table": {"batch_size": 256},
}


MARGIN_NEGATIVES = 256  # entities that DistMult's margin loss samples beside a batch's own


@dataclass(frozen=True, config=STRICT_CONFIG)
class DistMultSettings(PairSettings):
    """The settings of `DistMult`."""

    margin: PositiveFloat | None = None  # of a margin ranking loss; if None, the cross-entropy
    inverse_embeddings: bool = True  # if false, a relation and its inverse share one embedding


class DistMult(_SingleStageModel):
    """Σ s ⊙ p ⊙ o (Yang et al., ICLR 2015). It uses neither timestamps nor history."""

    title = "DistMult"
    revision = 1
    settings_type = DistMultSettings
    tasks = ("forecasting", "completion")
    profiles = _PROFILES | {
        "laptop": _LAPTOP | {"epochs": 5, "learning_rate": 0.03},
        "laptop/toy-completion": _TOY,
    }

    def __init__(self, graph: TemporalGraph, settings: DistMultSettings) -> None:
        super().__init__(graph, settings)
        self.initialize_weights()

    def collate_batch(self, batch: PairBatch) -> EmbeddingBatch | tuple[Ints, softmax.LogitPlan]:
        """Return the pairs of `batch`, and the location of its answers in their logits."""
        if self.settings.margin is not None:
            return collate_candidates(batch, batch.pairs, len(self.entities), MARGIN_NEGATIVES)
        cells = self.training_pairs.find_candidates(batch)
        return batch.pairs, softmax.build_logit_plan(cells, 1, self.entities)

    def loss(self, batch: EmbeddingBatch | tuple[Tensor, softmax.LogitPlan]) -> Tensor:
        """Return the mean cross-entropy over all entities, or the margin loss."""
        if isinstance(batch, EmbeddingBatch):
            objects = self.entities.index_select(0, batch.candidates)
            logits = self._encode_pairs(batch.inputs) @ objects.T
            return compute_margin_loss(logits, batch, self.settings.margin)
        pairs, plan = batch
        hidden = self._encode_pairs(pairs)[None]
        return -softmax.compute_answer_log_probabilities(hidden, self.entities, plan).mean()

    def scores(self, queries: Queries, history: History) -> Tensor:
        """Return the logits."""
        return self._encode_pairs(self.tensor(queries)) @ self.entities.T

    def _encode_pairs(self, rows: Tensor) -> Tensor:
        """Return s ⊙ p for `rows[:, :2]`: [rows, d]."""
        if not self.settings.inverse_embeddings:
            rows = torch.stack([rows[:, 0], rows[:, 1] % len(self.graph.relations)], 1)
        return torch.mul(*self.embed_pairs(rows))


@dataclass(frozen=True, config=STRICT_CONFIG)
class CygnetSettings(PairSettings, HistorySettings):
    """The settings of `CyGNet`."""

    copy_share: Fraction = 0.8  # CyGNet's α: the weight of the copy mode in the mixture


class CyGNet(_SingleStageModel):
    """Mixes a softmax over past answers with one over all entities (Zhu et al., AAAI 2021).

    The paper's time embedding is omitted, so that the queries of a pair share their logits.
    """

    title = "CyGNet"
    chances = staticmethod(normalize_scores)
    revision = 1
    settings_type = CygnetSettings
    profiles = _PROFILES | {
        "laptop": _LAPTOP | {"epochs": 4, "learning_rate": 0.01},
        **{f"{p}/{d}": {"copy_share": 0.5} for p in ("laptop", "paper") for d in ("yago", "wiki")},
    }

    def __init__(self, graph: TemporalGraph, settings: CygnetSettings) -> None:
        super().__init__(graph, settings)
        shape = len(graph.entities), 2 * settings.dimension + 1  # the last column is the bias
        self.copy, self.generate = (nn.Parameter(torch.empty(shape)) for _ in range(2))
        self.initialize_weights(self.copy, self.generate)

    def collate_batch(self, batch: PairBatch) -> tuple[Any, ...]:
        """Return the pairs of `batch`, its history, and the indices of both modes' logits."""
        cells = self.training_pairs.find_candidates(batch)
        entities, column = np.unique(cells.entity, return_inverse=True)
        return (
            batch.pairs,
            collate_queries(queries_of(batch.facts), cells.past),
            softmax.build_logit_plan(cells, 1, self.generate),
            (entities, cells.row, column),
            cells.cell,
        )

    def loss(self, batch: tuple[Any, ...]) -> Tensor:
        """Return the mean negative log-likelihood of the mixture."""
        pairs, past, plan, cells, cell = batch
        inputs, alpha = self._build_inputs(pairs), self.settings.copy_share
        [generated] = softmax.compute_answer_log_probabilities(inputs[None], self.generate, plan)
        logits = self._compute_copy_logits(inputs, *cells).index_select(0, cell)
        copied = self._normalize_logits(logits, past).index_select(0, plan.answer)
        log_weights = (math.log(weight) if weight else -math.inf for weight in (alpha, 1 - alpha))
        return -torch.logaddexp(*map(torch.add, (copied, generated), log_weights)).mean()

    def scores(self, queries: Queries, history: History) -> Tensor:
        """Return the mixture's probabilities. Without history, a row sums to 1 − `copy_share`."""
        past = collate_queries(queries, history.before(queries))
        past, (entities, column) = self.upload((past, np.unique(past.entity, return_inverse=True)))
        inputs = self._build_inputs(past.queries)
        scores = (inputs @ self.generate.T).softmax(1).mul_(1 - self.settings.copy_share)
        logits = self._compute_copy_logits(inputs, entities, past.query, column)
        copied = self._normalize_logits(logits, past).exp()
        scores[past.query, past.entity] += self.settings.copy_share * copied
        return scores

    def _build_inputs(self, rows: Tensor) -> Tensor:
        """Return [s; p; 1]: [rows, 2d + 1]."""
        return torch.cat([*self.embed_pairs(rows), self.entities.new_ones(len(rows), 1)], dim=1)

    def _compute_copy_logits(
        self, inputs: Tensor, entities: Tensor, row: Tensor, column: Tensor
    ) -> Tensor:
        """Return tanh(W [s; p]) at the cells (`row`, `entities[column]`)."""
        logits = pad_rows(inputs) @ pad_rows(self.copy.index_select(0, entities)).T
        return logits.view(-1).index_select(0, row * logits.shape[1] + column).to(self.dtype).tanh()

    def _normalize_logits(self, logits: Tensor, past: QueryBatch) -> Tensor:
        """Return the log-softmax of `logits` [entries] per query. A count of 0 masks an entry."""
        query, is_masked = past.query, past.counts == 0
        logits = logits.masked_fill(is_masked, softmax.MASKED_LOGIT)
        initial = logits.new_full([len(past.queries)], softmax.MASKED_LOGIT)
        totals = softmax.compute_segment_logsumexp(logits, query, initial).index_select(0, query)
        return (logits - totals).masked_fill(is_masked, softmax.MASKED_LOGIT)
