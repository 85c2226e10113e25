"""RE-GCN (Li et al., SIGIR 2021): embeddings that evolve over the last snapshots."""

import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from pydantic.dataclasses import dataclass
from torch import Tensor, nn
from torch.nn import functional

from tkgbook.data.days import deduplicate_pairs
from tkgbook.data.graph import Facts, Floats, Ints, Queries, TemporalGraph
from tkgbook.data.history import History
from tkgbook.models.baselines.snapshot_model import SnapshotModel, SnapshotSettings
from tkgbook.models.settings import STRICT_CONFIG, Dimension, Fraction, HistorySettings
from tkgbook.models.timesteps import TimeBatch
from tkgbook.ops.dropout import Dropout

RRELU_SLOPE = (1 / 8 + 1 / 3) / 2  # RReLU's mean slope, which the authors' code always uses
_QUALIFIED_NAME = re.compile(r"([^(]+?)[ _]*\(([^)]+)\)")  # such as "Police (Kenya)"
_SECTOR, _COUNTRY, _WHOLE_NAME = range(3)  # the edge types of the static graph


@dataclass(frozen=True, config=STRICT_CONFIG)
class REGCNSettings(SnapshotSettings, HistorySettings):
    """The settings of `REGCN`. The defaults are the authors' for ICEWS14."""

    channels: Dimension = 50  # of the decoders' convolutions
    output_gain: PositiveFloat = 1.0  # the initial scale of the decoders' outputs
    gate_bias: Annotated[float, Field(ge=-10, le=10)] = 0.0  # the time gate's initial bias
    entity_weight: Fraction = 0.7  # of the entity loss; the relation loss has the rest
    static_graph: bool = True  # whether initial embeddings come from the parts of entity names
    static_weight: NonNegativeFloat = 0.5  # of the static constraint
    angle: Annotated[float, Field(ge=0, le=90)] = (
        10  # degrees that the constraint adds per snapshot
    )


class Snapshot(NamedTuple):
    """One snapshot of a `Window`. The fields are arrays on the host, and tensors on the device."""

    active: Any  # the indices of the window's nodes that have an edge
    edge_index: Any  # [2, edges], indices into `active`
    edge_type: Any  # [edges]
    members: Any  # [2, pairs]: each distinct (relation, node) of its facts
    member_weights: Any  # [pairs, 1]: 1 / the relation's number of nodes


class Window(NamedTuple):
    """The input of the encoder: some entities, and the snapshots among them."""

    entities: Any  # [nodes], sorted ids
    name_parts: Any  # [3, edges]: the static graph's embedding row, node and edge type
    snapshots: list[Snapshot]


class ConvTransE(nn.Module):
    """Maps two embeddings [n, d] to one, by a convolution along their d coordinates."""

    def __init__(self, dimension: int, channels: int, dropout: float, gain: float) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.BatchNorm1d(2), Dropout(dropout), nn.Conv1d(2, channels, 3, padding=1),
            nn.BatchNorm1d(channels), nn.ReLU(inplace=True), Dropout(dropout), nn.Flatten(),
            nn.Linear(channels * dimension, dimension), Dropout(dropout),
            nn.BatchNorm1d(dimension), nn.ReLU(),
        )  # fmt: skip
        nn.init.constant_(self.layers[-2].get_parameter("weight"), gain)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """Return [n, d]."""
        return self.layers(torch.stack([first, second], 1))


# The settings of Gastinger et al. (ECML PKDD 2023), who follow the paper.
_DATASET_SETTINGS: dict[str, dict[str, Any]] = {
    "icews18": {"history": 6},
    "icews05-15": {"history": 10},
    "yago": {"history": 1, "layers": 1, "static_graph": False},
    "wiki": {"history": 2, "static_graph": False},
    "gdelt": {"history": 1, "static_graph": False},
}
_LAPTOP: dict[str, Any] = {"dimension": 100, "channels": 16, "negative_count": 512, "epochs": 8}
_LAPTOP |= {"learning_rate": 3e-3, "anneal": 0.5, "checks": 4, "weight_decay": 0}
_LAPTOP |= {"output_gain": 4, "gate_bias": -2}


