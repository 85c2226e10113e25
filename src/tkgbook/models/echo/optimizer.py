"""The optimizer of Echo's ranking model: Muon for the linear layers, and Adam for the rest.

Muon (Jordan et al., 2024) sets the singular values of a matrix's momentum to about 1, so that its
weak directions learn as fast as its strong ones. `torch.optim.Muon` does that one matrix at a time
in bfloat16, which on a CPU is slower than this one float32 batch.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
UPDATE_RMS = 0.2  # of an update at a learning rate of 1, which is about that of Adam's
NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315  # of x, x³ and x⁵
NEWTON_SCHULZ_STEPS = 5


def orthogonalize_matrices(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Return about U Vᵀ for each matrix U S Vᵀ. The matrices may differ in shape."""
    if not matrices:
        return []
    shapes = [sorted(matrix.shape) for matrix in matrices]
    # Padding with zeros adds singular values of 0, which the iteration keeps.
    batch = matrices[0].new_zeros(len(matrices), *map(max, zip(*shapes, strict=True)))

    def list_views(batch: Tensor) -> list[Tensor]:
        views = (x[:height, :width] for x, (height, width) in zip(batch, shapes, strict=True))
        return [x if x.shape == m.shape else x.T for x, m in zip(views, matrices, strict=True)]

    for view, matrix in zip(list_views(batch), matrices, strict=True):
        view.copy_(matrix)
    batch /= torch.linalg.matrix_norm(batch, keepdim=True) + 1e-7
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = batch @ batch.mT
        batch = batch.baddbmm(
            gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), batch, beta=linear
        )
    return list_views(batch)


class MuonAdam(torch.optim.Adam):
    """Updates the weights of the `nn.Linear` layers of `model` by Muon, without weight decay."""

    def __init__(self, model: nn.Module, learning_rate: float, weight_decay: float) -> None:
        matrices = [layer.weight for layer in model.modules() if isinstance(layer, nn.Linear)]
        matrix_set = set(matrices)
        others = [each for each in model.parameters() if each not in matrix_set]
        groups: list[dict[str, Any]] = [{"params": others}, {"params": matrices}]
        super().__init__(groups, learning_rate, weight_decay=weight_decay, fused=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> Any:  # type: ignore[override]
        """Update the parameters that have a gradient, and clear the gradients of the matrices."""
        group, directions = self.param_groups[1], []
        matrices = [matrix for matrix in group["params"] if matrix.grad is not None]
        for matrix in matrices:
            if not (state := self.state[matrix]):  # Adam loads no state without a `step`
                state.update(step=matrix.new_zeros(()), exp_avg=torch.zeros_like(matrix))
            momentum = state["exp_avg"].lerp_(matrix.grad, 1 - MOMENTUM)
            directions.append(matrix.grad.lerp(momentum, MOMENTUM))  # Nesterov's form
            matrix.grad = None  # so that Adam skips it
        for matrix, update in zip(matrices, orthogonalize_matrices(directions), strict=True):
            matrix.sub_(update, alpha=group["lr"] * UPDATE_RMS * max(matrix.shape) ** 0.5)
        return super().step()
