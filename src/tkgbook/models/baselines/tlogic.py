"""TLogic (Liu et al., AAAI 2022): forecasting with temporal rules that random walks find."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from pydantic.dataclasses import dataclass
from scipy.sparse import csr_array
from torch import Tensor

from tkgbook.data.graph import Floats, Ints, Queries, TemporalGraph
from tkgbook.data.history import History
from tkgbook.models.base import Model, Stage
from tkgbook.models.baselines.rules import (
    MAX_LENGTH,
    MAX_RULE_SCORE,
    NONE,
    RULE_WIDTH,
    Edges,
    RuleLearner,
    apply_rules,
)
from tkgbook.models.scoring import HEURISTIC_MEANING, normalize_scores
from tkgbook.models.settings import STRICT_CONFIG, Fraction, HistorySettings, Limit


@dataclass(frozen=True, config=STRICT_CONFIG)
class TLogicSettings(HistorySettings):
    """The settings of `TLogic`. The defaults are the authors' for ICEWS14."""

    rule_length: Annotated[int, Field(ge=1, le=MAX_LENGTH)] = 3  # the most atoms in a body
    walk_count: Annotated[int, Field(ge=1, le=10_000)] = 200  # for each head relation and length
    body_samples: Annotated[int, Field(ge=1, le=10**6)] = 500  # to estimate a rule's confidence
    min_confidence: Fraction = 0.01  # rules with a lower confidence are discarded
    min_body_support: PositiveInt = 2  # distinct groundings among `body_samples`
    window: Limit = None  # the timestamps of history that rules are grounded in
    top_k: PositiveInt = 20  # no more rules are applied once so many best candidates are distinct
    alpha: Fraction = 0.5  # the weight of a rule's confidence, against its grounding's recency
    decay: NonNegativeFloat = 0.1  # λ: recency is exp(−λ × age)


class RuleTable(NamedTuple):
    """Rules by descending confidence. Head relation r has the rows `offsets[r]:offsets[r + 1]`."""

    offsets: Ints
    rules: Ints  # [rules, RULE_WIDTH]
    confidences: Floats


# The authors' windows; for wiki and gdelt, the settings of Gastinger et al. (ECML PKDD 2023).
_DATASET_SETTINGS: dict[str, dict[str, Any]] = {
    "icews18": {"window": 200},
    "icews05-15": {"window": 1000},
    "wiki": {"rule_length": 2, "window": 200},
    "gdelt": {"rule_length": 2, "window": 200},
}