class REGCN(SnapshotModel):
    """Evolves all embeddings through the last snapshots, and decodes them with Conv-TransE.

    Each snapshot updates the relations by a GRU on the mean of their entities, and the entities by
    a GCN and a gate. The static graph links "Police (Kenya)" to "Police" and to "Kenya". It gives
    the initial embeddings, and a hinge loss keeps the evolved ones within an angle of them.

    Departures: the first timestamp, which has no history, is trained on too, and `batch_size` may
    divide a timestamp. The `laptop` profile has fewer `channels`, a higher, annealed learning rate,
    no weight decay, and a smaller `dimension`, but on `yago` no dropout instead.
    Two initial values shorten its training:
    `output_gain` widens the range of the logits, which unit-length embeddings bound, and
    `gate_bias` starts the embeddings within the static constraint's angle. It also sets
    `negative_count`: a step then evolves only the entities of its facts and a uniform sample of
    the others, which are weighted in the softmax's normalizer and in the static constraint so that
    both sums are unbiased. Scoring is exact.
    """

    title = "RE-GCN"
    revision = 1
    settings_type = REGCNSettings
    profiles = {
        "paper": {"epochs": 500, "checks": 500, "stopping_checks": 5, "batch_size": 2**16},
        "laptop": _LAPTOP,
        **{
            f"{profile}/{dataset}": values
            for profile in ("laptop", "paper")
            for dataset, values in _DATASET_SETTINGS.items()
        },
        # yago's facts last for years, so its last snapshot should pass the gate from the start.
        "laptop/yago": _DATASET_SETTINGS["yago"] | {"gate_bias": 3, "dimension": 200, "dropout": 0},
        "laptop/icews14": {"epochs": 16, "checks": 8},
        "laptop/icews14-renet": {"epochs": 3, "checks": 1},
        "laptop/toy": {"dimension": 32, "channels": 8, "epochs": 4, "learning_rate": 0.01},
    }

    @classmethod
    def should_hash_names(cls, graph: TemporalGraph) -> bool:
        """Return True, since the static graph is built from the names."""
        return True

    def __init__(self, graph: TemporalGraph, settings: REGCNSettings) -> None:
        super().__init__(graph, settings)
        with warnings.catch_warnings(action="ignore"):
            from tkgbook.models.baselines import layers

        dimension, entity_count = settings.dimension, len(graph.entities)
        if settings.static_graph:
            self._name_parts = build_static_graph(graph.entities)
            self.static_layer = layers.BlockRGCN(3, dimension)
        # With the static graph, a name has up to two parts, each with an embedding.
        shape = (1 + settings.static_graph) * entity_count, dimension
        self.embeddings = nn.Parameter(nn.init.xavier_normal_(torch.empty(shape)))
        shape = 2 * len(graph.relations), dimension
        self.relations = nn.Parameter(nn.init.xavier_normal_(torch.empty(shape)))
        self.relation_gru = nn.GRUCell(2 * dimension, dimension)
        self.gcn = nn.ModuleList(layers.TranslationalGCN(dimension) for _ in range(settings.layers))
        self.gate, self.dropout = nn.Linear(dimension, dimension), Dropout(settings.dropout)
        nn.init.xavier_uniform_(self.gate.weight, gain=2**0.5)
        nn.init.constant_(self.gate.bias, settings.gate_bias)
        self.entity_decoder, self.relation_decoder = (
            ConvTransE(dimension, settings.channels, settings.dropout, settings.output_gain)
            for _ in range(2)
        )
        self._cache: dict[tuple[History, int], tuple[Tensor, Tensor]] | None = None

    def collate_batch(self, batch: TimeBatch) -> tuple[Window, Ints, Floats]:
        """Return the batch's window, its [3, queries] triples of node indices, and node weights."""
        facts = batch.facts
        snapshots = self.train_history.list_recent_facts(facts[0, 3], self.settings.history)
        entities, weights = self.sample_entities(batch, np.concatenate([facts, *snapshots])[:, 0])
        subjects, answers = entities.searchsorted(facts[:, [0, 2]].T)
        triples = np.stack([subjects, facts[:, 1], answers])
        return self._build_window(entities, snapshots), triples, weights

    def loss(self, batch: tuple[Window, Tensor, Tensor]) -> Tensor:
        """Return the weighted sum of the entity loss, relation loss and static constraint."""
        (window, (subject, relation, answer), weights), settings = batch, self.settings
        (initial, *evolved), relations = self.encode_window(window)
        entities = (evolved or [initial])[-1].tanh()
        subjects = entities.index_select(0, subject)
        hidden = self.entity_decoder(subjects, relations.index_select(0, relation))
        logits = functional.linear(hidden, entities, weights.log())
        loss = settings.entity_weight * functional.cross_entropy(logits, answer)
        if settings.entity_weight < 1:
            logits = self.relation_decoder(subjects, entities.index_select(0, answer)) @ relations.T
            loss = loss + (1 - settings.entity_weight) * functional.cross_entropy(logits, relation)
        for step, h in enumerate(evolved if settings.static_graph else [], 1):
            bound = math.cos(math.radians(min(90, settings.angle * step)))
            violations = (bound - (initial * h).sum(1)).relu()
            loss = loss + settings.static_weight * violations @ weights
        return loss

    def encode_window(self, window: Window) -> tuple[list[Tensor], Tensor]:
        """Run the encoder.

        Returns:
            The unit-length embeddings [nodes, d] before the first snapshot and after each, and the
            relations' embeddings after the last.
        """
        if self.settings.static_graph:
            rows, nodes, edge_type = window.name_parts
            edge_index = torch.stack([rows, nodes])
            h = self.static_layer(self.embeddings, edge_index, edge_type, len(window.entities))
            h = self.dropout(functional.leaky_relu(h, RRELU_SLOPE))
        else:
            h = self.embeddings.index_select(0, window.entities)
        h = _normalize_rows(h)
        relations: Tensor = self.relations
        states = [h]
        for active, edge_index, edge_type, (relation, node), weights in window.snapshots:
            pooled = torch.zeros_like(relations).index_add_(
                0, relation, h.index_select(0, node) * weights
            )
            inputs = torch.cat([self.relations, pooled], 1)
            relations, update = _normalize_rows(self.relation_gru(inputs, relations)), h
            for layer in self.gcn:
                update = layer(update, relations, active, edge_index, edge_type)
                update = self.dropout(functional.leaky_relu(update, RRELU_SLOPE))
            h = h.addcmul(self.gate(h).sigmoid(), _normalize_rows(update) - h)
            states.append(_normalize_rows(h))
        return states, relations

    @contextmanager
    def open_scorer(self) -> Iterator[Self]:
        """Yield this model. Within the block it keeps the embeddings of the latest timestamp."""
        self._cache = {}
        try:
            yield self
        finally:
            self._cache = None

    def score_timestamp(self, queries: Queries, time: int, history: History) -> Tensor:
        """Return the logits of `queries`, from the last snapshots before `time`."""
        cache = {} if self._cache is None else self._cache
        if (history, time) not in cache:
            snapshots = history.list_recent_facts(time, self.settings.history)
            window = self._build_window(np.arange(len(self.graph.entities)), snapshots)
            states, relations = self.encode_window(self.upload(window))
            cache.clear()
            cache[history, time] = states[-1].tanh(), relations
        entities, relations = cache[history, time]
        subject, relation, _ = self.tensor(queries.T.copy())
        inputs = entities.index_select(0, subject), relations.index_select(0, relation)
        return self.entity_decoder(*inputs) @ entities.T

    def _build_window(self, entities: Ints, snapshots: Sequence[Facts]) -> Window:
        name_parts = None
        if self.settings.static_graph:
            name_parts = self._name_parts[:, np.isin(self._name_parts[1], entities, kind="table")]
            name_parts[1] = entities.searchsorted(name_parts[1])
        return Window(entities, name_parts, [_index_snapshot(entities, each) for each in snapshots])


