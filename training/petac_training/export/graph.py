"""A network as an ONNX file that keeps its weights under their trained names, and the way back."""

import io
import warnings

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from petac_training.export.transposed import without_transposed_convolutions

OPSET = 18


def to_onnx(network: nn.Module, sample: Tensor) -> bytes:
    """Nothing is folded here; the runtimes do that when they load the file."""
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
    graph = onnx.load_model_from_string(model).graph
    inside = [tensor for tensor in graph.initializer if tensor.data_location != onnx.TensorProto.EXTERNAL]
    weights = {tensor.name: torch.tensor(numpy_helper.to_array(tensor)) for tensor in inside}
    # The exporter stores equal weights once, and gives the others their names through Identity nodes.
    copies = [node for node in graph.node if node.op_type == "Identity" and node.input[0] in weights]
    return weights | {node.output[0]: weights[node.input[0]] for node in copies}
