"""The processes that train together, one or several started by torchrun, and this process's device."""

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
class ProcessGroup:
    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is the process that writes the run's record, checkpoints and curves."""
        return self.rank == 0

    def all_gather(self, value: T) -> list[T]:
        """Return every process's value, in the order of their ranks."""
        values = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value)
        return values

    def average(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor by its mean over the processes, in one message.

        DistributedDataParallel would not suit methods with several updates a step.
        """
        tensors = list(tensors)
        if self.world_size == 1 or not tensors:
            return
        flat = parameters_to_vector(tensor.contiguous() for tensor in tensors) / self.world_size
        distributed.all_reduce(flat)
        for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))

    def autocast(self, wanted: bool) -> torch.autocast:
        """Return a context that computes in bfloat16, if that is wanted and the hardware has it.

        Elsewhere bfloat16 would be emulated, and slower than float32.
        """
        if self.device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = torch.cpu.get_capabilities().get("avx512_bf16", False)
        return torch.autocast(self.device.type, torch.bfloat16, enabled=wanted and native)

    def to_device(self, tensor: Tensor) -> Tensor:
        """Move a tensor to the device, with channels last, which is the layout of the fast convolutions."""
        layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.dim(), torch.preserve_format)
        return tensor.to(self.device, non_blocking=True, memory_format=layout)


@contextmanager
def process_group(device: str) -> Iterator[ProcessGroup]:
    """Choose the device, and join the other processes if torchrun started this one."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        if not torch.cuda.is_available():
            raise Refusal("no_gpu", "torch finds no CUDA device. Install a CUDA build of torch, or use --device cpu.")
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    if "WORLD_SIZE" not in os.environ:
        yield ProcessGroup(torch.device(device))
        return
    distributed.init_process_group("nccl" if device == "cuda" else "gloo")
    try:
        yield ProcessGroup(torch.device(device), distributed.get_rank(), distributed.get_world_size())
        # gloo's threads must let go of the last message before Python exits, or they abort the process.
        distributed.barrier()
    finally:
        distributed.destroy_process_group()
