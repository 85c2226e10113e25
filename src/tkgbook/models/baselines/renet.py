"""RE-NET (Jin et al., EMNLP 2020): recurrent encoders over a subject's neighbourhoods."""

import warnings
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat
from pydantic.dataclasses import dataclass
from torch import Tensor, nn
from torch.nn import functional

from tkgbook.data.days import deduplicate_pairs
from tkgbook.data.graph import Floats, Ints, Queries, TemporalGraph
from tkgbook.data.history import History, mark_run_starts
from tkgbook.models.base import STATIC
from tkgbook.models.baselines.snapshot_model import SnapshotModel, SnapshotSettings
from tkgbook.models.settings import STRICT_CONFIG
from tkgbook.models.timesteps import TimeBatch
from tkgbook.ops.dropout import Dropout
from tkgbook.ops.softmax import compute_cross_entropy


@dataclass(frozen=True, config=STRICT_CONFIG)
class RENetSettings(SnapshotSettings):
    """The settings of `RENet`. `history` counts the snapshots in which the subject has a fact."""

    history: Annotated[int, Field(ge=1, le=366)] = 10
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.5  # the dropout probability
    global_history: Annotated[int, Field(ge=0, le=366)] = 10  # snapshots in the global state
    relation_weight: NonNegativeFloat = 0.1  # λ₁, of the loss of p(relation | subject)
    subject_weight: NonNegativeFloat = 0.1  # λ₂, of the loss of p(subject)


class Block(NamedTuple):
    """The edges that one R-GCN layer reads. A node is an entity in one snapshot.

    Here and in the next two classes, arrays on the host become tensors on the device.
    """

    own: Any  # [nodes], each output node's row of the layer's input
    edge_index: Any  # [2, edges], from input rows to output nodes
    edge_type: Any  # [edges]


class Sequences(NamedTuple):
    """Sequences of nodes that end at the same step, the longest first."""

    nodes: Any  # [entries], by step
    sizes: list[int]  # each step's number of entries, in ascending order


class Inputs(NamedTuple):
    """What the encoder reads for some queries of one timestamp."""

    blocks: list[Block]  # by layer; the first reads the entity embeddings
    snapshot_nodes: list[Any]  # for each snapshot of the global state
    pairs: Any  # [2, pairs]: the distinct (subject, relation)
    pair_sequences: Sequences
    pair_index: Any  # [queries]
    subjects: Any  # the distinct subjects
    subject_sequences: Sequences
    subject_index: Any  # [queries]


_LAPTOP: dict[str, Any] = {"dimension": 64, "epochs": 6, "learning_rate": 5e-3, "anneal": 0.5}
_LAPTOP |= {"dropout": 0.3, "global_history": 2, "checks": 3, "negative_count": 512}


