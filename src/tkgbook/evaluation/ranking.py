"""Ranking evaluation: each true answer among all entities, under three filters in one pass."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from tkgbook.data.days import expand_ranges
from tkgbook.data.graph import (
    Facts,
    Floats,
    Ints,
    Queries,
    Split,
    TemporalGraph,
    list_earlier_splits,
    queries_of,
)
from tkgbook.data.history import History, mark_run_starts
from tkgbook.errors import create_unknown_error
from tkgbook.evaluation.frames import build_ranking_frame
from tkgbook.models.base import Model
from tkgbook.models.scoring import Oracle, check_no_nan, check_score_shape
from tkgbook.models.settings import HistorySettings
from tkgbook.models.timesteps import split_at_timestamps, subsample_timestamps
from tkgbook.ops.ranking import AnswerLists, SparseScores, rank_answers
from tkgbook.tasks import TASKS, Task

FILTERS = ("raw", "static", "time-aware")
STEPS = ("single", "multi")
CHUNK_CELLS = 2**21  # scores held at a time on a CPU
GPU_CHUNK_FACTOR = 16
TIMESTAMP_CHUNK_FACTOR = 32  # by which a chunk may grow to hold a whole timestamp


def compute_rank_metrics(ranks: Floats) -> dict[str, float]:
    """Return the MRR and Hits@1, 3 and 10 of `ranks`, as fractions, by name."""
    hits = {f"hits@{k}": float((ranks <= k).mean()) for k in (1, 3, 10)}
    return {"mrr": float((1 / ranks).mean()), **hits}


@dataclass(frozen=True)
class Ranking:
    """The ranks of one split's true answers.

    Attributes:
        facts: [queries, 4] rows of (subject, relation, answer, time), in both directions.
        is_repeat: [queries], whether the history had that answer for the pair before. In
            completion, whether it has the fact at any time.
        ranks: [queries] for each filter: "raw", "static" and "time-aware". Tied scores share
            their mean rank.
        graph: The data, which has the names.
        task: The task whose labels were ranked.
    """

    facts: Facts
    is_repeat: NDArray[np.bool_]
    ranks: dict[str, Floats]
    graph: TemporalGraph | None = None
    task: Task = field(default=TASKS["forecasting"], repr=False)

    def to_dataframe(self) -> pd.DataFrame:
        """Return a row for each query, with names and dates.

        The columns are the fact's `subject`, `relation`, `object` and `time`; `predicted_role`,
        which is "subject" or "object"; `is_repeat`; and `raw_rank`, `static_rank` and
        `time_aware_rank`.
        """
        return build_ranking_frame(self)

    def metrics(self, filter: str | None = "time-aware") -> dict[str, float]:
        """Return "mrr", "hits@1", "hits@3" and "hits@10" under `filter`, as fractions.

        Raises:
            InputError: If `filter` is not "raw", "static" or "time-aware".
        """
        if filter not in FILTERS:
            raise create_unknown_error("filter", filter, FILTERS)
        return compute_rank_metrics(self.ranks[filter])


class Evaluator:
    """One split's queries under one step setting, prepared once for any number of models.

    Validation never reads a test fact, not even in its filter.

    Args:
        graph: The data.
        split: The split whose labels are ranked.
        steps: "single" or "multi", or None for completion.
        query_count: If given, only about so many queries are ranked, from whole timestamps.
        task: Gives the labels. By default it is forecasting or completion, according to `steps`.

    Raises:
        InputError: If `split` or `steps` is unknown.
    """

    revision = 1  # increases when a rank or a metric changes, which makes ranking records stale

    def __init__(
        self,
        graph: TemporalGraph,
        split: Split = "test",
        steps: str | None = "single",
        query_count: int | None = None,
        task: Task = TASKS["forecasting"],
    ) -> None:
        if steps is not None and steps not in STEPS:
            raise create_unknown_error("step setting", steps, STEPS)
        earlier = list_earlier_splits(split)
        self.is_frozen = steps != "single"  # whether all queries have the same history
        history_splits = {"single": (*earlier, split), "multi": earlier, None: earlier[:1]}[steps]
        self.history = history = task.build_history(graph, *history_splits)
        facts, known = task.build_labels(graph, split), task.build_labels(graph, *earlier, split)
        facts = subsample_timestamps(facts, query_count) if query_count else facts
        sort_columns = [2, 3, 1, 0] if steps and task.sorts_by_pair else [2, 1, 0, 3]
        self.facts = facts = facts[np.lexsort(facts.T[sort_columns])]
        self.is_repeat = history.counts(facts) > 0 if steps else history.holds(facts)
        times = np.unique(known[:, 3])

        def compute_query_keys(rows: Facts) -> Ints:
            return history.compute_pair_keys(rows) * len(times) + times.searchsorted(rows[:, 3])

        concurrent = known[np.isin(known[:, 3], facts[:, 3])]
        self._filters = [
            _build_answer_lists(compute_keys(rows), rows[:, 2], compute_keys(facts))
            for compute_keys, rows in (
                (history.compute_pair_keys, known),
                (compute_query_keys, concurrent),
            )
        ]

    @torch.no_grad()
    def compute_rankings(
        self, model: Model, variants: Sequence[str | None] = (None,)
    ) -> dict[str | None, Ranking]:
        """Return the ranking of `model` under each of `variants`, where None is the default.

        Raises:
            InputError: If a variant is unknown, or the scores have the wrong shape or a NaN.
        """
        for variant in variants:
            if variant is not None and variant not in model.scoring.variants:
                raise create_unknown_error("variant", variant, model.scoring.variants)
        with model.eval().open_scorer() as scorer:
            return self._rank_queries(scorer, variants)

    def _rank_queries(
        self, model: Model, variants: Sequence[str | None]
    ) -> dict[str | None, Ranking]:
        order = np.arange(len(self.facts))
        if model.scoring.groups_by_time:
            order = np.argsort(self.facts[:, 3], kind="stable")
        queries = queries_of(self.facts[order])
        # Equal queries are scored once. With a frozen history, the timestamp may have no effect.
        is_timeless = self.is_frozen and not model.scoring.uses_timestamp
        is_first = mark_run_starts(*queries.T[: 2 if is_timeless else 3])
        starts = np.append(np.flatnonzero(is_first), len(queries))
        filters = [each.select_queries(order).to(model.device) for each in self._filters]
        shape = len(variants), len(FILTERS), len(queries)
        sorted_ranks = torch.empty(shape, dtype=torch.float64, device=model.device)
        for chunk, variant_scores in self._iter_scores(model, queries[is_first], variants):
            row, query = expand_ranges(starts[chunk], starts[chunk + 1])
            rows, answers, columns = model.upload((row, self.facts[order[query], 2], query))
            lists = [each.select_queries(query) for each in filters]
            for out, scores in zip(sorted_ranks, variant_scores, strict=True):
                if not isinstance(scores, SparseScores):
                    check_score_shape(model, scores, (len(chunk), len(model.graph.entities)))
                out.index_copy_(1, columns, _rank_scores(scores, rows, answers, lists))
        ranks = np.empty(shape)
        ranks[..., order] = sorted_ranks.cpu().numpy()
        check_no_nan(model, ranks)
        return {
            variant: Ranking(self.facts, self.is_repeat, dict(zip(FILTERS, table, strict=True)))
            for variant, table in zip(variants, ranks, strict=True)
        }

    def _iter_scores(
        self, model: Model, queries: Queries, variants: Sequence[str | None]
    ) -> Iterator[tuple[Ints, Iterable[Tensor | Oracle | SparseScores]]]:
        """Yield the indices of some of `queries`, with their scores under each of `variants`."""
        history, settings = self.history, model.settings
        if self.is_frozen and isinstance(settings, HistorySettings):
            history = history if settings.validation_history else History.of(model.graph, "train")
        # A subclass that overrides `scores` no longer has the sparse form that it inherits.
        owner = next(each for each in type(model).__mro__ if "scores" in vars(each))
        if (iter_sparse := vars(owner).get("iter_sparse_scores")) and not model.scoring.variants:
            for chunk, scores in iter_sparse(model, queries, history):
                yield chunk, [scores] * len(variants)
            return
        cell_count = CHUNK_CELLS * (1 if model.device.type == "cpu" else GPU_CHUNK_FACTOR)
        chunk_size = max(1, cell_count // len(model.graph.entities))
        # Unless the model asks for whole timestamps, a chunk may end at any query.
        times = queries[:, 2] if model.scoring.whole_timestamps else np.arange(len(queries))
        max_size = chunk_size * TIMESTAMP_CHUNK_FACTOR
        for first, stop in split_at_timestamps(times, chunk_size, max_size):
            chunk = np.arange(first, stop)
            yield chunk, model.score_variants(queries[chunk], history, variants)

    def evaluate_model(self, model: Model, variant: str | None = None) -> Ranking:
        """Return `compute_rankings` for one variant."""
        ranking = self.compute_rankings(model, [variant])[variant]
        return replace(ranking, graph=model.graph, task=model.task)

    def compute_metrics(self, model: Model, variant: str | None = None) -> dict[str, float]:
        """Return the metrics of `model` under the filter of its own protocol, by name."""
        return self.evaluate_model(model, variant).metrics(model.protocol.filter)

    def split_metric(self, model: Model, part_count: int) -> Floats:
        """Return [part_count] terms that sum to the MRR, by relation id modulo `part_count`."""
        ranks = self.evaluate_model(model).ranks[model.protocol.filter or "raw"]
        return np.bincount(self.facts[:, 1] % part_count, 1 / ranks, part_count) / len(ranks)

    def tune_threshold(self, model: Model) -> None:
        """Do nothing, since a ranking has no threshold."""


def _rank_scores(
    scores: Tensor | Oracle | SparseScores,
    rows: Tensor,
    answers: Tensor,
    filters: Sequence[AnswerLists],
) -> Tensor:
    """Apply `rank_answers`. An oracle's candidates outside the answer's class score 0."""
    if isinstance(scores, SparseScores):
        return rank_answers(scores, rows, answers, filters)
    if not isinstance(scores, Oracle):
        return rank_answers(scores.to(rows.device), rows, answers, filters)
    inside = scores.scores * scores.in_class
    parts = inside, scores.scores - inside
    if_inside, if_outside = (rank_answers(part, rows, answers, filters) for part in parts)
    return if_inside.where(scores.in_class[rows, answers] > 0, if_outside)


def _build_answer_lists(keys: Ints, answers: Ints, query_keys: Ints) -> AnswerLists:
    """Return the distinct `answers` whose `keys` equal each of `query_keys`."""
    stride, (codes, distinct) = answers.max(initial=0) + 1, pd.factorize(keys, sort=True)
    entries = np.sort(codes * stride + answers)
    codes, answers = np.divmod(entries[mark_run_starts(entries)], stride)
    keys = distinct[codes]
    starts, stops = (keys.searchsorted(query_keys, side) for side in ("left", "right"))
    return AnswerLists(starts, stops, torch.as_tensor(answers))
