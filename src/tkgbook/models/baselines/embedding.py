"""The base classes of knowledge graph embedding models, which differ in their scoring function.

A subclass creates its parameters and defines `compute_logits`. Batching, negative sampling and
the loss are shared. By default, three things hold for every subclass, whatever its paper does:

- Each relation has an inverse with its own embedding, so that all queries ask for an object.
- The loss is the softmax cross-entropy of the answer.
- The queries of a batch share their negative samples, so that scoring is one matrix product.
"""

import zlib
from functools import cached_property
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass
from torch import Tensor, nn

from tkgbook.data.graph import Floats, Ints, Queries, TemporalGraph, queries_of
from tkgbook.data.history import History
from tkgbook.data.pairs import PairBatch, TrainingPairs
from tkgbook.models.base import STATIC, Model, Stage
from tkgbook.models.baselines.completion import CompletionModel
from tkgbook.models.scoring import Scoring
from tkgbook.models.settings import STRICT_CONFIG, Limit, Precision, TrainingSettings
from tkgbook.ops.softmax import compute_cross_entropy

type Profiles = dict[str, dict[str, Any]]
DropoutRate = Annotated[float, Field(ge=0, lt=1)]

# The budget of García-Durán et al. (EMNLP 2018) and Goel et al. (AAAI 2020), whose runs are the
# published completion results of the translational models, TA-DistMult and DE-SimplE.
COMPLETION_PAPER: dict[str, Any] = {"dimension": 100, "epochs": 500, "batch_size": 1024}
COMPLETION_PAPER |= {"negatives": 500, "checks": 25, "stopping_checks": 3}


@dataclass(frozen=True, config=STRICT_CONFIG)
class EmbeddingSettings(TrainingSettings):
    """The settings of an `EmbeddingModel`."""

    weight_decay: NonNegativeFloat = 0.0  # an L2 penalty
    negatives: Limit = None  # entities sampled beside a batch's own; if None, all
    margin: PositiveFloat | None = None  # of a margin ranking loss; if None, the cross-entropy
    stopping_checks: Limit = None  # training ends after so many checks without improvement
    precision: Precision = "float32"  # of the matrix products in training


class EmbeddingBatch(NamedTuple):
    """A collated batch, of NumPy arrays on the host and of tensors after the upload."""

    inputs: Any  # the result of `collate_queries`, with one query per row of logits
    candidates: Any  # [candidates] entity ids
    log_weights: Any  # [candidates]: minus the log of each one's probability of being sampled
    row: Any  # [queries]: each query's row of logits
    column: Any  # [queries]: the index of each query's answer in `candidates`


def build_profiles(paper: dict[str, Any], laptop: dict[str, Any]) -> Profiles:
    """Return both profiles, with the entries for small data that all these models share."""
    toy = {"dimension": 16, "batch_size": 256, "epochs": 6}
    return {
        "paper": paper,
        "laptop": {"dimension": 100, "negatives": 256, "anneal": 0.5, "checks": 2} | laptop,
        "laptop/small table": {"batch_size": 256},
        "laptop/toy": toy,
        "laptop/toy-completion": toy,
    }


def create_table(*shape: int, std: float = 0.1) -> nn.Parameter:
    """Return a parameter of that `shape`, drawn from a normal distribution."""
    return nn.Parameter(std * torch.randn(shape))


def select_rows(table: Tensor, index: Tensor | None) -> Tensor:
    """Return `table[index]`, or all rows if `index` is None, with a reproducible gradient."""
    if index is None:
        return table
    return table.index_select(0, index.flatten()).unflatten(0, index.shape)


def sample_candidates(
    required: Ints, entity_count: int, negative_count: int | None, random: np.random.Generator
) -> tuple[Ints, Floats]:
    """Return the distinct entities in `required` and a uniform sample of the others, sorted by id.

    Returns:
        The entity ids, and the log of each one's importance weight. With these added to the
        logits, the sum of exponentials is an unbiased estimate of the sum over all entities.
    """
    weights = np.zeros(entity_count)
    weights[required] = 1
    if len(others := np.flatnonzero(weights == 0)):
        sample_count = min(len(others), negative_count or entity_count)
        weights[random.choice(others, sample_count, replace=False)] = len(others) / sample_count
    candidates = np.flatnonzero(weights)
    return candidates, np.log(weights[candidates])


def collate_candidates(
    batch: PairBatch, inputs: Any, entity_count: int, negative_count: int | None
) -> EmbeddingBatch:
    """Return `inputs` with the candidates of `batch`. Its shuffled facts seed its negative samples.

    Its answers are always candidates. So are its subjects, which a symmetric relation scores
    highly as their own objects.
    """
    random = np.random.default_rng(zlib.crc32(batch.facts.tobytes()))
    required = batch.facts[:, [0, 2]]
    candidates, log_weights = sample_candidates(required, entity_count, negative_count, random)
    column = candidates.searchsorted(batch.facts[:, 2])
    return EmbeddingBatch(inputs, candidates, log_weights, batch.row, column)


