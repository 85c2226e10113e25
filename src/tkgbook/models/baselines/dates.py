"""Completion models that encode a timestamp's date, and so can score a date without any fact."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass
from torch import Tensor, nn
from torch.nn import functional

from tkgbook.data.graph import Clock, Ints, Queries, TemporalGraph
from tkgbook.data.history import History
from tkgbook.data.pairs import PairBatch
from tkgbook.models.base import Stage
from tkgbook.models.baselines.embedding import (
    COMPLETION_PAPER,
    DropoutRate,
    EmbeddingSettings,
    TemporalModel,
    build_profiles,
    create_table,
    select_rows,
)
from tkgbook.models.settings import STRICT_CONFIG, Fraction
from tkgbook.models.timesteps import group_by_time
from tkgbook.ops.dropout import Dropout

# TA-DistMult's tokens: ten digits of a year, then twelve months, then ten digits of a day.
FIRST_MONTH_TOKEN, FIRST_DAY_TOKEN, DATE_TOKEN_COUNT = 10, 22, 32


def split_dates(clock: Clock, times: Ints) -> Ints:
    """Return the year, month and day of `times`: [times, 3]. The time of day is dropped.

    If `clock` counts years, the result is [times, 1]. If it has no dates, that one column holds
    the timestamps themselves.
    """
    if not isinstance(clock.first, str):
        return times[:, None]
    first = np.datetime64(clock.first)
    dates = (first.astype(np.int64) + times * clock.stride).astype(first.dtype)
    years, months, days = (dates.astype(f"datetime64[{unit}]") for unit in "YMD")
    parts = np.column_stack(
        [each.astype(np.int64) for each in (years, months - years, days - months)]
    )
    return (parts + [1970, 1, 1])[:, : 1 if first.dtype == years.dtype else 3]


@dataclass(frozen=True, config=STRICT_CONFIG)
class TaDistMultSettings(EmbeddingSettings):
    """The settings of `TADistMult`."""

    dropout: DropoutRate = 0.4  # on s ⊙ p_t
    lstm_learning_rate: PositiveFloat = 1e-3  # the linear LSTM diverges at the embeddings' rates
    inverse_embeddings: bool = True  # if false, a relation and its inverse share one embedding


class TADistMult(TemporalModel):
    """Σ s ⊙ p_t ⊙ o, where an LSTM encodes the relation and the date's tokens as p_t.

    The model of García-Durán et al. (EMNLP 2018), whose LSTM has linear activations. Departures:
    inverse relations have their own tokens, and Wikidata's "since" and "until" are part of the
    relation's token. A timestamp without a date is read as a year.
    """

    title = "TA-DistMult"
    settings_type = TaDistMultSettings
    profiles = build_profiles(
        COMPLETION_PAPER,
        {
            "epochs": 10,
            "batch_size": 1024,
            "learning_rate": 0.02,
            "lstm_learning_rate": 0.003,
            "dropout": 0.2,
        },
    ) | {"laptop/wikidata11k": {"learning_rate": 0.01, "dropout": 0}}

    def __init__(self, graph: TemporalGraph, settings: TaDistMultSettings) -> None:
        super().__init__(graph, settings)
        size, last_year = settings.dimension, split_dates(graph.clock, self.timestamps)[-1, 0]
        self.digit_values = 10 ** np.arange(max(4, len(str(last_year))))[::-1]
        self.entities = create_table(len(graph.entities), size)
        self.relations = create_table(2 * len(graph.relations), size, std=0.5)
        self.date_tokens = create_table(DATE_TOKEN_COUNT, size, std=0.5)
        # Each gives the input, forget and output gates, and then the cell's update.
        self.input_layer = nn.Linear(size, 4 * size)
        self.recurrent_layer = nn.Linear(size, 4 * size, bias=False)
        self.input_layer.bias.data[size : 2 * size] = 2  # so that the relation outlasts the date
        self.dropout = Dropout(settings.dropout)

    def stages(self) -> list[Stage]:
        """Return one stage, in which the LSTM's weights have their own learning rate."""

        def create_optimizer(_: list[nn.Parameter]) -> torch.optim.Optimizer:
            settings = self.settings
            lstm = [*self.input_layer.parameters(), *self.recurrent_layer.parameters()]
            groups: list[dict[str, Any]] = [{"params": self.parameters(recurse=False)}]
            groups.append({"params": lstm, "lr": settings.lstm_learning_rate})
            rate, decay = settings.learning_rate, settings.weight_decay
            return torch.optim.Adam(groups, rate, weight_decay=decay, fused=True)

        return [replace(stage, optimizer=create_optimizer) for stage in super().stages()]

    def tokenize_times(self, times: Ints) -> Ints:
        """Return [times, tokens]: the year's digits, and any month and two digits of the day."""
        years, *month_and_day = split_dates(self.graph.clock, times).T
        tokens = [years // value % 10 for value in self.digit_values]
        if month_and_day:
            months, days = month_and_day
            tokens.append(FIRST_MONTH_TOKEN + months - 1)
            tokens += [FIRST_DAY_TOKEN + digit for digit in np.divmod(days, 10)]
        return np.column_stack(tokens)

    def collate_queries(self, queries: Queries) -> Any:
        """Return the token sequences as a prefix tree, so that a shared prefix is encoded once.

        Returns:
            The subjects; the distinct relations, which are the roots; for each level, its nodes'
            parents and tokens; and each query's leaf.
        """
        relation_count = len(self.graph.relations) * (1 + self.settings.inverse_embeddings)
        roots, node = np.unique(queries[:, 1] % relation_count, return_inverse=True)
        levels = []
        for tokens in self.tokenize_times(queries[:, 2]).T:
            keys, node = np.unique(node * DATE_TOKEN_COUNT + tokens, return_inverse=True)
            levels.append(np.divmod(keys, DATE_TOKEN_COUNT))
        return queries[:, 0], roots, levels, node

    def compute_logits(self, inputs: Any, candidates: Tensor | None) -> Tensor:
        """Return Σ s ⊙ p_t ⊙ o for each candidate o."""
        subjects, roots, levels, leaves = inputs
        hidden, cell = self._update_state(self.input_layer(select_rows(self.relations, roots)), 0)
        token_inputs = self.input_layer(self.date_tokens)
        for parents, tokens in levels:
            recurrent_inputs = select_rows(self.recurrent_layer(hidden), parents)
            gates = recurrent_inputs + select_rows(token_inputs, tokens)
            hidden, cell = self._update_state(gates, select_rows(cell, parents))
        product = self.dropout(select_rows(self.entities, subjects) * select_rows(hidden, leaves))
        return product @ select_rows(self.entities, candidates).T

    def _update_state(self, gates: Tensor, cell: Tensor | float) -> tuple[Tensor, Tensor]:
        """Return the LSTM's next hidden state and cell, from the pre-activations `gates`."""
        *gate_inputs, update = gates.chunk(4, dim=1)
        input_gate, forget_gate, output_gate = map(functional.hardsigmoid, gate_inputs)
        next_cell = forget_gate * cell + input_gate * update
        return output_gate * next_cell, next_cell


@dataclass(frozen=True, config=STRICT_CONFIG)
class DeSimpleSettings(EmbeddingSettings):
    """The settings of `DESimplE`."""

    temporal_share: Fraction = 0.32  # of an embedding's features, those that vary with the date
    dropout: DropoutRate = 0.4  # on s ⊙ p
    queries_per_timestamp: PositiveInt = 128  # that share the candidates' embeddings in training


class DESimplE(TemporalModel):
    """SimplE on diachronic embeddings (Goel et al., AAAI 2020).

    An entity has one embedding as a subject and one as an object. Their temporal features are
    Σ a sin(w x + b) over the year, month and day x. Departures: each x is centred on its mean in
    training and rescaled, and a batch holds groups of queries with one timestamp.
    """

    title = "DE-SimplE"
    settings_type = DeSimpleSettings
    profiles = build_profiles(COMPLETION_PAPER, {"epochs": 8, "learning_rate": 0.02})

    def __init__(self, graph: TemporalGraph, settings: DeSimpleSettings) -> None:
        super().__init__(graph, settings)
        dates = split_dates(graph.clock, graph.train[:, 3])
        self.date_mean, self.date_scale = dates.mean(0), np.maximum(1, dates.std(0) / 2)
        temporal_size = round(settings.temporal_share * settings.dimension)
        self.sizes = [settings.dimension - temporal_size, temporal_size]
        self.entities = create_table(len(graph.entities), 2, self.sizes[0])
        shape = len(graph.entities), dates.shape[1], 2, temporal_size
        self.amplitudes, self.frequencies, self.phases = (
            create_table(*shape, std=std) for std in (0.05, 0.5, 1)
        )
        self.relations = create_table(2 * len(graph.relations), settings.dimension)
        self.dropout = Dropout(settings.dropout)

    def build_batches(self, random: np.random.Generator) -> list[PairBatch]:
        """Return one shuffled epoch. A batch is several groups of facts with one timestamp each."""
        facts = random.permutation(self.graph.both_ways("train"))
        size = self.settings.batch_size
        groups = self._group_indices(facts[:, 3], min(size, self.settings.queries_per_timestamp))
        facts = facts[np.concatenate([groups[index] for index in random.permutation(len(groups))])]
        batches = np.array_split(facts, -(-len(facts) // size))
        return [PairBatch(batch, np.arange(len(batch))) for batch in batches]

    def collate_queries(self, queries: Queries) -> Any:
        """Return the queries in padded groups with one timestamp each.

        Returns:
            The subjects and the relations [groups, width], the scaled dates [groups, parts], and
            each query's index in the flattened groups.
        """
        groups = self._group_indices(queries[:, 2], self.settings.queries_per_timestamp)
        width = max(map(len, groups))
        padded = np.stack([np.resize(group, width) for group in groups])
        dates = split_dates(self.graph.clock, queries[padded[:, 0], 2])
        flat_index = np.unique(padded, return_index=True)[1]
        scaled_dates = (dates - self.date_mean) / self.date_scale
        return queries[padded, 0], queries[padded, 1], scaled_dates, flat_index

    def compute_logits(self, inputs: Any, candidates: Tensor | None) -> Tensor:
        """Return ½ (Σ s_subject ⊙ p ⊙ o_object + Σ s_object ⊙ p⁻¹ ⊙ o_subject)."""
        subjects, relations, dates, flat_index = inputs
        inverses = (relations + len(self.graph.relations)) % len(self.relations)
        p = select_rows(self.relations, torch.stack([relations, inverses], dim=-1))
        s = torch.cat(self._embed_entities(subjects, dates), dim=-1)  # [groups, width, 2, d]
        hidden = self.dropout(s * p / 2).flip(-2).split(self.sizes, dim=-1)
        static, temporal = (
            part.flatten(-2) @ objects.flatten(-2).mT
            for part, objects in zip(hidden, self._embed_entities(candidates, dates), strict=True)
        )
        return select_rows((static + temporal).flatten(0, 1), flat_index)

    def scores(self, queries: Queries, history: History) -> Tensor:
        """Return the logits, a timestamp at a time, so that memory does not grow with them."""
        groups = self._group_indices(queries[:, 2], self.settings.queries_per_timestamp)
        inputs = [self.collate_queries(queries[group]) for group in groups]
        inputs, order = self.upload((inputs, np.concatenate(groups).argsort()))
        return select_rows(torch.cat([self.compute_logits(each, None) for each in inputs]), order)

    def _embed_entities(self, ids: Tensor | None, dates: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features: static [..., 2, size], and temporal [groups, ids, 2, size]."""
        tables = self.entities, self.amplitudes, self.frequencies, self.phases
        static, amplitudes, frequencies, phases = (select_rows(table, ids) for table in tables)
        angles = torch.addcmul(phases, frequencies, dates[:, None, :, None, None])
        return static, (amplitudes * angles.sin()).sum(2)

    @staticmethod
    def _group_indices(times: Ints, max_size: int) -> list[Ints]:
        """Return the indices of `times` in groups of at most `max_size` with one timestamp."""
        return [
            group
            for _, indices in group_by_time(times)
            for group in np.array_split(indices, -(-len(indices) // max_size))
        ]
