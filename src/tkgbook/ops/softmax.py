"""A softmax over all entities, in which each query biases a few logits of a shared row.

The normalizer is a sum over the row's non-candidate cells, computed once, plus a sum over its
candidate cells, computed per query. No term is subtracted, so no bias causes cancellation.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tkgbook.data.pairs import Candidates
from tkgbook.ops.padding import pad_rows

BLOCK_SIZE = 1024  # entities per block on a CPU: the logits stay in its cache, and on the heap
MASKED_LOGIT = -1e30  # its exponential is 0, and unlike -inf it produces no NaN


class LogitPlan(NamedTuple):
    """The indices of `compute_answer_log_probabilities`: NumPy arrays, and tensors once uploaded.

    Attributes:
        flat_index: [heads, cells], into the flattened logits of each cell's block, sorted by block.
        cell: [entries], the column of `flat_index` of each entry of the queries' past.
        query: [entries], the query of each entry.
        answer: [queries], the entry of the query's answer.
        row: [queries], the query's row of logits.
        block_size: The entities per block.
        cell_counts: The number of cells in each block.
    """

    flat_index: Any
    cell: Any
    query: Any
    answer: Any
    row: Any
    block_size: int
    cell_counts: list[int]


def build_logit_plan(candidates: Candidates, head_count: int, table: Tensor) -> LogitPlan:
    """Assign the cells of `candidates` to blocks of `table` [entities, d], on the host."""
    size, row = _get_block_size(table), candidates.row
    block, column = np.divmod(candidates.entity, size)
    order = np.argsort(block, kind="stable")
    widths = np.minimum(size, len(table) - block * size)
    flat_rows = row + (row[-1] + 1) * np.arange(head_count)[:, None]
    position = np.empty_like(order)
    position[order] = np.arange(len(order))
    return LogitPlan(
        (flat_rows * widths + column)[:, order],
        position[candidates.cell],
        candidates.past.query,
        candidates.answer,
        row[candidates.cell[candidates.answer]],
        size,
        np.bincount(block, minlength=-(-len(table) // size)).tolist(),
    )


def compute_answer_log_probabilities(
    hidden: Tensor, table: Tensor, plan: LogitPlan, bias: Tensor | None = None
) -> Tensor:
    """Return log softmax(hidden · tableᵀ + bias) at each query's answer: [heads, queries].

    Args:
        hidden: [heads, rows, d]
        table: [entities, d]
        plan: The uploaded result of `build_logit_plan`.
        bias: [heads, entries], for the entries of the queries' past.
    """
    indices = plan.flat_index.split(plan.cell_counts, 1)
    rest, selected = _split_logits(hidden, table.split(plan.block_size), indices)
    by_head = []
    for head in range(len(hidden)):
        logits = selected[head].index_select(0, plan.cell)
        logits = logits if bias is None else logits + bias[head]
        total = compute_segment_logsumexp(logits, plan.query, rest[head].index_select(0, plan.row))
        by_head.append(logits.index_select(0, plan.answer) - total)
    return torch.stack(by_head)


def compute_unbiased_log_probabilities(hidden: Tensor, table: Tensor, answers: Tensor) -> Tensor:
    """Return log softmax(hidden · tableᵀ) at `answers` [queries], for `hidden` [queries, d]."""
    blocks = table.split(_get_block_size(table))
    [total], _ = _split_logits(hidden[None], blocks, [answers.new_empty(1, 0)] * len(blocks))
    return (hidden * table.index_select(0, answers)).sum(1) - total


def compute_cross_entropy(logits: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
    """Return the mean cross-entropy of `labels` [queries], each under its row of `logits`."""
    cells = rows * logits.shape[1] + labels
    return -logits.log_softmax(1).flatten().index_select(0, cells).mean()


def compute_segment_logsumexp(values: Tensor, index: Tensor, initial: Tensor) -> Tensor:
    """Return log(exp(initial) + Σ exp(values)) per segment: [segments].

    With PyG's `segment_logsumexp`, a CENET step on `gdelt` takes 10% longer, and gradients on
    several threads are not reproducible, because it indexes with `[]` and not `index_select`.

    Args:
        values: [entries]
        index: [entries], the segment of each value.
        initial: [segments], one more term per segment; finite if the segment is empty.
    """
    maximum = initial.detach().scatter_reduce(0, index, values.detach(), "amax")
    terms = (values - maximum.index_select(0, index)).exp()
    return (initial - maximum).exp().index_add(0, index, terms).log() + maximum


def _get_block_size(table: Tensor) -> int:
    return BLOCK_SIZE if table.device.type == "cpu" else len(table)


def _split_logits(
    hidden: Tensor, blocks: Sequence[Tensor], indices: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """Split the logits hidden · blockᵀ of each of `blocks` at its `indices` [heads, cells].

    Returns:
        The log-sum-exp of all other cells [heads, rows], and those cells' logits [heads, cells].
    """
    (head_count, row_count, _), device = hidden.shape, hidden.device.type
    is_autocast = torch.is_autocast_enabled(device)
    dtype = torch.get_autocast_dtype(device) if is_autocast else blocks[0].dtype
    padded = pad_rows(hidden.flatten(0, 1)).to(blocks[0].dtype)
    outputs = [
        _BlockLogits.apply(padded, block, index.contiguous(), dtype)
        for block, index in zip(blocks, indices, strict=True)
    ]
    totals, selected = zip(*outputs, strict=True)
    rest = torch.stack(totals).logsumexp(0)[: head_count * row_count].view(head_count, row_count)
    return rest, torch.cat(selected, 1)


class _BlockLogits(torch.autograd.Function):
    """`_split_logits` for one block of entities, with both passes in one buffer.

    With autograd's `logsumexp`, a CENET step takes 11% longer on `yago` and 13% on `icews18`.
    """

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, table: Tensor, index: Tensor, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        output_dtype, hidden, table = table.dtype, hidden.to(dtype), table.to(dtype)
        logits = hidden @ table.T
        selected = logits.take(index)
        logits.view(-1).index_fill_(0, index.view(-1), MASKED_LOGIT)
        maximum = logits.amax(1, keepdim=True)
        total = logits.sub_(maximum).exp_().sum(1).to(output_dtype)
        ctx.save_for_backward(hidden, table, index, logits, total)
        return total.log() + maximum.squeeze(1), selected.to(output_dtype)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        grad_total, grad_selected = gradients
        hidden, table, index, exponentials, total = ctx.saved_tensors
        grad_logits = exponentials.mul_((grad_total / total).to(table.dtype)[:, None])
        grad_logits.put_(index, grad_selected.to(table.dtype))
        return grad_logits @ table, grad_logits.T @ hidden, None, None
