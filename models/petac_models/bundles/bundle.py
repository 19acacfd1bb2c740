"""A model on disk: a folder with the network, its card, and a self-test.

The self-test is one patch with the output that training gave for it, which a runtime must reproduce.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from pydantic import ValidationError

from petac_imaging.drafts import draft_of
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Array, triple
from petac_models import detail
from petac_models.bundles.card import FORMAT_VERSION, Card
from petac_models.patching.inference import Network
from petac_models.patching.normalisation import Relative

CARD_FILE, WEIGHTS_FILE, SAMPLE_FILE = "card.json", "model.onnx", "sample.npz"
FILES = (WEIGHTS_FILE, SAMPLE_FILE, CARD_FILE)
SAMPLE_STEP = 3
ESTIMATE_TOLERANCE = 0.25  # in %; a single peak can move by several times as much


@dataclass(frozen=True)
class Bundle:
    folder: Path
    card: Card

    def weights(self) -> bytes:
        """Read the ONNX file, and check it against the card's hash."""
        weights = (self.folder / WEIGHTS_FILE).read_bytes()
        if hashlib.sha256(weights).hexdigest() != self.card.weights_sha256:
            raise damaged(self.folder, f"{WEIGHTS_FILE} does not have the hash that its card gives")
        return weights

    def sample(self) -> tuple[Array, Array]:
        """Read the self-test's input, and its expected output at the `sampled` voxels."""
        try:
            with np.load(self.folder / SAMPLE_FILE, allow_pickle=False) as stored:
                patch, expected = stored["input"].astype(np.float32), stored["output"].astype(np.float32)
        except (ValueError, KeyError, EOFError, BadZipFile) as error:
            raise damaged(self.folder, f"{SAMPLE_FILE} does not hold two plain arrays, input and output") from error
        shape = (1, *self.card.input_shape)
        if patch.shape != shape or expected.shape != (1, len(self.card.channels), *sampled(patch).shape[2:]):
            raise damaged(self.folder, f"{SAMPLE_FILE} does not fit the card's patch size and channels")
        return patch, expected


def sampled(batch: Array) -> Array:
    """Take every third voxel along each axis. That is small to store, and out of step with strides of two."""
    return batch[:, :, *[slice(None, None, SAMPLE_STEP)] * (batch.ndim - 2)]


def read_bundle(folder: Path) -> Bundle:
    """Read and validate the card. The weights are left on disk."""
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise damaged(folder, f"it lacks {' and '.join(missing)}")
    try:
        record = json.loads((folder / CARD_FILE).read_bytes())
    except ValueError as error:
        raise damaged(folder, f"{CARD_FILE} is not JSON ({error})") from error
    version = record.get("format_version") if isinstance(record, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise Refusal("bundle_too_new", f"The model in {folder} has card format {version}. Upgrade petac to use it.")
    try:
        return Bundle(folder, Card.model_validate(record))
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, fault['loc'])) or 'card'}: {fault['msg']}" for fault in error.errors())
        raise damaged(folder, f"{CARD_FILE} is not valid ({faults})") from error


def write_bundle(folder: Path, card: Card, weights: bytes, sample_input: Array, sample_output: Array) -> Bundle:
    """Write a bundle, with the weights' hash in its card. The card comes last, so an unfinished bundle has none.

    The samples are one patch with batch and channel axes, as the trained network took and gave it.
    """
    with draft_of(folder / WEIGHTS_FILE) as draft:
        draft.write_bytes(weights)
    with draft_of(folder / SAMPLE_FILE) as draft, draft.open("wb") as file:
        np.savez_compressed(file, input=sample_input, output=sampled(sample_output))
    write_card(folder, card.model_copy(update={"weights_sha256": hashlib.sha256(weights).hexdigest()}))
    return read_bundle(folder)


def write_card(folder: Path, card: Card) -> None:
    """Write or replace a bundle's card."""
    with draft_of(folder / CARD_FILE) as draft:
        draft.write_text(card.model_dump_json(indent=2) + "\n", encoding="utf-8")


def damaged(folder: Path, fault: str) -> Refusal:
    """Return the refusal for a bundle that cannot be used."""
    return Refusal("bad_bundle", f"{folder} is not a usable model: {fault}. Copy or export the bundle again.")


@dataclass(frozen=True)
class Deviation:
    """One channel's error in the self-test, and its limit."""

    channel: str
    measure: str
    error: float
    limit: float

    @property
    def passed(self) -> bool:
        return self.error <= self.limit

    def __str__(self) -> str:
        return f"{self.channel}: {self.measure} {self.error:.2g} (limit {self.limit:g})"


def self_test(bundle: Bundle, network: Network) -> list[Deviation]:
    """Run the bundle's sample, and return each channel's error. Only the body counts, or air would dilute it."""
    patch, expected = bundle.sample()
    output = sampled(network.run(patch))
    if output.shape != expected.shape:
        raise damaged(bundle.folder, "the network's output does not fit the card's patch size and channels")
    activity = sampled(patch)[0, 0]
    body = activity - activity.min() >= (activity.mean() - activity.min()) / 4
    channels = bundle.card.channels
    found, wanted = (
        {channel.name: channel.decode(raw) for channel, raw in zip(channels, one[0], strict=True)}
        for one in (output, expected)
    )
    deviations = [
        Deviation(one.name, one.measure, one.error(found[one.name][body], wanted[one.name][body]), one.tolerance)
        for one in channels
    ]
    if not np.isfinite(output).all():  # decoding clips, which would hide an infinite value
        return [replace(one, error=np.inf) for one in deviations]
    if {"log_ratio", "offset"} <= found.keys() and bundle.card.normalisation == Relative() and activity.ndim == 3:
        error = _estimate_error(activity, found, wanted, bundle.card)
        deviations = [one for one in deviations if one.channel not in ("log_ratio", "offset")]
        deviations.append(Deviation("estimate", "mean error in uptake, %", error, ESTIMATE_TOLERANCE))
    return deviations


def _estimate_error(nac: Array, found: Mapping[str, Array], wanted: Mapping[str, Array], card: Card) -> float:
    """Return the mean error in % of the blurred estimate, which is all that the result takes of a ratio and an offset.

    Rounding moves each of the two by some per cent in single voxels, and their blurred sum by a tenth of that.
    """
    spacing_mm = triple([SAMPLE_STEP * (mm or detail.VOXEL_MM / 2) for mm in card.tiling.spacing_mm])
    ours, theirs = (
        detail.blurred(nac * np.exp(one["log_ratio"].clip(max=20)) + one["offset"], spacing_mm)
        for one in (found, wanted)
    )
    return 100 * float(np.abs(ours - theirs).sum() / max(np.abs(theirs).sum(), 1e-6))
