"""Bundles whose answers are known, built without torch."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from petac_models.bundles.bundle import write_bundle
from petac_models.bundles.card import Card
from petac_models.patching.channels import LogRatio, RelativeAttenuation, Suv
from petac_models.patching.normalisation import ClippedSuv, Relative
from petac_models.patching.tiling import Tiling


def onnx_network(nodes, patch, channels, **constants):
    """A network from "x" to "y", as the bytes of an ONNX file."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 1, *patch])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", channels, *patch])],
        [numpy_helper.from_array(np.asarray(value, np.float32), name) for name, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9).SerializeToString()


def tiny_card(name="tiny", correction="ratio", **fields):
    if correction == "direct":
        usual = {"input_scale": "suv", "normalisation": ClippedSuv(), "channels": (Suv(),)}
        usual["tiling"] = Tiling((None, None, None), (1, 64, 64), (0, 8, 8))
    else:
        usual = {"input_scale": "relative", "normalisation": Relative()}
        usual["channels"] = (RelativeAttenuation(), LogRatio())
        usual["tiling"] = Tiling((5, 5, 5), (16, 64, 64), (4, 8, 8))
    return Card(name=name, correction=correction, **{"description": "A model for tests."} | usual | fields)


def tiny_bundle(folder, name="tiny", correction="ratio", **fields):
    """Water where the NAC is above half its level, air below a quarter; the corrected PET is twice the NAC."""
    card = tiny_card(name, correction, **fields)
    if correction == "direct":
        return linear_bundle(folder, card, gains=[2], offsets=[0])
    return linear_bundle(folder, card, gains=[4, 0], offsets=[-1, np.log(2)], ceiling=1)


def linear_bundle(folder, card, gains, offsets, ceiling=1e30):
    """Each channel is min(gain * input + offset, ceiling)."""
    patch = card.tiling.network_patch
    gains, offsets = (np.reshape(values, (1, -1) + (1,) * len(patch)) for values in (gains, offsets))
    nodes = [
        helper.make_node("Mul", ["x", "gains"], ["scaled"]),
        helper.make_node("Add", ["scaled", "offsets"], ["shifted"]),
        helper.make_node("Min", ["shifted", "ceiling"], ["y"]),
    ]
    weights = onnx_network(nodes, patch, gains.size, gains=gains, offsets=offsets, ceiling=ceiling)
    sample = np.random.default_rng(0).random((1, 1, *patch), np.float32)
    write_bundle(folder, card, weights, sample, np.minimum(sample * gains + offsets, ceiling).astype(np.float32))
    return folder
