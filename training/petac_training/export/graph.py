"""A network as an ONNX file that keeps its weights under their trained names, and the way back.

Transposed convolutions are written as plain ones followed by a shuffle, which the CPU runtimes compute faster.
"""

import copy
import io
import warnings
from itertools import product

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn
from torch.nn import functional

OPSET = 18
FULL_VECTOR = 16  # a convolution to fewer maps takes as long as one to this many

Transposed = nn.ConvTranspose2d | nn.ConvTranspose3d


def to_onnx(network: nn.Module, sample: Tensor) -> bytes:
    """Trace the network on the sample, and return the ONNX file. Constants are left for the runtimes to fold."""
    file = io.BytesIO()
    # A memory layout means nothing in ONNX, but the exporter refuses any other than the default.
    torch.onnx.register_custom_op_symbolic("aten::contiguous", lambda graph, tensor, layout: tensor, OPSET)
    # The TorchScript exporter, since the newer one either folds weights under new names or, told not to, gives a
    # Conv3d without bias a bias of the wrong shape (torch 2.13).
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("ignore", torch.jit.TracerWarning)  # sizes become constants, and a card fixes them
        warnings.filterwarnings("ignore", "Constant folding|.*'instance_norm' is set to train")  # both are intended
        torch.onnx.export(
            without_transposed_convolutions(network).eval(),
            (sample,),
            file,  # type: ignore[arg-type]
            input_names=["input"],
            output_names=["output"],
            dynamic_axes={"input": {0: "batch"}, "output": {0: "batch"}},
            opset_version=OPSET,
            do_constant_folding=False,
            dynamo=False,
        )
    return file.getvalue()


def read_weights(model: bytes) -> dict[str, Tensor]:
    """Return the weights of an ONNX file that `to_onnx` wrote, under their trained names."""
    graph = onnx.load_model_from_string(model).graph
    inside = [tensor for tensor in graph.initializer if tensor.data_location != onnx.TensorProto.EXTERNAL]
    weights = {tensor.name: torch.tensor(numpy_helper.to_array(tensor)) for tensor in inside}
    # The exporter stores equal weights once, and gives the others their names through Identity nodes.
    copies = [node for node in graph.node if node.op_type == "Identity" and node.input[0] in weights]
    return weights | {node.output[0]: weights[node.input[0]] for node in copies}


class SubpixelConvolution(nn.Module):
    """A transposed convolution that computes one map for each offset within the stride, and interleaves them.

    The weights are rearranged inside the graph, where a runtime folds them once. The file thus keeps them under their
    trained names and shapes, and training can start from it.
    """

    def __init__(self, source: Transposed) -> None:
        super().__init__()
        self.weight, self.bias = source.weight, source.bias
        self.maps_in, self.maps = source.in_channels, source.out_channels
        self.rank, self.stride, self.crop = len(source.stride), source.stride[0], int(source.padding[0])
        self.taps = source.kernel_size[0] // self.stride

    def forward(self, maps: Tensor) -> Tensor:
        rank, stride, taps = self.rank, self.stride, self.taps
        tap_axes, offset_axes = range(2, 2 + 2 * rank, 2), range(3, 2 + 2 * rank, 2)
        weight = self.weight.reshape(self.maps_in, self.maps, *(taps, stride) * rank).flip(*tap_axes)
        weight = weight.permute(*offset_axes, 1, 0, *tap_axes)
        convolve = functional.conv3d if rank == 3 else functional.conv2d
        # One convolution for all offsets computes a border that is cropped, which on small maps is much of the work.
        apart = 2 * self.crop == (taps - 1) * stride > 0 and self.maps >= FULL_VECTOR
        if apart:
            parts = []
            for offsets in product(range(stride), repeat=rank):
                shifts, phases = zip(*(divmod(offset + self.crop, stride) for offset in offsets), strict=True)
                margins = [margin for shift in reversed(shifts) for margin in (taps - 1 - shift, shift)]
                parts.append(convolve(functional.pad(maps, margins), weight[phases], self.bias))
            maps = torch.cat(parts, 1)
        else:
            bias = None if self.bias is None else self.bias.repeat(stride**rank)
            maps = convolve(maps, weight.reshape(-1, self.maps_in, *(taps,) * rank), bias, padding=taps - 1)
        sizes = [int(size) for size in maps.shape[2:]]
        maps = maps.reshape(-1, *(stride,) * rank, self.maps, *sizes)
        maps = maps.permute(0, 1 + rank, *(axis for index in range(rank) for axis in (2 + rank + index, 1 + index)))
        maps = maps.reshape(-1, self.maps, *(size * stride for size in sizes))
        return maps[:, :, *[slice(self.crop, -self.crop)] * rank] if self.crop and not apart else maps


def _rewritable(layer: Transposed) -> bool:
    same_on_all_axes = all(len(set(values)) == 1 for values in (layer.kernel_size, layer.stride, layer.padding))
    plain = layer.groups == 1 and set(layer.dilation) == {1} and not any(layer.output_padding)
    return same_on_all_axes and plain and layer.kernel_size[0] % layer.stride[0] == 0


def without_transposed_convolutions(network: nn.Module) -> nn.Module:
    """Return a copy with a `SubpixelConvolution` in place of each transposed convolution that allows it."""
    network = copy.deepcopy(network)
    for name, layer in list(network.named_modules()):
        if isinstance(layer, Transposed) and _rewritable(layer):
            network.set_submodule(name, SubpixelConvolution(layer))
    return network
