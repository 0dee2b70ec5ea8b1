"""Momentum, orthogonalised (Muon). It takes a small transformer several times as far as Adam in as many steps."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.95
_QUINTIC = 3.4445, -4.7750, 2.0315  # pushes every singular value towards 1


class Muon(torch.optim.Optimizer):
    """For matrices. PyTorch's own computes in bfloat16, which most CPUs only emulate."""

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
                size = 0.2 * max(weight.shape) ** 0.5  # as large as a step of Adam's, so one rate serves both
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(orthogonalised(weight.grad.lerp(momentum, _MOMENTUM)), alpha=size * group["lr"])


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with singular values of about 1, by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = _QUINTIC
    x = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
