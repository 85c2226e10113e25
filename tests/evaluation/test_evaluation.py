from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import build_graph, build_untrained_model, graphs
from hypothesis import given
from hypothesis import strategies as st

from tkgbook import InputError, evaluate, fit
from tkgbook.data.graph import SPLITS
from tkgbook.evaluation import ranking as evaluation
from tkgbook.evaluation.ranking import Evaluator, compute_rank_metrics
from tkgbook.models.base import Model
from tkgbook.models.scoring import Oracle


class FixedScoreModel(Model):
    title = "FixedScoreModel"

    def __init__(self, graph, row):
        super().__init__(graph, None)
        self.row = torch.tensor(row)

    def scores(self, queries, history):
        return self.row.expand(len(queries), -1)


def get_ranks(ranking, fact):
    [[index]] = np.nonzero((ranking.facts == fact).all(1))
    return [ranks[index] for ranks in ranking.ranks.values()]


GRAPH = build_graph([(0, 0, 1, 0)], [(4, 1, 4, 1)], [(0, 0, 2, 2), (0, 0, 3, 2), (0, 0, 3, 3)])


def test_three_filters_give_expected_ranks():
    ranking = evaluate(FixedScoreModel(GRAPH, [0.0, 9, 8, 7, 0]))
    assert list(ranking.ranks) == ["raw", "static", "time-aware"]
    assert get_ranks(ranking, (0, 0, 3, 2)) == [3, 1, 2]  # 2 is an answer now, and 1 was once
    assert get_ranks(ranking, (0, 0, 3, 3)) == [3, 1, 3]
    assert get_ranks(ranking, (3, 2, 0, 3)) == [4.5, 4.5, 4.5]  # the subject query ties with 4


def test_equal_scores_take_their_mean_rank():
    assert get_ranks(evaluate(FixedScoreModel(GRAPH, [-np.inf] * 5)), (0, 0, 3, 2)) == [3, 2, 2.5]


def test_only_single_step_adds_scored_facts_to_history():
    lookup = build_untrained_model("lookup", GRAPH)
    assert get_ranks(evaluate(lookup, steps="single"), (0, 0, 3, 3)) == [2, 1, 2]
    assert get_ranks(evaluate(lookup, steps="multi"), (0, 0, 3, 3)) == [3.5, 2, 3.5]


def test_rank_metrics_have_expected_values():
    assert compute_rank_metrics(np.array([1, 1.5, 4, 12])) == pytest.approx(
        {"mrr": 0.5, "hits@1": 0.25, "hits@3": 0.5, "hits@10": 0.75}
    )


def test_a_nan_is_an_error_even_on_an_entity_that_is_no_answer():
    with pytest.raises(InputError, match="NaN"):
        evaluate(FixedScoreModel(GRAPH, [0.0, 1, 2, 3, np.nan]))


def test_an_oracle_keeps_the_class_of_each_answer():
    class OracleModel(FixedScoreModel):
        def score_variants(self, queries, history, variants):
            in_class = torch.tensor([1.0, 1, 1, 0, 0]).expand(len(queries), -1)
            yield Oracle(self.scores(queries, history), in_class)

    ranking = evaluate(OracleModel(GRAPH, [1.0, 5, 3, 2, 4]))
    assert get_ranks(ranking, (0, 0, 2, 2))[0] == 2  # of 0, 1 and 2
    assert get_ranks(ranking, (0, 0, 3, 2))[0] == 2  # of 3 and 4


class TiedScoreModel(Model):
    """Gives many tied scores, which depend on the history and optionally on the timestamp."""

    def scores(self, queries, history):
        past = history.before(queries)
        scores = (queries @ [1, 2, self.scoring.uses_timestamp])[:, None] * np.arange(
            len(self.graph.entities)
        )
        scores %= 3
        scores[past.query, past.entity] += past.count
        return torch.tensor(scores, dtype=torch.float32)


def compute_naive_ranks(graph, split, steps, uses_timestamp):
    query_facts = graph.both_ways(split).tolist()
    earlier = graph.both_ways(*SPLITS[: SPLITS.index(split)]).tolist()
    known = set(map(tuple, earlier + query_facts))
    history = known if steps == "single" else set(map(tuple, earlier))
    for s, r, o, t in query_facts:
        score = {
            e: (s + 2 * r + uses_timestamp * t) * e % 3
            + sum(f[:3] == (s, r, e) and f[3] < t for f in history)
            for e in range(len(graph.entities))
        }
        ranks = []
        for removed in (
            set(),
            {f[2] for f in known if f[:2] == (s, r)},
            {f[2] for f in known if f[:2] == (s, r) and f[3] == t},
        ):
            order = sorted((score[e] for e in score if e == o or e not in removed), reverse=True)
            ranks.append(np.mean([i + 1 for i, value in enumerate(order) if value == score[o]]))
        yield [s, r, o, t, *ranks]


@pytest.mark.parametrize("steps", ["single", "multi"])
@pytest.mark.parametrize("split", ["valid", "test"])
@given(graph=graphs(), uses_timestamp=st.booleans(), cells=st.sampled_from([1, 20, 1000]))
def test_ranks_equal_naive_implementation(graph, split, steps, uses_timestamp, cells, monkeypatch):
    monkeypatch.setattr(evaluation, "CHUNK_CELLS", cells)
    model = TiedScoreModel(graph, None)
    model.scoring = replace(model.scoring, uses_timestamp=uses_timestamp)
    ranking = evaluate(model, split, steps)
    actual = np.column_stack([ranking.facts, *ranking.ranks.values()]).tolist()
    assert sorted(actual) == sorted(compute_naive_ranks(graph, split, steps, uses_timestamp))


def test_unknown_names_are_errors(toy):
    lookup = build_untrained_model("lookup", toy)
    for call in (
        lambda: evaluate(lookup, "train"),
        lambda: evaluate(lookup, steps="many"),
        lambda: evaluate(lookup).metrics("timeaware"),
        lambda: Evaluator(toy).compute_rankings(lookup, ["hard mask"]),
    ):
        with pytest.raises(InputError, match="unknown"):
            call()


def test_overlapping_splits_cannot_be_forecast():
    with pytest.raises(InputError, match="valid runs until 1, but test starts at 1"):
        fit("lookup", replace(GRAPH, test=GRAPH.valid))


@pytest.mark.parametrize(("dataset", "strict"), [("icews14", 36.0), ("yago", 90.7)])
def test_recurrency_scores_its_published_figure(real_data, dataset, strict):
    mrr = evaluate(fit("recurrency", dataset)).metrics("time-aware")["mrr"]
    assert 100 * mrr == pytest.approx(strict, abs=0.5)


@pytest.mark.parametrize(
    ("validation_history", "steps", "expected"),
    [(True, "multi", 1), (False, "multi", 3), (False, "single", 1)],
)
def test_validation_history_setting_applies_to_multi_step_only(validation_history, steps, expected):
    # The answer occurs in validation alone. With no past answer, copying ties all five entities.
    graph = build_graph([(2, 0, 3, 0)], [(0, 0, 1, 1)], [(0, 0, 1, 2)], 5, 1)
    settings = {"copy_share": 1, "validation_history": validation_history}
    ranking = evaluate(build_untrained_model("cygnet", graph, **settings), steps=steps)
    assert ranking.ranks["raw"].tolist() == [expected] * 2
