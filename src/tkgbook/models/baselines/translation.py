"""Translational models: a fact is plausible if its relation moves its subject near its object."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tkgbook.data.graph import TemporalGraph
from tkgbook.models.baselines.embedding import (
    COMPLETION_PAPER,
    EmbeddingSettings,
    StaticModel,
    TemporalModel,
    build_profiles,
    create_table,
    select_rows,
)

MIN_SQUARED_DISTANCE = 1e-6  # the square root has no derivative at 0


def compute_squared_distances(points: Tensor, objects: Tensor) -> Tensor:
    """Return ‖point − object‖² [rows, candidates] for `points` [rows, d], by one matrix product."""
    norms = points.square().sum(1, keepdim=True) + objects.square().sum(1)
    return torch.addmm(norms, points, objects.T, alpha=-2)


def convert_to_logits(squared_distances: Tensor) -> Tensor:
    """Return minus the distances."""
    return -squared_distances.clamp(min=MIN_SQUARED_DISTANCE).sqrt()


class TransE(StaticModel):
    """−‖s + p − o‖ (Bordes et al., NeurIPS 2013).

    Departures: Adam on the cross-entropy replaces SGD on a margin loss, inverse relations have
    their own embeddings, the norm is always L2, and entities are not rescaled to unit length.
    """

    title = "TransE"
    profiles = build_profiles(
        COMPLETION_PAPER,
        {"epochs": 10, "batch_size": 4096, "queries_per_pair": 32, "learning_rate": 0.05},
    )

    def __init__(self, graph: TemporalGraph, settings: EmbeddingSettings) -> None:
        super().__init__(graph, settings)
        self.entities = create_table(len(graph.entities), settings.dimension)
        self.relations = create_table(2 * len(graph.relations), settings.dimension)

    def compute_logits(self, inputs: Any, candidates: Tensor | None) -> Tensor:
        """Return minus the distance from s + p to each candidate."""
        s, p = map(select_rows, (self.entities, self.relations), inputs)
        objects = select_rows(self.entities, candidates)
        return convert_to_logits(compute_squared_distances(s + p, objects))


class _TemporalTranslation(TemporalModel):
    """Has an embedding for each entity, relation and training timestamp."""

    profiles = build_profiles(COMPLETION_PAPER, {"epochs": 6, "learning_rate": 0.05})

    def __init__(self, graph: TemporalGraph, settings: EmbeddingSettings) -> None:
        super().__init__(graph, settings)
        self.entities = create_table(len(graph.entities), settings.dimension)
        self.relations = create_table(2 * len(graph.relations), settings.dimension)
        self.times = create_table(len(self.timestamps), settings.dimension)


class TTransE(_TemporalTranslation):
    """−‖s + p + t − o‖ (Leblay and Chekol, WWW Companion 2018).

    It departs from its paper as `TransE` does. An inverse query subtracts t, so that a timestamp
    is the same translation from subject to object in both directions.
    """

    title = "TTransE"
    profiles = _TemporalTranslation.profiles | {"laptop/wikidata11k": {"learning_rate": 0.2}}

    def compute_logits(self, inputs: Any, candidates: Tensor | None) -> Tensor:
        """Return minus the distance from s + p ± t to each candidate."""
        s, p, t = map(select_rows, (self.entities, self.relations, self.times), inputs)
        is_inverse = inputs[1][:, None] >= len(self.graph.relations)
        points, objects = s + p + (-t).where(is_inverse, t), select_rows(self.entities, candidates)
        return convert_to_logits(compute_squared_distances(points, objects))


class HyTE(_TemporalTranslation):
    """TransE after a projection onto a hyperplane per timestamp (Dasgupta et al., EMNLP 2018).

    It departs from its paper as `TransE` does. Timestamps are not merged into intervals, and no
    negative sample has a corrupted timestamp.
    """

    title = "HyTE"

    def compute_logits(self, inputs: Any, candidates: Tensor | None) -> Tensor:
        """Return −‖P(s + p − o)‖, where P removes the component along the unit normal w."""
        s, p, t = map(select_rows, (self.entities, self.relations, self.times), inputs)
        normals, objects = functional.normalize(t), select_rows(self.entities, candidates)
        points = s + p - ((s + p) * normals).sum(1, keepdim=True) * normals
        # ‖Px − Po‖² = ‖Px − o‖² − (w · o)², so no candidate is projected once per timestamp.
        heights = normals @ objects.T
        return convert_to_logits(compute_squared_distances(points, objects) - heights.square())
