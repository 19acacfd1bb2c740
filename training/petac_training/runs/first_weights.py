"""Starting from another run's or a bundle's weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from petac_imaging.refusal import Refusal
from petac_models.bundles.registry import find_bundle
from petac_training.method import Method
from petac_training.runs import folder
from petac_training.runs.provenance import over_inherited, trained_on

INHERITED = "Inherited from"
GEOMETRY_LIMITS = ("max_voxel_mm", "min_length_mm")


def start_from(origin: str, method: Method) -> dict[str, Any]:
    """Load a run's or a bundle's weights, and return the fields of the `RunRecord` that describe them."""
    if (Path(origin) / folder.RECORD).is_file():
        record, kept = folder.read_record(Path(origin)), folder.kept_weights(Path(origin))
        _load(method, kept["method"], origin)
        history, credits = trained_on(record, kept["position"]["step"]), record.credits
        card = over_inherited(record.inherited, record.recipe.card)
    else:
        # It is imported only here, so that a machine that trains from nothing needs no onnx.
        from petac_training.export.graph import read_weights

        bundle = find_bundle(origin)
        _load(method.network, read_weights(bundle.weights()), origin)
        history, credits = bundle.card.trained_on or f"Model {bundle.card.name}.", bundle.card.credits
        # A limit may quote a figure of that model, which must not pass for one of the new model.
        label = f"{INHERITED} {bundle.card.name} {bundle.card.version}: "
        limits = [limit if limit.startswith(INHERITED) else label + limit for limit in bundle.card.limits]
        card = bundle.card.model_dump(mode="json") | {"limits": limits}
    # The tracers, ages and scanners are not inherited: they come from the new cohort.
    geometry = {name: value for name, value in card.get("scope", {}).items() if name in GEOMETRY_LIMITS}
    inherited = {"limits": card.get("limits", []), "checks": card.get("checks", {}), "scope": geometry}
    return {"started_from": (history,), "credits": credits, "inherited": inherited}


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
