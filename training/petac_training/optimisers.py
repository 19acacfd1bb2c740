"""The optimisers of the papers' networks, and how their learning rate falls."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.optim import Adam, Muon, Optimizer

GAN_BETAS = (0.5, 0.999)  # Adam's, as in Pix2Pix and CycleGAN


def falling_in_second_half(fraction: float) -> float:
    """Return the factor on the learning rate once this fraction of the training is done."""
    return min(1.0, 2 * (1 - fraction))


class KernelMuon(Muon):
    """Muon on the kernels of convolutions. torch's takes matrices only, so it is shown each kernel as one."""

    def __init__(self, kernels: Sequence[Tensor], learning_rate: float) -> None:
        with _as_matrices(kernels):
            super().__init__(kernels, learning_rate, weight_decay=0.05, ns_steps=4, adjust_lr_fn="match_rms_adamw")

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None  # it needs the kernels in their own shape
        with _as_matrices(self.param_groups[0]["params"]):
            super().step()
        return loss


def muon_and_adam(parameters: Sequence[nn.Parameter], learning_rate: float) -> list[Optimizer]:
    """Return Muon for the kernels with several maps on both sides, and Adam for all other parameters."""
    kernels = [one for one in parameters if one.ndim > 2 and min(one.shape[:2]) > 1]
    others = [one for one in parameters if not any(one is kernel for kernel in kernels)]
    return [KernelMuon(kernels, learning_rate), Adam(others, learning_rate, fused=True)]


@contextmanager
def _as_matrices(kernels: Sequence[Tensor]) -> Iterator[None]:
    """Flatten each kernel and its gradient to one row for each map, and put the changed values back afterwards."""
    originals = [(kernel.data, kernel.grad) for kernel in kernels]
    for kernel, (weight, gradient) in zip(kernels, originals, strict=True):
        kernel.data = weight.flatten(1).clone()
        kernel.grad = None if gradient is None else gradient.flatten(1)
    yield
    for kernel, (weight, gradient) in zip(kernels, originals, strict=True):
        kernel.data = weight.copy_(kernel.data.view(weight.shape))
        kernel.grad = gradient
