"""The knowledge graph embedding models: hand-worked scores, direct forms, and negative sampling."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import build_graph, build_untrained_model, graphs
from hypothesis import given, settings
from torch.nn import functional

from tkgbook import InputError, evaluate, fit, load
from tkgbook.data.graph import SPLITS, Clock, queries_of
from tkgbook.data.history import History
from tkgbook.data.pairs import PairBatch
from tkgbook.models.baselines.dates import split_dates
from tkgbook.models.baselines.embedding import EmbeddingModel, sample_candidates
from tkgbook.models.registry import MODELS, resolve_data

NAMES = [name for name, model in MODELS.items() if issubclass(model, EmbeddingModel)]
# Three entities and one relation, whose inverse is 1. Training has the timestamps 0 and 2.
GRAPH = build_graph([(0, 0, 1, 0), (1, 0, 2, 2)], [(0, 0, 2, 3)], [(0, 0, 1, 4)], 3, 1)
DATED_GRAPH = replace(GRAPH, clock=Clock("2014-12-30", unit="day"))


def build_model(name, weights, graph=GRAPH, **changes):
    """Return the model `name` with `weights`, by parameter name."""
    model = build_untrained_model(name, graph, **changes)
    for key, values in weights.items():
        parameter = model.get_parameter(key)
        parameter.data.copy_(torch.tensor(values, dtype=torch.float64).expand_as(parameter))
    return model


def score_query(model, *query):
    return model.scores(np.array([query]), History.of(model.graph, "train"))[0].tolist()


POINTS = {"entities": [[0, 0], [4, 4], [1, 2]], "relations": [[1, 0], [0, 2]]}


def test_transe_scores_are_negative_distances():
    model = build_model("transe", POINTS, dimension=2)
    assert score_query(model, 0, 0, 9) == pytest.approx([-1, -5, -2])  # from (1, 0)


@pytest.mark.parametrize(("margin", "expected"), [(0.5, 0.75), (4, 3)])
def test_margin_loss_averages_violations_of_wrong_objects(margin, expected):
    # The logits are −1, −5 and −2, and the answer is the last: (margin + 1 + (margin − 3)⁺) / 2.
    model = build_model("transe", POINTS, dimension=2, margin=margin)
    batch = model.collate_batch(PairBatch(np.array([[0, 0, 2, 0]]), np.array([0])))
    assert model.compute_loss(model.upload(batch)).item() == pytest.approx(expected)


def test_distmult_margin_loss_averages_violations_of_wrong_objects():
    # The logits are 2, 4 and −2, and the answer is the first: ((1 + 2) + (1 − 4)⁺) / 2.
    weights = {"entities": [[1], [2], [-1]], "relations": 2}
    model = build_model("distmult", weights, dimension=1, margin=1)
    batch = model.collate_batch(PairBatch(np.array([[0, 0, 0, 0]]), np.array([0])))
    assert model.loss(model.upload(batch)).item() == pytest.approx(1.5)


@pytest.mark.parametrize("name", ["distmult", "ta-distmult"])
def test_inverse_relation_has_its_own_embedding_unless_shared(name):
    separate = build_model(name, {})
    shared = build_model(name, {}, inverse_embeddings=False)
    shared.load_state_dict(separate.state_dict())
    assert score_query(shared, 0, 1, 2) == score_query(separate, 0, 0, 2)
    assert score_query(separate, 0, 1, 2) != score_query(separate, 0, 0, 2)


def test_conve_binary_loss_labels_each_answer_of_a_row_once():
    # Shifted by log 3, zero logits are probabilities of 1/4. Two of the three labels are 1.
    model = build_model("conve", {"entities": 0}, dimension=1, channels=1, objective="binary")
    facts = np.array([[0, 0, 1, 0], [0, 0, 1, 1], [0, 0, 2, 2]])
    batch = model.upload(model.collate_batch(PairBatch(facts, np.zeros(3, dtype=np.int64))))
    assert model.compute_loss(batch).item() == pytest.approx(-math.log(1 / 4 * 1 / 4 * 3 / 4))


def test_ttranse_adds_time_and_subtracts_it_for_inverse_queries():
    model = build_model("ttranse", POINTS | {"times": [[0, 0], [0, 1]]}, dimension=2)
    assert score_query(model, 0, 0, 0) == pytest.approx([-1, -5, -2])
    assert score_query(model, 0, 0, 2) == pytest.approx([-(2**0.5), -(18**0.5), -1])  # from (1, 1)
    assert score_query(model, 0, 1, 2) == pytest.approx([-1, -5, -(2**0.5)])  # from (0, 1)


def test_unseen_timestamp_uses_next_or_last_embedding():
    model = build_untrained_model("ttranse", GRAPH)
    first, between, last, later = (score_query(model, 0, 0, time) for time in (0, 1, 2, 9))
    assert first != between == last == later


def test_hyte_ignores_component_along_normal():
    weights = POINTS | {"relations": [[2, 1], [0, 0]], "times": [[0, 7], [3, 0]]}
    model = build_model("hyte", weights, dimension=2)
    assert score_query(model, 0, 0, 0) == pytest.approx([-2, -2, -1])  # first coordinates only
    assert score_query(model, 0, 0, 2) == pytest.approx([-1, -3, -1])  # second coordinates only


# The entities are 1 + 2i, i and 3, and the relation is i.
COMPLEX_WEIGHTS = {"entities": [[[1, 2]], [[0, 1]], [[3, 0]]], "relations": [[[0, 1]], [[1, 0]]]}


def compute_penalty(model, fact):
    batch = model.collate_batch(PairBatch(np.array([fact]), np.array([0])))
    return model.compute_penalty(model.upload(batch)).item()


def test_complex_scores_are_antisymmetric_for_imaginary_relation():
    model = build_model("complex", COMPLEX_WEIGHTS, dimension=1, shrinkage=0.5)
    assert score_query(model, 0, 0, 9) == [0, 1, -6]  # s ⊙ p = −2 + i
    assert score_query(model, 2, 0, 9) == [6, 3, 0]
    assert compute_penalty(model, (1, 0, 2, 0)) == pytest.approx(0.5 * (1 + 1 + 27))


def test_tcomplex_multiplies_relation_by_time():
    weights = COMPLEX_WEIGHTS | {"times": [[[0, 1]], [[0, 3]]]}
    model = build_model("tcomplex", weights, dimension=1, shrinkage=0.5, smoothness=2)
    assert score_query(model, 0, 0, 2) == [-15, -6, -9]  # p ⊙ t = −3
    assert compute_penalty(model, (1, 0, 2, 2)) == pytest.approx(0.5 * (1 + 27 + 27) + 2 * 8)


def test_conve_convolves_stacked_embeddings():
    # The 2 × 1 image [s; p] is convolved with [1; −2]. Batch normalization is the identity.
    weights = {"entities": [[5], [1], [-2]], "relations": [[1], [0]], "biases": [0, 1, 2]}
    weights |= {"encoder.2.weight": [[1], [-2]], "encoder.2.bias": 0}
    weights |= {"encoder.8.weight": 2, "encoder.8.bias": 1}
    model = build_model("conve", weights, dimension=1, channels=1)
    assert score_query(model, 0, 0, 9) == pytest.approx([35, 8, -12], abs=1e-3)  # 2 × 3 + 1 = 7
    assert score_query(model, 1, 0, 9) == pytest.approx([5, 2, 0], abs=1e-3)  # ReLU(−1) = 0


@pytest.mark.parametrize(
    ("clock", "times", "expected"),
    [
        (Clock("2015-12-31"), [0, 1, 60], [[2015, 12, 31], [2016, 1, 1], [2016, 2, 29]]),
        (Clock("1969-12-31T18", 6), [0, 1], [[1969, 12, 31], [1970, 1, 1]]),
        (Clock("2020-11"), [0, 2], [[2020, 11, 1], [2021, 1, 1]]),
        (Clock("0025"), [0, 1995], [[25], [2020]]),
        (Clock(-7, 15), [0, 12345], [[0], [12345]]),
    ],
)
def test_split_dates_follows_calendar(clock, times, expected):
    assert split_dates(clock, np.array(times)).tolist() == expected


def test_ta_distmult_tokenizes_year_month_and_day():
    model = build_untrained_model("ta-distmult", DATED_GRAPH)
    expected = [[2, 0, 1, 4, 21, 25, 22], [2, 0, 1, 5, 10, 22, 23]]
    assert model.tokenize_times(np.array([0, 2])).tolist() == expected


def test_ta_distmult_accumulates_tokens_in_cell():
    # All gates are ½ and the update is the token's embedding, so c ← (c + x) / 2 and h = c / 2.
    weights = {"entities": [[2], [1], [-3]], "relations": [[32], [0]]}
    weights |= {"date_tokens": [[token] for token in range(32)], "recurrent_layer.weight": 0}
    weights |= {"input_layer.weight": [[0], [0], [0], [1]], "input_layer.bias": 0}
    model = build_model("ta-distmult", weights, dimension=1)
    # The tokens 32, 0, 0, 1, 2 give c = 16, 8, 4, 2.5, 2.25.
    assert score_query(model, 0, 0, 12) == pytest.approx([4.5, 2.25, -6.75])


def test_de_simple_averages_both_roles():
    weights = {"entities": [[[1], [2]], [[3], [4]], [[0], [0]]], "relations": [[1, 10], [2, 20]]}
    weights |= {"amplitudes": [[[[1], [1]]], [[[0], [2]]], [[[3], [0]]]]}
    weights |= {"frequencies": math.pi / 2, "phases": 0}
    model = build_model("de-simple", weights, dimension=2, temporal_share=0.5)
    # The mean training timestamp is 1, so the sine is 0 there and 1 at timestamp 2.
    assert score_query(model, 0, 0, 1) == pytest.approx([3, (1 * 1 * 4 + 2 * 2 * 3) / 2, 0])
    assert score_query(model, 0, 0, 2) == pytest.approx([3 + 15, 8 + 10, 30])
    assert score_query(model, 1, 1, 2)[0] == pytest.approx(18)  # the same fact, from its object


def compute_lstm_state(model, relation, time):
    hidden = cell = torch.zeros_like(model.relations[0])
    [tokens] = model.tokenize_times(np.array([time]))
    for embedding in [model.relations[relation], *model.date_tokens[tokens]]:
        *gates, update = (model.input_layer(embedding) + model.recurrent_layer(hidden)).chunk(4)
        input_gate, forget_gate, output_gate = map(functional.hardsigmoid, gates)
        cell = forget_gate * cell + input_gate * update
        hidden = output_gate * cell
    return hidden


@settings(max_examples=10)
@given(graph=graphs())
def test_prefix_tree_equals_lstm_per_query(graph):
    graph = replace(graph, clock=DATED_GRAPH.clock)
    model = build_untrained_model("ta-distmult", graph, dimension=3)
    queries = queries_of(graph.both_ways("train", "test"))
    hidden = torch.stack(
        [model.entities[s] * compute_lstm_state(model, r, t) for s, r, t in queries]
    )
    torch.testing.assert_close(model.scores(queries, None), hidden @ model.entities.T)


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=6)
@given(graph=graphs())
def test_batched_loss_equals_cross_entropy_of_single_queries(name, graph):
    graph = replace(graph, clock=DATED_GRAPH.clock)
    changes = {"queries_per_timestamp": 3} if name == "de-simple" else {}
    model = build_untrained_model(name, graph, dimension=6, negatives=None, **changes)
    [stage] = model.stages()
    [batch] = stage.batches(np.random.default_rng(0))
    assert sorted(batch.facts.tolist()) == sorted(graph.both_ways("train").tolist())
    queries, history = queries_of(batch.facts), History.of(graph, *SPLITS)
    logits = torch.cat([model.scores(query[None], None) for query in queries])
    torch.testing.assert_close(model.scores(queries, history), logits)
    penalty = model.compute_penalty(model.upload(stage.collate(batch)))
    expected = functional.cross_entropy(logits, torch.tensor(batch.facts[:, 2])) + penalty
    losses = stage.compute_loss(model, batch), expected
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(x, stage.parameters) for x in losses))


def test_sampled_candidates_give_unbiased_normalizer():
    random, terms, required = np.random.default_rng(0), np.arange(20.0) ** 2, np.array([7, 3, 7])
    estimates = []
    for _ in range(2000):
        candidates, log_weights = sample_candidates(required, 20, 6, random)
        assert len(candidates) == 8
        assert candidates[log_weights == 0].tolist() == [3, 7]
        estimates.append(terms[candidates] @ np.exp(log_weights))
    assert np.mean(estimates) == pytest.approx(terms.sum(), rel=0.02)


def test_sampled_margin_loss_equals_margin_for_equal_logits():
    model = build_model("transe", {"entities": 0}, load("toy"), negatives=2, margin=3)
    batch = model.collate_batch(PairBatch(model.graph.train[:2], np.arange(2)))
    assert len(batch.candidates) <= 6
    assert model.compute_loss(model.upload(batch)).item() == pytest.approx(3)


def test_sampled_loss_is_exact_for_equal_logits():
    graph = replace(GRAPH, entities=[f"e{i}" for i in range(50)])
    model = build_model("complex", {"relations": 0}, graph, negatives=4, shrinkage=0)
    [stage] = model.stages()
    [batch] = stage.batches(np.random.default_rng(0))
    assert len(stage.collate(batch).candidates) == 3 + 4
    assert stage.compute_loss(model, batch).item() == pytest.approx(math.log(50))


@pytest.mark.parametrize("name", NAMES)
def test_training_with_sampled_negatives_improves_toy_mrr(name):
    graph = load(resolve_data(name, "toy"))
    changes = {"epochs": 2, "negatives": 4, "batch_size": 64, "checks": 1}
    untrained, trained = build_untrained_model(name, graph), fit(name, graph, settings=changes)
    before, after = (evaluate(model, "valid").metrics()["mrr"] for model in (untrained, trained))
    assert after > 2 * before


@pytest.mark.parametrize("name", NAMES)
def test_model_trains_on_single_query_batches_of_one_timestamp(name):
    graph = replace(GRAPH, train=GRAPH.train[:1])
    model = fit(name, graph, settings={"epochs": 1, "dimension": 1, "batch_size": 1})
    assert np.isfinite(score_query(model, 0, 0, 4)).all()


@pytest.mark.parametrize("changes", [{"negatives": 0}, {"dropout": 1}, {"temporal_share": 2}])
def test_invalid_setting_is_rejected_by_name(changes):
    with pytest.raises(InputError, match=f"^{next(iter(changes))} cannot be"):
        fit("de-simple", GRAPH, settings=changes)