def build_static_graph(names: Sequence[str]) -> Ints:
    """Return [3, edges]: the embedding row, entity and edge type of each part of each name.

    A part that first occurs as part i of entity e has the row i × len(names) + e, so appending
    names, as a saved model does, keeps the earlier parts' embeddings.
    """
    rows: dict[str, int] = {}
    edges = []
    for entity, name in enumerate(names):
        match = _QUALIFIED_NAME.match(name)
        parts = {_SECTOR: match[1], _COUNTRY: match[2]} if match else {_WHOLE_NAME: name}
        for index, (edge_type, part) in enumerate(parts.items()):
            edges.append((rows.setdefault(part, index * len(names) + entity), entity, edge_type))
    return np.array(edges).T


def _index_snapshot(entities: Ints, facts: Facts) -> Snapshot:
    """Return the snapshot of `facts` [edges, 4], whose subjects and objects are in `entities`."""
    nodes, types = entities.searchsorted(facts[:, [0, 2]].T), facts[:, 1]
    active, edge_index = np.unique(nodes, return_inverse=True)
    members, _ = deduplicate_pairs(np.tile(types, 2), nodes.ravel())
    weights = 1 / np.bincount(members.group)[members.group, None]
    return Snapshot(active, edge_index, types.copy(), np.stack(members), weights)


def _normalize_rows(matrix: Tensor) -> Tensor:
    """Scale each row to unit length. Its backward pass is cheaper than `functional.normalize`'s."""
    return matrix * (matrix * matrix).sum(1, keepdim=True).clamp(min=1e-20).rsqrt()
