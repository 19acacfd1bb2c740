"""Starting from another run's or a bundle's weights."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from petac_imaging.refusal import Refusal
from petac_training.method import Method
from petac_training.runs import folder
from petac_training.runs.provenance import trained_on


def start_from(origin: str, method: Method) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Load the weights, and return what they were trained on and whom they credit."""
    if (Path(origin) / folder.RECORD).is_file():
        record, kept = folder.read_record(Path(origin)), folder.kept_weights(Path(origin))
        _load(method, kept["method"], origin)
        return (trained_on(record, kept["position"]["step"]),), record.credits

    # Imported only here: a machine that trains from nothing needs neither onnx nor pydantic.
    from petac_models.bundles.registry import find_bundle
    from petac_training.export.graph import read_weights

    bundle = find_bundle(origin)
    weights = read_weights(bundle.weights())
    _load(method.network, weights, origin)
    return (bundle.card.trained_on or f"Model {bundle.card.name}.",), bundle.card.credits


def _load(module: nn.Module, weights: Mapping[str, Tensor], origin: str) -> None:
    # Batch normalisation's step counter takes no part in inference, so a bundle does not hold it.
    wanted = {name: own for name, own in module.state_dict().items() if not name.endswith("num_batches_tracked")}
    # A layer that starts at zero changes nothing, so a network may have gained one since the weights were made.
    wanted = {name: own for name, own in wanted.items() if name in weights or own.any()}
    for name, own in wanted.items():
        if name not in weights or weights[name].shape != own.shape:
            raise _misfit(origin, f"it has no `{name}` of shape {list(own.shape)}")
    if spare := [name for name in weights if name.endswith(".weight") and name not in wanted]:
        raise _misfit(origin, f"the recipe's network has no `{spare[0]}`")
    with torch.no_grad():
        for name, own in wanted.items():
            own.copy_(weights[name])


def _misfit(origin: str, fault: str) -> Refusal:
    return Refusal(
        "other_network", f"{origin} holds another network: {fault}. Use the recipe and settings that made it."
    )