class TLogic(Model):
    """Scores a candidate by the noisy-OR of the rules whose bodies link the subject to it.

    Both profiles have the paper's settings. Rules are learned and applied on the host.

    Departures: `window` ends at the last timestamp with facts, so that it is not empty under
    multi-step. The `top_k` test orders candidates by their noisy-OR, where the authors' code
    compares lists of rule scores. Tied candidates get their mean rank, where the authors'
    evaluation gives them the best.

    Attributes:
        rules: [relations and inverses, capacity, `RULE_WIDTH` + 1]: each head's rules, followed by
            their confidences, in descending order. An unused row has a confidence of 0.
        learned_relation_count: The number of relations when the rules were learned, or 0 before.
    """

    title = "TLogic"
    meaning = HEURISTIC_MEANING
    revision = 1
    settings_type = TLogicSettings
    profiles = {
        f"{profile}/{dataset}": values
        for profile in ("laptop", "paper")
        for dataset, values in _DATASET_SETTINGS.items()
    }
    rules: Tensor
    learned_relation_count: Tensor

    def __init__(self, graph: TemporalGraph, settings: TLogicSettings) -> None:
        super().__init__(graph, settings)
        capacity = settings.rule_length * settings.walk_count
        self.register_buffer(
            "rules", torch.zeros(2 * len(graph.relations), capacity, RULE_WIDTH + 1)
        )
        self.register_buffer("learned_relation_count", torch.tensor(0))
        self._indexed_history: tuple[History, Edges, Ints] | None = None
        self.register_load_state_dict_post_hook(_clear_rule_table)

    def stages(self) -> list[Stage]:
        """Learn the rules, unless it has them. There is no stage of gradient descent."""
        if not self.learned_relation_count:
            self._mine_rules()
        return []

    @cached_property
    def rule_table(self) -> RuleTable:
        """The rules on the host, with the ids of this graph. They are learned on first use."""
        self.stages()
        stored, learned_count = self.rules.cpu().numpy(), int(self.learned_relation_count)
        relation_count = len(self.graph.relations)
        # A saved model's graph may have gained relations, which shifts the ids of the inverses.
        is_learned = np.arange(len(stored)) % relation_count < learned_count
        head, row = np.nonzero((stored[..., -1] > 0) & is_learned[:, None])
        rules = stored[head, row, :-1].astype(np.int64)
        bodies = rules[:, :MAX_LENGTH]
        bodies[bodies >= learned_count] += relation_count - learned_count
        offsets = head.searchsorted(np.arange(len(stored) + 1))
        return RuleTable(offsets, rules, stored[head, row, -1].astype(np.float64))

    def scores(self, queries: Queries, history: History) -> Tensor:
        """Return −log(1 − p) of the noisy-OR p, which ranks as p does and does not saturate.

        Where no rule applies, p is the distribution of the relation's answers in training.
        """
        scores, _ = self._apply_rules(queries, history)
        if len(rows := np.flatnonzero(~scores.any(1))):
            counts = self._answer_counts[queries[rows, 1]].toarray()
            counts[~counts.any(1)] = self._answer_counts.sum(0)
            scores[rows] = -np.log1p(-MAX_RULE_SCORE * counts / counts.sum(1, keepdims=True))
        return self.tensor(scores)

    def chances(self, scores: Tensor, is_ruled_out: Tensor) -> Tensor:
        """Return the noisy-OR values, normalized over the entities that are not ruled out."""
        return normalize_scores(-(-scores).expm1(), is_ruled_out)

    def explain(self, query: Sequence[int], answer: int, history: History) -> dict[str, Any]:
        """Add `rules`: each applied rule that derives `answer`, with its confidence and score."""
        table, queries, evidence = self.rule_table, np.array([query]), []
        start, [count] = table.offsets[query[1]], self._apply_rules(queries, history)[1]
        for index in range(start, start + count):
            [scores], _ = self._apply_rules(queries, history, np.array([[index, index + 1]]))
            if scores[answer]:
                evidence.append({
                    "rule": self.format_rule(query[1], table.rules[index]),
                    "confidence": float(table.confidences[index]),
                    "score": float(-np.expm1(-scores[answer])),
                })  # fmt: skip
        return super().explain(query, answer, history) | {"rules": evidence}

    def format_rule(self, head: int, rule: Ints) -> str:
        """Return a rule as text, such as "Consult(A, B) ← Host a visit(B, A)"."""

        def format_atom(relation: int, subject: str, object_: str) -> str:
            is_inverse, index = divmod(relation, len(self.graph.relations))
            arguments = (object_, subject) if is_inverse else (subject, object_)
            return f"{self.graph.relations[index]}({', '.join(arguments)})"

        variables, atoms = ["A"], []
        for relation, binding in zip(*rule.reshape(2, -1).tolist(), strict=True):
            if relation != NONE:
                unused = chr(ord(max(variables)) + 1)
                variables.append(unused if binding == NONE else variables[binding])
                atoms.append(format_atom(relation, *variables[-2:]))
        return f"{format_atom(head, 'A', variables[-1])} ← {', then '.join(atoms)}"

    def _mine_rules(self) -> None:
        graph, settings, stored = self.graph, self.settings, np.zeros(self.rules.shape)
        facts = History.of(graph, "train").list_distinct_facts()
        learner = RuleLearner(facts, len(graph.entities), len(stored), torch.initial_seed())
        lengths = range(1, settings.rule_length + 1)
        for head, rows in enumerate(stored):
            rules = np.vstack([learner.sample_rules(head, n, settings.walk_count) for n in lengths])
            support, body_support = learner.count_support(head, rules, settings.body_samples)
            confidences = support / body_support.clip(min=1)
            confidences[body_support < settings.min_body_support] = 0
            confidences[confidences < settings.min_confidence] = 0
            order = np.argsort(-confidences, kind="stable")
            rows[: len(rules)] = np.column_stack([rules, confidences])[order]
        self.rules.copy_(self.tensor(stored))
        self.learned_relation_count.fill_(len(graph.relations))

    def _apply_rules(
        self, queries: Queries, history: History, rule_ranges: Ints | None = None
    ) -> tuple[Floats, Ints]:
        """Call `apply_rules`, by default with all the rules of each query's relation."""
        table, settings = self.rule_table, self.settings
        if self._indexed_history is None or self._indexed_history[0] is not history:
            edges = Edges.from_facts(history.list_distinct_facts(), len(self.graph.entities), 1, 3)
            self._indexed_history = history, edges, np.append(-1, np.unique(edges.time))
        _, edges, timestamps = self._indexed_history
        starts = np.zeros(len(queries), np.int64)
        if settings.window:
            starts = timestamps[timestamps.searchsorted(queries[:, 2]) - 1] + 1 - settings.window
        if rule_ranges is None:
            rule_ranges = table.offsets[queries[:, 1:2] + np.arange(2)]
        options = settings.alpha, settings.decay, settings.top_k
        queries = np.ascontiguousarray(queries)
        return apply_rules(edges, queries, starts, rule_ranges, *table[1:], *options)

    @cached_property
    def _answer_counts(self) -> csr_array:
        """[relations and inverses, entities]: how often each was the answer in training."""
        _, relations, answers, _ = self.graph.both_ways("train").T
        shape = 2 * len(self.graph.relations), len(self.graph.entities)
        return csr_array((np.ones(len(answers)), (relations, answers)), shape=shape)


def _clear_rule_table(model: TLogic, _: object) -> None:
    vars(model).pop("rule_table", None)
