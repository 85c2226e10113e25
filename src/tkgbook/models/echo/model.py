"""Echo: a small network over exponentially decayed counts of past facts.

No parameter belongs to an entity. `features.py` stores the counts and selects each query's
candidates. The network gives a logit to each candidate, and one to all other entities together,
the remainder class. `reference.py` has the same network for one query, with its equations.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tkgbook.data.days import deduplicate_pairs, expand_ranges
from tkgbook.data.graph import Facts, Floats, Ints, Queries, TemporalGraph
from tkgbook.data.history import History
from tkgbook.models.base import Model, Stage
from tkgbook.models.echo.attribution import attribute_facts
from tkgbook.models.echo.counts import apply_log_scaling
from tkgbook.models.echo.features import CandidateBatch, FeatureStore, Inputs
from tkgbook.models.echo.names import (
    NAME_FEATURE_COUNT,
    VOCABULARY_SIZE,
    NameIndex,
    build_vocabulary,
)
from tkgbook.models.echo.optimizer import MuonAdam
from tkgbook.models.echo.settings import PROFILES, EchoSettings
from tkgbook.models.scoring import Scoring
from tkgbook.models.timesteps import group_by_time
from tkgbook.ops.bags import sum_embeddings
from tkgbook.ops.candidates import Cells, Operands, score_cells
from tkgbook.ops.ranking import SparseScores
from tkgbook.ops.softmax import MASKED_LOGIT, compute_segment_logsumexp

SCORING_BATCH_SIZE = 1024  # queries; bounds the memory that their candidates take
SWEEP_LENGTH = (
    64  # shuffled batches that run in time order, so that the counts' cursor moves little
)


@dataclass(frozen=True)
class StepBatch:
    """Training facts of one timestamp."""

    facts: Facts
    masked_steps: int  # how many steps just before that timestamp are treated as unobserved

    def __len__(self) -> int:
        return len(self.facts)


class TrainingBatch(NamedTuple):
    """The input of the loss. `Model.upload` replaces its arrays by tensors."""

    candidates: CandidateBatch
    answer_cells: Ints  # of the answers that are candidates
    missed_queries: Ints  # the query of each other answer


class Echo(Model):
    """Forecasts the object of (subject, relation, ?, time) from the facts before that time.

    Args:
        graph: gives the number of relations, and the training facts.
        settings: the hyper-parameters. In shapes, k is `traces` and d is `dimension`.
    """

    title = "Echo"
    revision = 1
    settings_type = EchoSettings
    profiles = PROFILES
    scoring = Scoring(groups_by_time=True, validation_queries=50_000)
    max_horizon: Tensor  # the longest horizon in training; a longer one is clipped to it
    vocabulary: Tensor  # of the training entities' names, if the model reads names

    def __init__(self, graph: TemporalGraph, settings: EchoSettings) -> None:
        super().__init__(graph, settings)
        relation_count, k, d = 2 * len(graph.relations), settings.traces, settings.dimension
        # The embedding of a relation and time constant is a shared plus a relation-specific part.
        self.pair_shared = _create_parameter(0.1, k, d)
        self.pair_specific = _create_parameter(0.03, relation_count, k, d)
        self.profile_shared = _create_parameter(0.1, k, d)
        self.profile_specific = _create_parameter(0.03, relation_count, k, d)
        self.relation_embedding = _create_parameter(0.1, relation_count, 2 * d)
        self.relation_gate = _create_parameter(0.1, relation_count, d)
        self.query_encoder = nn.Linear(3 * k + 1 + d, 2 * d)
        self.gate_projection = nn.Linear(2 * d, 3 * d)
        self.entity_encoder = nn.Linear(d + k, 2 * d)
        feature_count = 4 * k + NAME_FEATURE_COUNT * settings.includes("names")
        feature_count += 2 * k * settings.includes("groups")
        self.feature_projection = nn.Linear(feature_count, d, bias=False)
        self.match_projection = nn.Linear(d, d, bias=False)
        self.attention_vector = _create_parameter(0.1, d)
        self.self_projection = nn.Linear(d, d)
        self.context_projection = nn.Linear(d, d + 1, bias=False)
        self.readout = nn.Linear(2 * d, d + 1)
        # With these at 0, the untrained model ranks by the counts of (s, r, o) alone.
        for parameter in (*self.readout.parameters(), self.context_projection.weight):
            nn.init.zeros_(parameter)
        gaps = np.diff(np.unique(graph.train[:, 3]))  # their median ignores an outlying date
        span = len(gaps) and len(gaps) * int(np.sort(gaps)[len(gaps) // 2])
        self.register_buffer("max_horizon", torch.tensor(max(2, span // 8)))
        self._store: FeatureStore | None = None
        self._names: NameIndex | None = None
        if settings.includes("names"):
            self.word_embedding = _create_parameter(0.03, VOCABULARY_SIZE, 1, d)
            names = [graph.entities[entity] for entity in np.unique(graph.train[:, [0, 2]])]
            self._vocabulary = build_vocabulary(names)  # the buffer's copy on the host
            self.register_buffer("vocabulary", torch.tensor(self._vocabulary))
            self.register_load_state_dict_post_hook(Echo._update_vocabulary)

    @classmethod
    def should_hash_names(cls, graph: TemporalGraph) -> bool:
        """Return True, because the default settings read the names of entities."""
        return True

    def _update_vocabulary(self, _: object) -> None:
        """Drop what was built from another vocabulary than that of the loaded state."""
        if not np.array_equal(vocabulary := self.vocabulary.cpu().numpy(), self._vocabulary):
            self._vocabulary, self._names, self._store = vocabulary.copy(), None, None

    # The network

    def forward(self, batch: Any, inputs: Inputs | None = None) -> tuple[Tensor, Tensor]:
        """Return the logits of the candidates [cells] and of each remainder class [queries].

        Args:
            batch: a `CandidateBatch`, from `upload`.
            inputs: `scale_inputs(batch)`, for a caller that differentiates with respect to them.
        """
        repeats = slice(self.settings.traces)
        if inputs:
            repeat_logits = inputs.candidate_features[:, repeats].mean(1)
        else:  # `log1p` keeps the order of counts that vanish beside 1
            repeat_logits = (4 * batch.candidate_features[:, repeats]).log1p().mean(1)
            inputs = self.scale_inputs(batch)
        pair_table = self.pair_shared + self.pair_specific
        pairs = _embed_rows(batch.pair_features, inputs.pair_features, pair_table)
        profile_table = self.profile_shared + self.profile_specific
        profiles = _embed_rows(batch.profiles, inputs.profiles, profile_table)
        if batch.words:
            profiles = profiles + _embed_rows(batch.words, batch.words.counts, self.word_embedding)

        # Encode each query from its counts, the horizon, the subject's profile and the relation.
        horizon = batch.horizon.minimum(self.max_horizon).log1p()[:, None]
        subject = _gather_rows(profiles, batch.subject_profile)
        encoded = self.query_encoder(torch.cat([inputs.query_features / 3, horizon, subject], 1))
        encoded = (encoded + _gather_rows(self.relation_embedding, batch.relation)).relu()
        pair_gate, key_gate, bias = self.gate_projection(encoded).chunk(3, 1)
        pair_gate = 1 + pair_gate + _gather_rows(self.relation_gate, batch.relation)
        readout = self.readout(encoded)

        # Encode each entity. `score_cells` combines the three encodings for each candidate.
        entities = self.entity_encoder(torch.cat([profiles, inputs.activity / 3], 1))
        context = self.context_projection.weight
        matrices = self.match_projection.weight.T, self.self_projection.weight.T, context[1:].T
        operands = Operands(
            pairs,
            torch.stack([pair_gate, key_gate, bias, readout[:, 1:]], 1),
            entities.unflatten(1, (2, -1)),
            self.feature_projection.weight.T,
            torch.stack(matrices),
            torch.stack([self.attention_vector, self.self_projection.bias]),
        )
        indices = batch.subject_profile, batch.pair_index, batch.entity_profile
        cells = Cells(batch.offsets, batch.query, *indices)
        scores, pooled = score_cells(cells, inputs.candidate_features, operands)
        return repeat_logits + scores, (readout[:, 0] + pooled @ context[0]).to(pooled.dtype)

    def scale_inputs(self, batch: Any) -> Inputs[Tensor]:
        """Return the log-scaled counts of an uploaded `CandidateBatch`."""
        counts = [batch.query_features, batch.candidate_features, batch.pair_features.counts]
        counts += [batch.profiles.counts, batch.profiles.totals]
        return Inputs(*map(apply_log_scaling, counts))

    def build_store(self, history: History) -> FeatureStore:
        """Return new tables of the counts of `history`."""
        if self._names is None and self.settings.includes("names"):
            self._names = NameIndex(self.graph.entities, self._vocabulary)
        return FeatureStore(history, len(self.graph.entities), self.settings, self._names)

    def get_store(self, history: History) -> FeatureStore:
        """Return the counts of `history`. Only the latest store is cached, as each is large."""
        if self._store is None or self._store.history is not history:
            self._store = None  # frees the old store before the new one is built
            self._store = self.build_store(history)
        return self._store

    # Training

    @cached_property
    def training_history(self) -> History:
        """The facts of the training split, in the form that the model's task gives them."""
        return History(self.task.build_labels(self.graph, "train"), 2 * len(self.graph.relations))

    def stages(self) -> list[Stage]:
        """Return the single stage, which trains all parameters."""
        get_store = cache(lambda: self.build_store(self.training_history))

        def collate_batch(step: StepBatch) -> TrainingBatch:
            return _collate_step(get_store(), step)

        def create_muon(_: list[nn.Parameter]) -> MuonAdam:
            return MuonAdam(self, self.settings.learning_rate, self.settings.weight_decay)

        arguments = list(self.parameters()), self.settings.epochs, self.build_batches, self.loss
        optimizer = create_muon if self.settings.optimizer == "muon" else None
        return [Stage("ranking", *arguments, collate=collate_batch, optimizer=optimizer)]

    def build_batches(self, random: np.random.Generator) -> list[StepBatch]:
        """Return one shuffled epoch over the `latest_queries` most recent training facts.

        A subject's queries are adjacent, because they share walks and pair features.
        """
        facts, settings, batches = self.training_history.list_distinct_facts(), self.settings, []
        if len(facts) > settings.latest_queries:
            first_time = np.partition(facts[:, 3], -settings.latest_queries)[
                -settings.latest_queries
            ]
            facts = facts[facts[:, 3] >= first_time]
        subject_order = random.permutation(len(self.graph.entities))[facts[:, 0]]
        facts = facts[np.lexsort((subject_order, facts[:, 3]))[-settings.latest_queries :]]
        max_horizon = int(self.max_horizon)
        for _, indices in group_by_time(facts[:, 3]):
            for rows in np.array_split(indices, -(-len(indices) // settings.batch_size)):
                is_masked = random.random() < settings.far_share
                masked_steps = is_masked * int(max_horizon ** random.random())
                batches.append(StepBatch(facts[rows], masked_steps))
        if settings.epoch_queries and settings.epoch_queries < len(facts):
            batch_count = -(-len(batches) * settings.epoch_queries // len(facts))
            batches = [batches[i] for i in random.choice(len(batches), batch_count, replace=False)]
        read_times = np.array([batch.facts[0, 3] - batch.masked_steps for batch in batches])
        sweep = random.permutation(len(batches)) // SWEEP_LENGTH
        return [batches[i] for i in np.lexsort((read_times * (-1) ** sweep, sweep))]

    def loss(self, batch: Any) -> Tensor:
        """Return the mean cross-entropy of the answers of an uploaded `TrainingBatch`.

        A query's other answers are not negatives. An answer that is not a candidate has the
        remainder class as its target.
        """
        candidates, positive, missed = batch
        (logits, remainder), group = self(candidates), candidates.query
        negative_logits = logits.index_fill(0, positive, MASKED_LOGIT)
        negative = compute_segment_logsumexp(negative_logits, group, remainder)
        margins = _gather_rows(negative, _gather_rows(group, positive)) - _gather_rows(
            logits, positive
        )
        missed_loss = _gather_rows(negative - remainder, missed).sum()
        return (functional.softplus(margins).sum() + missed_loss) / (len(positive) + len(missed))

    # Forecasting

    def scores(self, queries: Queries, history: History) -> Tensor:
        """Return logits [queries, entities] for `queries` [queries, 3], from earlier `history`."""
        scores = self.empty_tensor.new_empty(len(queries), len(self.graph.entities))
        for rows, sparse in self.iter_sparse_scores(queries, history):
            scores[self.tensor(rows)] = sparse.to_dense()
        return scores

    def iter_sparse_scores(
        self, queries: Queries, history: History
    ) -> Iterator[tuple[Ints, SparseScores]]:
        """Yield the indices of some of `queries` with their `scores`, until all are scored.

        The remainder's probability is divided among its entities in proportion to their prior.
        """
        store = self.get_store(history)
        for now, indices in group_by_time(store.find_read_times(queries[:, 2])):
            prior = store.compute_prior(now)
            log_prior = self.upload(np.log(prior))
            indices = indices[np.lexsort(queries[indices].T[1::-1])]
            for rows in np.array_split(indices, -(-len(indices) // SCORING_BATCH_SIZE)):
                batch = store.build_features(queries[rows, :2], queries[rows, 2])
                mass = prior.sum() - np.bincount(batch.query, prior[batch.entity], len(rows))
                uploaded, log_mass = self.upload((batch, np.log(mass.clip(min=prior.min()))))
                logits, remainder = self(uploaded)
                cells = uploaded.offsets, uploaded.query, uploaded.entity, logits
                yield rows, SparseScores(remainder - log_mass, log_prior, *cells)

    def attribute_answer(
        self, query: Sequence[int], answer: int, history: History
    ) -> tuple[Facts, Floats]:
        """Estimate how much each past fact of `answer` adds to its log odds.

        Args:
            query: (subject, relation, time).
            answer: an entity.
            history: the known facts.

        Returns:
            Facts [n, 4] and their weights [n], descending. n is 0 if `answer` is not a candidate.
        """
        store = self.get_store(history)
        batch = store.build_features(np.array([query[:2]]), query[2])
        if answer not in batch.entity:
            return history.facts[:0], np.empty(0)
        cell = batch.entity.tolist().index(answer)
        with torch.enable_grad():
            uploaded = self.upload(batch)
            inputs = Inputs(*(tensor.requires_grad_() for tensor in self.scale_inputs(uploaded)))
            log_odds = _compute_log_odds(torch.cat(self(uploaded, inputs)), cell)
            gradients = (tensor.cpu().numpy() for tensor in torch.autograd.grad(log_odds, inputs))
        return attribute_facts(store, batch, query, cell, Inputs(*gradients))

    def explain(self, query: Sequence[int], answer: int, history: History) -> dict[str, Any]:
        """Add to `Model.explain` the answer's log odds as a sum of `events` and a `remainder`.

        The events are the ten facts with the largest positive `weight`. The remainder is what they
        do not explain: the other facts, the names, the other candidates and the baseline.
        """
        facts, weights = self.attribute_answer(query, answer, history)
        top = zip(facts[:10], weights[weights > 0].tolist(), strict=False)
        events = [{"fact": self.decode_fact(fact), "weight": weight} for fact, weight in top]
        with torch.no_grad():
            [scores] = self.eval().scores(np.array([query]), history)
        log_odds = _compute_log_odds(scores, answer).item() if len(scores) > 1 else 0.0
        remainder = log_odds - sum(weights[: len(events)].tolist())
        return super().explain(query, answer, history) | {"events": events, "remainder": remainder}

    def decode_fact(self, fact: Facts) -> tuple[str, str, str, str]:
        """Return the subject, relation, object and time of `fact` [4] as text."""
        return self.graph.named(fact)


def _collate_step(store: FeatureStore, step: StepBatch) -> TrainingBatch:
    subject, relation, answer, time = step.facts.T
    pairs, query = deduplicate_pairs(subject, relation)
    batch = store.build_features(np.column_stack(pairs), int(time[0]), step.masked_steps)
    fact, cell = expand_ranges(batch.offsets[query], batch.offsets[query + 1])
    is_answer = batch.entity[cell] == answer[fact]
    return TrainingBatch(batch, cell[is_answer], np.delete(query, fact[is_answer]))


def _compute_log_odds(logits: Tensor, index: int) -> Tensor:
    return logits[index] - torch.cat([logits[:index], logits[index + 1 :]]).logsumexp(0)


def _create_parameter(std: float, *shape: int) -> nn.Parameter:
    return nn.Parameter(std * torch.randn(shape))


def _gather_rows(table: Tensor, rows: Tensor) -> Tensor:
    return table.index_select(0, rows)


def _embed_rows(rows: Any, weights: Tensor, table: Tensor) -> Tensor:
    """Return each row's weighted sum of embeddings, divided by sqrt(1 + its mean square).

    The division barely changes a short vector and bounds a long one, such as a hub's.
    """
    sums = sum_embeddings(rows.offsets, rows.column, weights, table)
    return sums * (1 + torch.linalg.vecdot(sums, sums) / sums.shape[1]).rsqrt()[:, None]
