"""Echo's batched Muon, against the singular value decomposition and torch's own optimizers."""

from copy import deepcopy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tkgbook.models.echo.optimizer import MuonAdam, orthogonalize_matrices

shapes = st.lists(st.tuples(st.integers(1, 7), st.integers(1, 7)), min_size=1, max_size=4)


@given(shapes, st.integers(0, 1000))
def test_singular_vectors_stay_and_singular_values_approach_one(shapes, seed):
    generator, factors, matrices = torch.Generator().manual_seed(seed), [], []
    for shape in shapes:
        u, values, vh = torch.linalg.svd(torch.randn(shape, generator=generator), False)
        factors.append((u, vh))
        matrices.append(u * torch.logspace(1, 0, len(values)) @ vh)
    for (u, vh), result in zip(factors, orthogonalize_matrices(matrices), strict=True):
        core = u.T @ result @ vh.T
        torch.testing.assert_close(core, core.diag().diag(), atol=1e-3, rtol=0)
        assert 0.65 < core.diag().min() <= core.diag().max() < 1.25


def test_a_zero_gradient_gives_a_zero_update():
    [zero, other] = orthogonalize_matrices([torch.zeros(2, 3), torch.ones(4, 1)])
    assert zero.equal(torch.zeros(2, 3))
    assert other.norm() == pytest.approx(1, abs=0.35)


def test_steps_match_those_of_torch_muon_and_adam():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 6), nn.Linear(6, 3))
    initial, expected = deepcopy(model), deepcopy(model)
    matrices = [expected[1].weight, expected[2].weight]
    others = [expected[0].weight, expected[1].bias, expected[2].bias]
    optimizers = [
        MuonAdam(model, 0.01, 0.1),
        torch.optim.Muon(matrices, 0.01, weight_decay=0, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(others, 0.01, weight_decay=0.1),
    ]
    pairs = list(zip(model.parameters(), expected.parameters(), strict=True))
    for _ in range(4):
        for ours, theirs in pairs:
            ours.grad = torch.randn_like(ours)
            theirs.grad = ours.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for (ours, theirs), start in zip(pairs, initial.parameters(), strict=True):
        assert (ours - theirs).norm() < 0.05 * (theirs - start).norm()  # torch rounds to bfloat16


@pytest.mark.parametrize("frozen_layers", [[0], [1], [0, 1]])
def test_a_layer_without_a_gradient_keeps_its_weights(frozen_layers):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 3))
    initial, optimizer = deepcopy(model), MuonAdam(model, 0.01, 0.1)
    for index in frozen_layers:
        model[index].weight.requires_grad_(False)
    model(torch.randn(5, 4)).square().sum().backward()
    optimizer.step()
    for index, (layer, start) in enumerate(zip(model, initial, strict=True)):
        assert layer.weight.equal(start.weight) == (index in frozen_layers)
        assert not layer.bias.equal(start.bias)
