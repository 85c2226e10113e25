"""Echo as a plain module, which sums its counts from the facts for each query.

In shapes, E is the number of entities, R of relations with their inverses, k of
time constants and C of candidates, and d is the dimension. `facts` is a tensor
[n, 4] of distinct rows (subject, relation, object, time), in both directions.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

type Query = Sequence[int]  # subject, relation, time
type Features = list[Tensor]


def apply_log_scaling(counts: Tensor) -> Tensor:
    """(2) Return φ(counts), which compresses large counts."""
    return torch.log(1 + 4 * counts)


def normalize_counts(counts: Tensor) -> Tensor:
    """Divide `counts` [..., columns, k] by their smoothed sum over the columns."""
    return counts / (counts.sum(-2, keepdim=True) + 0.05)


def squash_rows(x: Tensor) -> Tensor:
    """Bound the length of each row of `x`. A short row barely changes."""
    return x / torch.sqrt(1 + x.square().mean(1, keepdim=True))


def embed_counts(counts: Tensor, table: Tensor) -> Tensor:
    """(3), (5) Embed `counts` [E, R, k] by `table` [R, k, d]: [E, d]."""
    x = torch.einsum("erk,rkd->ed", apply_log_scaling(counts), table)
    return squash_rows(x)


class Echo(nn.Module):
    """Scores the candidate objects of one query (subject, relation, time).

    Args:
        entity_count: E. No parameter depends on it.
        relation_count: R.
        d: the dimension of the hidden vectors.
        taus: the k time constants, in steps.
        partners: a step of a walk goes to this many highest-weighted neighbours.
    """

    max_horizon: Tensor

    def __init__(
        self,
        entity_count: int,
        relation_count: int,
        d: int = 32,
        taus: Sequence[float] = (2000, 364, 66, 12, 2.2, 0.4),
        partners: int = 32,
    ) -> None:
        super().__init__()
        self.sizes = entity_count, relation_count, entity_count
        self.taus, self.partners = taus, partners
        r, k = relation_count, len(taus)
        self.pair_shared = nn.Parameter(0.1 * torch.randn(k, d))
        self.pair_specific = nn.Parameter(0.03 * torch.randn(r, k, d))
        self.profile_shared = nn.Parameter(0.1 * torch.randn(k, d))
        self.profile_specific = nn.Parameter(0.03 * torch.randn(r, k, d))
        self.relation_embedding = nn.Parameter(0.1 * torch.randn(r, 2 * d))
        self.relation_gate = nn.Parameter(0.1 * torch.randn(r, d))
        self.query_encoder = nn.Linear(3 * k + 1 + d, 2 * d)
        self.gate_projection = nn.Linear(2 * d, 3 * d)
        self.entity_encoder = nn.Linear(d + k, 2 * d)
        self.feature_projection = nn.Linear(4 * k, d, bias=False)
        self.match_projection = nn.Linear(d, d, bias=False)
        self.attention_vector = nn.Parameter(0.1 * torch.randn(d))
        self.self_projection = nn.Linear(d, d)
        self.context_projection = nn.Linear(d, d + 1, bias=False)
        self.readout = nn.Linear(2 * d, d + 1)
        # With these at 0, the untrained model ranks by x(s, r, o) alone.
        for weight in (*self.readout.parameters(), self.context_projection.weight):
            nn.init.zeros_(weight)
        self.register_buffer("max_horizon", torch.tensor(10))

    def count_facts(self, facts: Tensor, now: int, *axes: int) -> Tensor:
        """(1) Return decayed counts [*axes, k]. Axes 0, 1 and 2 are s, r and o."""
        taus = self.pair_shared.new_tensor(self.taus)
        decay = torch.exp(-(now - 1 - facts[:, 3:]) / taus)  # [n, k]
        counts = decay.new_zeros(*(self.sizes[axis] for axis in axes), len(taus))
        return counts.index_put([facts[:, i] for i in axes], decay, accumulate=True)

    def compute_walks(self, facts: Tensor, now: int, subject: int) -> Tensor:
        """(4) Return the weight of the two-step walks from `subject`: [E, k]."""

        def compute_step(source: int) -> Tensor:
            counts = self.count_facts(facts[facts[:, 0] == source], now, 2)
            step = normalize_counts(counts)  # P(source, ·): [E, k]
            order = step.sum(1).argsort(descending=True, stable=True)
            return step.index_fill(0, order[self.partners :], 0)

        first = compute_step(subject)
        neighbours = first.any(1).nonzero()[:, 0].tolist()
        return sum((first[m] * compute_step(m) for m in neighbours), 0 * first)

    def build_features(self, s: int, r: int, facts: Tensor, now: int) -> Features:
        """Return every entity's five groups of features for the query (s, r)."""
        pairs = self.count_facts(facts[facts[:, 0] == s], now, 2, 1)  # [E, R, k]
        answers = self.count_facts(facts[facts[:, 1] == r], now, 2)  # [E, k]
        walks = 25 * self.compute_walks(facts, now, s)  # [E, k]
        activity = self.count_facts(facts, now, 0, 1)  # [E, R, k]
        return [pairs[:, r], pairs, answers, walks, activity]

    def embed_entities(self, activity: Tensor) -> Tensor:
        """(5) Return the profiles [E, d] of the counts `activity` [E, R, k]."""
        table = self.profile_shared + self.profile_specific
        return embed_counts(normalize_counts(activity), table)

    def forward(self, query: Query, facts: Tensor, candidates: Tensor) -> Tensor:
        """(6) Return the logits of `candidates` [C], then the remainder's: [C + 1].

        Only the `facts` before the query's time are read.
        """
        s, r, time = query
        facts = facts[facts[:, 3] < time]
        now = int(facts[:, 3].max()) + 1 if len(facts) else 0
        groups = self.build_features(s, r, facts, now)
        repeats, pairs, answers, walks, activity, *others = groups
        counts = torch.cat([repeats, pairs.sum(1), answers], 1)  # [E, 3k]
        features = apply_log_scaling(torch.cat([counts, walks, *others], 1))
        pairs = embed_counts(pairs, self.pair_shared + self.pair_specific)  # [E, d]
        profiles = self.embed_entities(activity)  # [E, d]

        # Encode the query, which gates the candidates' features.
        horizon = counts.new_tensor([time - now]).minimum(self.max_horizon).log1p()
        q = torch.cat([apply_log_scaling(counts.sum(0)) / 3, horizon, profiles[s]])
        q = torch.relu(self.query_encoder(q) + self.relation_embedding[r])  # [2d]
        pair_gate, key_gate, bias = self.gate_projection(q).chunk(3)  # each [d]

        # Encode each entity, and keep the candidates.
        entities = torch.cat([profiles, apply_log_scaling(activity.sum(1)) / 3], 1)
        key, value = self.entity_encoder(entities).chunk(2, dim=1)  # each [E, d]
        match = pairs * (1 + pair_gate + self.relation_gate[r]) + key * key_gate
        h = self.feature_projection(features) + self.match_projection(match)
        h = torch.relu(h + value + bias)[candidates]  # [C, d]

        # Pool the candidates by attention, and update each with the result.
        weight = torch.exp((h @ self.attention_vector).clamp(-10, 10))  # [C]
        context = self.context_projection(weight @ h / (1 + weight.sum()))
        h = h + torch.relu(self.self_projection(h) + context[1:])

        v = self.readout(q)  # [1 + d]
        logits = apply_log_scaling(repeats[candidates]).mean(1) + h @ v[1:]
        return torch.cat([logits, v[:1] + context[:1]])

    def loss(self, query: Query, facts: Tensor, candidates: Tensor) -> Tensor:
        """(7) Return the loss, summed over the query's answers in `facts`.

        An answer outside `candidates` has the remainder as its target.
        """
        logits = self(query, facts, candidates)
        answers = facts[(facts[:, [0, 1, 3]] == facts.new_tensor(query)).all(1), 2]
        is_answer = torch.isin(candidates, answers)
        negative = torch.cat([logits[:-1][~is_answer], logits[-1:]]).logsumexp(0)
        missed_loss = (len(answers) - is_answer.sum()) * (negative - logits[-1])
        return softplus(negative - logits[:-1][is_answer]).sum() + missed_loss


