"""ConvE, whose scoring function is a small convolutional network."""

import math
from typing import Any, Literal

import torch
from pydantic.dataclasses import dataclass
from torch import Tensor, nn

from tkgbook.data.graph import TemporalGraph
from tkgbook.models.baselines.embedding import (
    DropoutRate,
    EmbeddingBatch,
    StaticModel,
    StaticSettings,
    build_profiles,
    create_table,
    select_rows,
)
from tkgbook.models.settings import STRICT_CONFIG, Dimension
from tkgbook.ops.dropout import Dropout


@dataclass(frozen=True, config=STRICT_CONFIG)
class ConveSettings(StaticSettings):
    """The settings of `ConvE`."""

    channels: Dimension = 32  # the number of convolution filters
    input_dropout: DropoutRate = 0.2  # on the stacked embeddings
    feature_dropout: DropoutRate = 0.2  # on whole feature maps
    hidden_dropout: DropoutRate = 0.3  # after the linear layer
    objective: Literal["softmax", "binary"] = "softmax"  # the loss; binary ignores margin


class _BatchNorm(nn.BatchNorm1d):
    """Normalizes a batch of one value per channel, which has no variance, as in evaluation."""

    def forward(self, input: Tensor) -> Tensor:
        if input.numel() > self.num_features:
            return super().forward(input)
        statistics = self.running_mean, self.running_var
        return nn.functional.batch_norm(input, *statistics, self.weight, self.bias)


class ConvE(StaticModel):
    """ReLU(W vec(ReLU([s; p] ∗ ω))) · o + b_o (Dettmers et al., AAAI 2018).

    s and p are reshaped to the most nearly square matrices that `dimension` allows, and stacked.
    Departures: the softmax cross-entropy replaces the binary one with label smoothing, and a batch
    counts queries, not pairs. The `laptop` profile has half the dimension and half the filters,
    less dropout, and sampled negatives.
    """

    title = "ConvE"
    settings_type = ConveSettings
    profiles = build_profiles(
        {"epochs": 150, "batch_size": 1024, "queries_per_pair": 32, "learning_rate": 0.003}
        | {"checks": 50, "stopping_checks": 3},
        {"epochs": 8, "batch_size": 1024, "queries_per_pair": 32, "learning_rate": 0.004}
        | {"channels": 16, "feature_dropout": 0.1, "hidden_dropout": 0.1},
    )

    def __init__(self, graph: TemporalGraph, settings: ConveSettings) -> None:
        super().__init__(graph, settings)
        size, channels = settings.dimension, settings.channels
        height = max(n for n in range(1, math.isqrt(size) + 1) if size % n == 0)
        self.image_shape = 1, 2 * height, size // height
        kernel = min(3, 2 * height), min(3, size // height)
        feature_count = channels * (2 * height - kernel[0] + 1) * (size // height - kernel[1] + 1)
        self.entities = create_table(len(graph.entities), size, std=0.02)
        self.relations = create_table(2 * len(graph.relations), size, std=0.02)
        self.biases = nn.Parameter(torch.zeros(len(graph.entities)))
        self.encoder = nn.Sequential(
            *(nn.BatchNorm2d(1), Dropout(settings.input_dropout), nn.Conv2d(1, channels, kernel)),
            *(nn.Flatten(2), _BatchNorm(channels), nn.ReLU(inplace=True)),
            *(nn.Dropout1d(settings.feature_dropout), nn.Flatten(), nn.Linear(feature_count, size)),
            *(Dropout(settings.hidden_dropout), _BatchNorm(size), nn.ReLU()),
        )

    def compute_logits(self, inputs: Any, candidates: Tensor | None) -> Tensor:
        """Return the product of the encoded (s, p) with each candidate, plus its bias."""
        stacked = torch.cat([*map(select_rows, (self.entities, self.relations), inputs)], dim=1)
        hidden = self.encoder(stacked.unflatten(1, self.image_shape))
        objects, biases = (select_rows(table, candidates) for table in (self.entities, self.biases))
        return torch.addmm(biases, hidden, objects.T)

    def compute_ranking_loss(self, logits: Tensor, batch: EmbeddingBatch) -> Tensor:
        """Return the softmax loss, or the binary cross-entropy summed over entities, per row.

        A row's labels are 1 for all its answers, however often each occurs.
        """
        if self.settings.objective == "softmax":
            return super().compute_ranking_loss(logits, batch)
        labels = torch.zeros_like(logits).index_put_((batch.row, batch.column), logits.new_ones(()))
        # The shift starts each probability near 1 / entities, and changes no rank.
        logits = logits - math.log(len(self.entities))
        losses = nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
        return (losses @ batch.log_weights.exp()).mean()
