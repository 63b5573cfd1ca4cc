"""Keeping the ranks' copies of a task equal."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parameter import is_lazy

from colonnade.engine.runtime import Runtime
from colonnade.errors import TrainingError
from colonnade.system.group import Group


def follow_first(task: torch.nn.Module, group: Group) -> None:
    """Take rank 0's weights and buffers. Batch norm differs by rank, and hosts may round apart."""
    for value in task.state_dict().values() if group.size > 1 else ():
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            value.copy_(group.copy(value.contiguous()))


def start_equal(task: torch.nn.Module, runtime: Runtime) -> None:
    """Give every rank the weights of rank 0, and a random stream of its own so that dropout differs."""
    if (group := runtime.group).size == 1:
        return
    if any(map(is_lazy, task.state_dict().values())):
        raise TrainingError(
            f"{type(task).__name__} has lazy modules, which each worker would fill in differently. Run one "
            "batch through it before fit."
        )
    shapes = [(name, tuple(weight.shape)) for name, weight in task.named_parameters()]
    if any(each != shapes for each in group.gather(shapes)):
        raise TrainingError(
            "The workers' networks differ in their weights' names or shapes. Build one alike on all."
        )
    follow_first(task, group)
    state = group.broadcast(torch.get_rng_state().numpy().tobytes())
    if group.rank:
        runtime.seed(int.from_bytes(hashlib.sha256(state + bytes(group.rank)).digest()[:7]))


@contextmanager
def lone_row(task: torch.nn.Module) -> Iterator[None]:
    """Within the block, have batch norm use its running statistics on a batch of one row.

    Cutting a batch among the ranks can leave one of them a single row, which has no variance.
    """
    with ExitStack() as undo:

        def switch(norm: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
            if norm.training and inputs and inputs[0].shape[1:2].numel() == inputs[0].numel():
                undo.callback(norm.train)
                norm.eval()

        for module in task.modules():
            if isinstance(module, _BatchNorm):
                undo.enter_context(module.register_forward_pre_hook(switch))
        yield


def add_gradients(weights: Sequence[torch.Tensor], sums: list[float], group: Group) -> list[float]:
    """Sum the gradients, and the `sums`, over the ranks. A weight that no rank used keeps no gradient."""
    dense = [each.grad is not None and not each.grad.is_sparse for each in weights]
    used = [each.grad is not None for each in weights]
    totals = group.add(torch.tensor([*sums, *dense, *used], dtype=torch.float64)).tolist()
    counts = zip(weights, totals[len(sums) :], totals[len(sums) + len(weights) :], strict=False)
    buckets: dict[torch.dtype | None, list[torch.Tensor]] = {}
    for weight, any_dense, any_used in counts:
        if any_used:
            buckets.setdefault(weight.dtype if any_dense else None, []).append(weight)
    for dtype, bucket in buckets.items():
        (_add_dense if dtype else _add_sparse)(bucket, group)
    return totals[: len(sums)]


def _add_dense(weights: list[torch.Tensor], group: Group) -> None:
    """Sum dense gradients over the ranks in one message, since each message costs a round trip."""
    own = [torch.zeros_like(each) if each.grad is None else each.grad.to_dense() for each in weights]
    flat = group.add(torch.cat([each.reshape(-1) for each in own]))
    for weight, gradient, total in zip(weights, own, flat.split([each.numel() for each in own]), strict=True):
        weight.grad = gradient.copy_(total.view(weight.shape))


def _add_sparse(weights: list[torch.Tensor], group: Group) -> None:
    """Sum sparse gradients over the ranks, sending only the rows of a table that a batch used."""
    gradients = [None if each.grad is None else each.grad.coalesce().cpu() for each in weights]
    own = [
        each if each is None else (each.indices().numpy(), each.values().float().numpy())
        for each in gradients
    ]
    for weight, parts in zip(weights, zip(*group.gather(own), strict=True), strict=True):
        indices, values = zip(
            *(map(torch.from_numpy, each) for each in parts if each is not None), strict=True
        )
        total = torch.sparse_coo_tensor(
            torch.cat(indices, 1), torch.cat(values), weight.shape, check_invariants=False
        )
        weight.grad = total.coalesce().to(weight.device, weight.dtype)
