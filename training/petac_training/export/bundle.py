"""Writing a run's bundle: the network, its card, and a self-test that it has passed."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError

from petac_imaging.refusal import Refusal
from petac_imaging.volume import Array
from petac_models.bundles.bundle import FILES, Bundle, read_bundle, write_bundle
from petac_models.bundles.card import Card
from petac_models.patching.hints import with_hints
from petac_models.runtimes.offline import import_onnxruntime
from petac_training.export.graph import to_onnx
from petac_training.export.sample import sample_patch
from petac_training.method import Method, build_method
from petac_training.patches.preparation import read_normalisation, takes_suv
from petac_training.recipe import merge, override, read_toml, recipe_error, with_nulls
from petac_training.runs import folder, provenance

TOLERANCE = 1e-4  # in the network's own output units, which span about 1
FROM_TRAINING = ("input_scale", "normalisation", "hints", "channels", "tiling", "weights_sha256")


def export(
    run: Path, target: Path, card_file: Path | None = None, overrides: Sequence[str] = ()
) -> tuple[Bundle, float]:
    """The bundle, and the largest difference between its network in onnxruntime and torch."""
    if target.exists() and (not target.is_dir() or {path.name for path in target.iterdir()} & set(FILES)):
        raise Refusal("output_exists", f"{target} holds a model or is a file. Delete it, or export to a new folder.")
    record, kept = folder.read_record(run), folder.kept_weights(run)
    method = build_method(record.recipe)
    method.load_state_dict(kept["method"])
    network = method.network.eval()

    given = merge({"card": record.recipe.card}, read_toml(card_file) if card_file else {})
    card = _card(record, method, kept["position"]["step"], target.resolve().name, override(given, overrides))
    sample = with_hints(sample_patch(record.tiling, read_normalisation(record.normalisation)), [1] * len(card.hints))
    with torch.no_grad():
        expected = network(torch.from_numpy(sample)).numpy()
    weights = to_onnx(network, torch.from_numpy(sample))
    difference = _difference(weights, sample, expected)
    if not difference <= TOLERANCE:
        raise FloatingPointError(
            f"The exported network differs from torch by {difference:.2g}, so nothing was written."
        )

    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target) as draft:
        write_bundle(Path(draft), card, weights, sample, expected)
        for name in FILES:
            shutil.move(Path(draft) / name, target / name)
    return read_bundle(target), difference


def _difference(weights: bytes, sample: Array, expected: Array) -> float:
    """On a batch of two, which also shows that tracing has not fixed the batch size."""
    session = import_onnxruntime().InferenceSession(weights, providers=["CPUExecutionProvider"])
    return float(np.abs(session.run(None, {"input": np.concatenate([sample, sample])})[0] - expected).max())


def _card(record: folder.RunRecord, method: Method, steps: int, name: str, tables: dict[str, Any]) -> Card:
    for key in sorted(tables.keys() - {"card"}):
        raise recipe_error(key, "cannot be set at export; only `card` can")
    if not isinstance(given := tables["card"], dict):
        raise recipe_error("card", "must be a table")
    for key in sorted(given.keys() & FROM_TRAINING):
        raise recipe_error(f"card.{key}", "follows from the training and cannot be set")
    given = provenance.over_inherited(record.inherited, with_nulls(given))
    in_suv = takes_suv(record.normalisation, method)
    known = {
        "name": name,
        "input_scale": provenance.input_scale(record, in_suv),
        "normalisation": record.normalisation,
        "hints": method.hints,
        "channels": [asdict(channel) for channel in method.channels],
        "correction": method.correction,
        "tiling": asdict(record.tiling),
        "scope": provenance.scope(record, in_suv),
    }
    try:
        card = Card.model_validate(merge(known, given))
    except ValidationError as error:
        fault = error.errors()[0]
        raise recipe_error(".".join(map(str, ("card", *fault["loc"]))), f"is not valid: {fault['msg']}") from error
    # The recipe may add to these, but cannot hide what the cohort was.
    history = f"{provenance.trained_on(record, steps)} {card.trained_on}".strip()
    credits = tuple(dict.fromkeys([*card.credits, *record.credits]))
    return card.model_copy(update={"trained_on": history, "credits": credits})
