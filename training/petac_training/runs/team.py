"""The processes that train together: one, or several started by torchrun."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, distributed
from torch.nn.utils import parameters_to_vector

from petac_imaging.refusal import Refusal

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader writes to the run's folder."""
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every process's value, the leader's first."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def average(self, tensors: Iterable[Tensor]) -> None:
        """In place, in one message. DistributedDataParallel would not suit methods with several updates a step."""
        tensors = list(tensors)
        if self.size == 1 or not tensors:
            return
        flat = parameters_to_vector(tensor.contiguous() for tensor in tensors) / self.size
        distributed.all_reduce(flat)
        for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))

    def autocast(self, wanted: bool) -> torch.autocast:
        """bfloat16 where the hardware has it; elsewhere it would be emulated, and slower than float32."""
        if self.device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = torch.ops.mkldnn._is_mkldnn_bf16_supported()
        return torch.autocast(self.device.type, torch.bfloat16, enabled=wanted and native)

    def place(self, tensor: Tensor) -> Tensor:
        """On the device, with channels last, which is the layout of the fast convolutions."""
        layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.dim(), torch.preserve_format)
        return tensor.to(self.device, non_blocking=True, memory_format=layout)


@contextmanager
def join_team(device: str) -> Iterator[Team]:
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        if not torch.cuda.is_available():
            raise Refusal("no_gpu", "torch finds no CUDA device. Install a CUDA build of torch, or use --device cpu.")
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    if "WORLD_SIZE" not in os.environ:
        yield Team(torch.device(device))
        return
    distributed.init_process_group("nccl" if device == "cuda" else "gloo")
    try:
        yield Team(torch.device(device), distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