class NamedEcho(Echo):
    """Echo with the features of entity names, which have W distinct words.

    Args:
        words: [E, W], 1 where a name has a word.
        idf: [W], the inverse document frequency of each word.
        group: [E], one index for "Police (Kenya)", "Army (Kenya)" and "Kenya".
        is_member: [E], true for the first two of those.
        vocabulary_size: so many of the first words have an embedding.
        arguments: those of `Echo`.
    """

    def __init__(
        self,
        words: Tensor,
        idf: Tensor,
        group: Tensor,
        is_member: Tensor,
        vocabulary_size: int,
        *arguments: Any,
    ) -> None:
        super().__init__(*arguments)
        self.words, self.tf_idf = words, normalize(words * idf)
        self.group, self.is_member = group, is_member
        k, d = self.pair_shared.shape
        shape = vocabulary_size, 1, d
        self.word_embedding = nn.Parameter(0.03 * torch.randn(shape))
        self.feature_projection = nn.Linear(6 * k + 4, d, bias=False)

    def embed_entities(self, activity: Tensor) -> Tensor:
        """(8) Add the embedding of each name to its entity's profile."""
        table = self.word_embedding[:, 0]
        names = squash_rows(self.words[:, : len(table)] @ table)
        return super().embed_entities(activity) + names

    def build_features(self, s: int, r: int, facts: Tensor, now: int) -> Features:
        """(9) Append four comparisons with the name of `s`, and group counts."""
        cosine = self.tf_idf @ self.tf_idf[s]  # [E]
        same = self.group == self.group[s]
        flags = same, same & ~self.is_member, same & ~self.is_member[s]
        comparisons = torch.stack([cosine, *flags], 1)  # [E, 4]
        from_group = self.count_facts(facts[same[facts[:, 0]]], now, 2)  # [E, k]
        own_facts = facts[facts[:, 0] == s]
        own_facts[:, 2] = self.group[own_facts[:, 2]]
        to_group = self.count_facts(own_facts, now, 2)[self.group]  # [E, k]
        features = super().build_features(s, r, facts, now)
        return [*features, comparisons, from_group, to_group]


class AblatedEcho(Echo):
    """Echo with all but the first `group_count` groups of features set to 0."""

    group_count = 1

    def build_features(self, s: int, r: int, facts: Tensor, now: int) -> Features:
        groups = super().build_features(s, r, facts, now)
        return [x * (index < self.group_count) for index, x in enumerate(groups)]