class RENet(SnapshotModel):
    """Predicts the object from [e_s; e_r; h], where a GRU computes h from the subject's past.

    Each step of that GRU reads the subject's R-GCN embedding in one snapshot, and a global state,
    which another GRU computes from the max-pooled snapshots. The loss also has terms for
    p(relation | subject), from a third GRU, and for p(subject), from the global state.

    Departures: under multi-step it samples no future snapshots, which is the paper's ablation
    "without multi-step". Every step reads the global state of the query's timestamp, and that state
    is trained jointly and shares the R-GCN; the authors' code pretrains it and freezes it. A batch
    has one timestamp, and its equal (subject, relation) pairs are encoded once. Both directions
    share a subject's neighbourhood, with inverse edges. The `laptop` profile has a smaller
    `dimension`, `dropout` and `global_history`, a higher, annealed learning rate, and a
    sampled softmax over objects (`negative_count`).
    """

    title = "RE-NET"
    revision = 1
    protocol = STATIC
    settings_type = RENetSettings
    profiles = {
        "paper": {"epochs": 20, "checks": 20, "batch_size": 2048},
        "laptop": _LAPTOP,
        "laptop/yago": {"learning_rate": 0.012},
        "laptop/toy": {"dimension": 32, "epochs": 4, "history": 3, "learning_rate": 0.01},
    }

    def __init__(self, graph: TemporalGraph, settings: RENetSettings) -> None:
        super().__init__(graph, settings)
        with warnings.catch_warnings(action="ignore"):
            from tkgbook.models.baselines import layers

        size, entity_count = settings.dimension, len(graph.entities)
        relation_count = 2 * len(graph.relations)
        self.entities, self.relations = (
            nn.Parameter(nn.init.xavier_uniform_(torch.empty(count, size), gain=2**0.5))
            for count in (entity_count, relation_count)
        )
        depth = range(settings.layers)
        self.rgcn = nn.ModuleList(layers.BlockRGCN(relation_count, size) for _ in depth)
        self.loops = nn.ModuleList(
            layers.create_linear(size, size, layers.RELU_GAIN) for _ in depth
        )
        self.global_gru, self.subject_gru, self.pair_gru = (
            nn.GRUCell(count * size, size) for count in (1, 3, 4)
        )
        self.subject_output = nn.Linear(size, entity_count)
        self.relation_output = nn.Linear(2 * size, relation_count)
        self.object_output = nn.Linear(3 * size, entity_count)
        self.dropout = Dropout(settings.dropout)

    def collate_batch(self, batch: TimeBatch) -> tuple[Inputs, Ints, Ints, Floats]:
        """Return the encoder's inputs, the triples [3, queries], the candidates and their weights.

        A triple's object is an index into the candidates.
        """
        facts = batch.facts
        inputs = self.build_inputs(facts, facts[0, 3], self.train_history)
        required = np.append(facts[:, 2], inputs.blocks[0].own)
        candidates, weights = self.sample_entities(batch, required)
        triples = np.stack([facts[:, 0], facts[:, 1], candidates.searchsorted(facts[:, 2])])
        return inputs, triples, candidates, weights

    def loss(self, batch: tuple[Inputs, Tensor, Tensor, Tensor]) -> Tensor:
        """Return the mean of −log p(o | s, r) − λ₁ log p(r | s) − λ₂ log p(s)."""
        (inputs, (subject, relation, answer), candidates, weights), settings = batch, self.settings
        nodes, state = self.encode_snapshots(inputs)
        subjects = self.entities.index_select(0, inputs.subjects)
        hidden = self._run_gru(self.subject_gru, inputs.subject_sequences, nodes, subjects, state)
        table, bias = (each.index_select(0, candidates) for each in self.object_output.parameters())
        pairs = self._encode_pairs(inputs, nodes, state)
        object_logits = functional.linear(pairs, table, bias + weights.log())
        return (
            compute_cross_entropy(object_logits, inputs.pair_index, answer)
            + settings.relation_weight
            * compute_cross_entropy(self.relation_output(hidden), inputs.subject_index, relation)
            + settings.subject_weight
            * compute_cross_entropy(self.subject_output(state), torch.zeros_like(subject), subject)
        )

    def score_timestamp(self, queries: Queries, time: int, history: History) -> Tensor:
        """Return the logits of `queries`, from the facts before `time`."""
        inputs = self.upload(self.build_inputs(queries, time, history))
        pairs = self._encode_pairs(inputs, *self.encode_snapshots(inputs))
        return self.object_output(pairs.index_select(0, inputs.pair_index))

    def encode_snapshots(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Return the R-GCN embeddings [nodes, d], and the global state [1, d]."""
        h: Tensor = self.entities
        layers = zip(self.rgcn, self.loops, inputs.blocks, strict=True)
        for index, (rgcn, loop, (own, edge_index, edge_type)) in enumerate(layers):
            h = h.relu() if index else h
            h = rgcn(h, edge_index, edge_type, len(own)) + self.dropout(
                loop(h.index_select(0, own))
            )
        state = h.new_zeros(1, h.shape[1])
        for nodes in inputs.snapshot_nodes:
            state = self.global_gru(h.index_select(0, nodes).amax(0, keepdim=True), state)
        return h, state

    def build_inputs(self, rows: Ints, time: int, history: History) -> Inputs:
        """Return the inputs for the (subject, relation) pairs `rows[:, :2]`, before `time`."""
        subjects, subject_index = np.unique(rows[:, 0], return_inverse=True)
        neighbors = history.find_neighbors(subjects, time, snapshot_count=self.settings.history)
        is_first = mark_run_starts(neighbors.query, neighbors.time)
        owner = neighbors.query[is_first]
        snapshots = history.list_recent_facts(time, self.settings.global_history)
        parts = [np.column_stack([subjects[owner], neighbors.time[is_first]])]
        parts += [facts[mark_run_starts(facts[:, 0])][:, [0, 3]] for facts in snapshots]
        nodes, (steps, *snapshot_nodes) = _deduplicate_nodes(parts)
        lengths = np.bincount(owner, minlength=len(subjects))
        stops = np.cumsum(lengths)
        (pair_subjects, relations), pair_index = deduplicate_pairs(subject_index, rows[:, 1])
        by_pair, pair_order = _pack_sequences(steps, stops[pair_subjects], lengths[pair_subjects])
        by_subject, order = _pack_sequences(steps, stops, lengths)
        pairs = np.stack([subjects[pair_subjects], relations])[:, pair_order]
        return Inputs(
            _build_blocks(nodes, history, self.settings.layers), snapshot_nodes,
            pairs, by_pair, np.argsort(pair_order)[pair_index],
            subjects[order], by_subject, np.argsort(order)[subject_index],
        )  # fmt: skip

    def _encode_pairs(self, inputs: Inputs, nodes: Tensor, state: Tensor) -> Tensor:
        """Return [e_s; e_r; h]: [pairs, 3d]."""
        subject, relation = inputs.pairs
        parts = self.entities.index_select(0, subject), self.relations.index_select(0, relation)
        pairs = torch.cat(parts, 1)
        return self._run_gru(self.pair_gru, inputs.pair_sequences, nodes, pairs, state)

    def _run_gru(
        self, gru: nn.GRUCell, sequences: Sequences, nodes: Tensor, keys: Tensor, state: Tensor
    ) -> Tensor:
        """Return [keys; h], after `gru` has read [node; key; global state] at each step."""
        constant, h = torch.cat([keys, state.expand(len(keys), -1)], 1), nodes[:0]
        steps = nodes.index_select(0, sequences.nodes).split(sequences.sizes)
        for x in steps:
            h = functional.pad(h, (0, 0, 0, len(x) - len(h)))  # sequences that start here
            h = gru(self.dropout(torch.cat([x, constant[: len(x)]], 1)), h)
        return self.dropout(torch.cat([keys, functional.pad(h, (0, 0, 0, len(keys) - len(h)))], 1))


def _deduplicate_nodes(parts: list[Ints]) -> tuple[Ints, list[Ints]]:
    """Return the distinct (entity, time) rows of `parts`, and each part's indices in them."""
    entities, times = np.concatenate(parts).T
    timestamps, ranks = np.unique(times, return_inverse=True)
    distinct, inverse = deduplicate_pairs(entities, ranks)
    indices = np.split(inverse, np.cumsum([len(part) for part in parts[:-1]], dtype=np.int64))
    return np.column_stack([distinct.group, timestamps[distinct.item]]), indices


def _build_blocks(nodes: Ints, history: History, layer_count: int) -> list[Block]:
    """Return each layer's edges, for output `nodes` [n, 2] of (entity, time)."""
    blocks = []
    for layer in reversed(range(layer_count)):
        edges = history.find_neighbors(nodes[:, 0], nodes[:, 1] + 1, snapshot_count=1)
        own, source = nodes[:, 0].copy(), edges.entity
        if layer:
            nodes, (own, source) = _deduplicate_nodes(
                [nodes, np.column_stack([source, edges.time])]
            )
        blocks.append(Block(own, np.stack([source, edges.query]), edges.relation))
    return blocks[::-1]


def _pack_sequences(nodes: Ints, stops: Ints, lengths: Ints) -> tuple[Sequences, Ints]:
    """Pack the sequences `nodes[stop - length : stop]`. Also return their order in the result."""
    order = np.argsort(-lengths, kind="stable")
    distances = np.arange(lengths.max(initial=1), 0, -1)[:, None]  # of each step from the end
    is_active = distances <= lengths[order]
    return Sequences(nodes[(stops[order] - distances)[is_active]], is_active.sum(1).tolist()), order