def compute_margin_loss(logits: Tensor, batch: EmbeddingBatch, margin: float) -> Tensor:
    """Return the mean of max(0, `margin` + a wrong object's logit − the answer's).

    The weights of the candidates make it the expectation over a uniformly drawn wrong object,
    which is the loss of Bordes et al. (NeurIPS 2013).
    """
    logits, weights = logits.index_select(0, batch.row), batch.log_weights.exp()
    violations = (margin + logits - logits.gather(1, batch.column[:, None])).relu()
    # The answer itself has weight 1, and always adds `margin`.
    return ((violations @ weights).mean() - margin) / (weights.sum() - 1).clamp(min=1)


class EmbeddingModel(Model):
    """Scores (subject, relation, object, time) from embeddings alone, and reads no history."""

    revision = 1
    settings_type: ClassVar[Any] = EmbeddingSettings

    def collate_queries(self, queries: Queries) -> Any:
        """Return the NumPy inputs of `compute_logits` for `queries` [rows, 3], on the host."""
        return queries[:, 0], queries[:, 1]

    def compute_logits(self, inputs: Any, candidates: Tensor | None) -> Tensor:
        """Return [rows, candidates] for the uploaded `inputs`. None stands for all entities."""
        raise NotImplementedError

    def compute_penalty(self, batch: EmbeddingBatch) -> Tensor | float:
        """Return the regularization term of the loss."""
        return 0.0

    def scores(self, queries: Queries, history: History) -> Tensor:
        """Return the logits."""
        return self.compute_logits(self.upload(self.collate_queries(queries)), None)

    def stages(self) -> list[Stage]:
        """Return one stage, which trains all parameters."""
        arguments = (
            list(self.parameters()),
            self.settings.epochs,
            self.build_batches,
            self.compute_loss,
        )
        stopping_checks = self.settings.stopping_checks
        return [
            Stage(
                "ranking", *arguments, stopping_checks=stopping_checks, collate=self.collate_batch
            )
        ]

    @cached_property
    def training_pairs(self) -> TrainingPairs:
        """The training queries, indexed on first use."""
        return TrainingPairs(self.graph)

    def build_batches(self, random: np.random.Generator) -> list[PairBatch]:
        """Return one shuffled epoch, with a row of logits for each query."""
        return self.training_pairs.build_batches(random, self.settings.batch_size, 1)

    def collate_batch(self, batch: PairBatch) -> EmbeddingBatch:
        """Return the arrays of `batch`."""
        inputs = self.collate_queries(queries_of(batch.facts[batch.starts]))
        return collate_candidates(batch, inputs, len(self.graph.entities), self.settings.negatives)

    def compute_loss(self, batch: EmbeddingBatch) -> Tensor:
        """Return the ranking loss plus the penalty."""
        logits = self.compute_logits(batch.inputs, batch.candidates)
        loss = self.compute_ranking_loss(logits, batch)
        return self.compute_penalty(batch) + loss

    def compute_ranking_loss(self, logits: Tensor, batch: EmbeddingBatch) -> Tensor:
        """Return the mean loss of the answers among the candidates."""
        if self.settings.margin is None:
            return compute_cross_entropy(logits + batch.log_weights, batch.row, batch.column)
        return compute_margin_loss(logits, batch, self.settings.margin)


@dataclass(frozen=True, config=STRICT_CONFIG)
class StaticSettings(EmbeddingSettings):
    """The settings of a `StaticModel`."""

    queries_per_pair: PositiveInt = 1  # of one (subject, relation) that share a row of logits


class StaticModel(EmbeddingModel):
    """Ignores time, so it can forecast or complete. Its inputs are (subjects, relations)."""

    tasks = ("forecasting", "completion")
    protocol = STATIC
    scoring = Scoring(uses_timestamp=False)
    settings_type: ClassVar[Any] = StaticSettings

    def build_batches(self, random: np.random.Generator) -> list[PairBatch]:
        """Return one shuffled epoch, in which queries of one pair share a row of logits."""
        sizes = self.settings.batch_size, self.settings.queries_per_pair
        return self.training_pairs.build_batches(random, *sizes)


class TemporalModel(EmbeddingModel, CompletionModel):
    """Completes a graph at any timestamp. Its inputs are (subjects, relations, time indices).

    Attributes:
        timestamps: The distinct times of the training facts. Another time has the index of the
            next of these, or else of the last.
    """

    scoring = Scoring(validation_queries=20_000)

    def __init__(self, graph: TemporalGraph, settings: EmbeddingSettings) -> None:
        super().__init__(graph, settings)
        self.timestamps = np.unique(graph.train[:, 3])

    def collate_queries(self, queries: Queries) -> Any:
        """Return each query's subject, relation and index in `timestamps`."""
        time_index = self.timestamps.searchsorted(queries[:, 2]).clip(max=len(self.timestamps) - 1)
        return queries[:, 0], queries[:, 1], time_index
