"""Tensor factorizations over the complex numbers. A table is [rows, d, (real, imaginary)]."""

from typing import Any

import torch
from pydantic import NonNegativeFloat
from pydantic.dataclasses import dataclass
from torch import Tensor

from tkgbook.data.graph import TemporalGraph
from tkgbook.models.baselines.embedding import (
    EmbeddingBatch,
    EmbeddingSettings,
    StaticModel,
    StaticSettings,
    TemporalModel,
    build_profiles,
    create_table,
    select_rows,
)
from tkgbook.models.settings import STRICT_CONFIG


def multiply_complex(left: Tensor, right: Tensor) -> Tensor:
    """Return the element-wise complex product of two [rows, d, 2] tensors."""
    return torch.view_as_real(torch.view_as_complex(left) * torch.view_as_complex(right))


def compute_real_products(hidden: Tensor, objects: Tensor) -> Tensor:
    """Return Re Σ hidden ⊙ conj(object): [rows, candidates]."""
    return hidden.flatten(1) @ objects.flatten(1).T


def compute_n3_norms(factors: Tensor) -> Tensor:
    """Return the sum of the cubed moduli in each row of `factors`: [rows]."""
    real, imaginary = factors.square().unbind(-1)
    return (real + imaginary).pow(1.5).sum(1)


def compute_n3_penalty(batch: EmbeddingBatch, entities: Tensor, relations: Tensor) -> Tensor:
    """Return the mean N3 norm of a query's subject, answer and `relations` [rows, d, 2]."""
    subjects, objects = (
        select_rows(entities, batch.inputs[0]),
        select_rows(entities, batch.candidates),
    )
    by_row = compute_n3_norms(subjects) + compute_n3_norms(relations)
    by_answer = select_rows(compute_n3_norms(objects), batch.column)
    return (select_rows(by_row, batch.row) + by_answer).mean()


@dataclass(frozen=True, config=STRICT_CONFIG)
class ComplexSettings(StaticSettings):
    """The settings of `ComplEx`."""

    shrinkage: NonNegativeFloat = 1e-2  # the weight of the factors' cubed moduli


class ComplEx(StaticModel):
    """Re Σ s ⊙ p ⊙ ō, in `dimension` complex numbers (Trouillon et al., ICML 2016).

    Departures: it is trained as by Lacroix et al. (ICML 2018), with inverse relations, the
    cross-entropy and the N3 penalty in place of the logistic loss and L2. Adam replaces Adagrad.
    """

    title = "ComplEx"
    settings_type = ComplexSettings
    profiles = build_profiles(
        {"epochs": 50, "batch_size": 1000, "learning_rate": 0.003, "checks": 10},
        {"epochs": 8, "batch_size": 4096, "queries_per_pair": 32, "learning_rate": 0.02},
    )

    def __init__(self, graph: TemporalGraph, settings: ComplexSettings) -> None:
        super().__init__(graph, settings)
        self.entities = create_table(len(graph.entities), settings.dimension, 2, std=0.01)
        self.relations = create_table(2 * len(graph.relations), settings.dimension, 2)

    def compute_logits(self, inputs: Any, candidates: Tensor | None) -> Tensor:
        """Return Re Σ s ⊙ p ⊙ ō for each candidate o."""
        hidden = multiply_complex(*map(select_rows, (self.entities, self.relations), inputs))
        return compute_real_products(hidden, select_rows(self.entities, candidates))

    def compute_penalty(self, batch: EmbeddingBatch) -> Tensor:
        """Return the N3 penalty of s, p and o."""
        relations = select_rows(self.relations, batch.inputs[1])
        return self.settings.shrinkage * compute_n3_penalty(batch, self.entities, relations)


@dataclass(frozen=True, config=STRICT_CONFIG)
class TComplexSettings(EmbeddingSettings):
    """The settings of `TComplEx`."""

    shrinkage: NonNegativeFloat = 1e-2  # the weight of the factors' cubed moduli
    smoothness: NonNegativeFloat = 1e-2  # that of the differences of consecutive time embeddings


class TComplEx(TemporalModel):
    """Re Σ s ⊙ p ⊙ t ⊙ ō, in `dimension` complex numbers (Lacroix et al., ICLR 2020).

    Departures: Adam replaces Adagrad. The `laptop` profile samples negatives, and on most
    datasets has a lower rank.
    """

    title = "TComplEx"
    settings_type = TComplexSettings
    profiles = build_profiles(
        {"dimension": 174, "epochs": 50, "batch_size": 1000, "learning_rate": 0.01, "checks": 10},
        {"epochs": 12, "learning_rate": 0.05, "shrinkage": 0.005, "smoothness": 0.03},
    ) | {
        "paper/icews05-15-completion": {"dimension": 136},
        "laptop/icews14-completion": {"dimension": 174, "learning_rate": 0.015, "shrinkage": 0.01},
        "laptop/icews05-15-completion": {
            "epochs": 10, "learning_rate": 0.015, "shrinkage": 0.002, "smoothness": 1,
        },
    }  # fmt: skip

    def __init__(self, graph: TemporalGraph, settings: TComplexSettings) -> None:
        super().__init__(graph, settings)
        self.entities = create_table(len(graph.entities), settings.dimension, 2, std=0.01)
        self.relations = create_table(2 * len(graph.relations), settings.dimension, 2)
        self.times = create_table(len(self.timestamps), settings.dimension, 2, std=0.01)

    def compute_logits(self, inputs: Any, candidates: Tensor | None) -> Tensor:
        """Return Re Σ s ⊙ (p ⊙ t) ⊙ ō for each candidate o."""
        subjects = select_rows(self.entities, inputs[0])
        hidden = multiply_complex(subjects, self._embed_relations(inputs))
        return compute_real_products(hidden, select_rows(self.entities, candidates))

    def compute_penalty(self, batch: EmbeddingBatch) -> Tensor:
        """Return the N3 penalty of s, p ⊙ t and o, plus that of consecutive times' differences."""
        norms = compute_n3_penalty(batch, self.entities, self._embed_relations(batch.inputs))
        variation = compute_n3_norms(self.times.diff(dim=0)).sum() / max(1, len(self.times) - 1)
        return self.settings.shrinkage * norms + self.settings.smoothness * variation

    def _embed_relations(self, inputs: Any) -> Tensor:
        return multiply_complex(*map(select_rows, (self.relations, self.times), inputs[1:]))
