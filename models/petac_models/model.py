"""A bundle, loaded and tested on one device."""

import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

from petac_imaging.facts import ScanFacts
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import Unit, Volume
from petac_models.bundles.bundle import Bundle, Deviation, damaged, self_test
from petac_models.bundles.card import Card
from petac_models.bundles.objections import scale_objections, suv_per_unit, unconfirmed
from petac_models.bundles.registry import find_bundle
from petac_models.data_folder import default_data_dir
from petac_models.patching.channels import Suv
from petac_models.patching.hints import hint_values
from petac_models.patching.inference import Network, infer
from petac_models.patching.normalisation import robust_level
from petac_models.runtimes.cpu import Cpu
from petac_models.runtimes.cuda import Cuda, CudaFailure, gpu_count

MAX_VOXELS = 500_000_000  # on the model's grid: over twice a total-body scan of 440 x 440 x 1,000
REACHES_THE_CLIP = 0.99  # a bounded activation approaches its ceiling without ever touching it

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    """The network's outputs in physical units, on the model's grid. What the model does not give is None."""

    nac: Volume
    sct: Volume | None
    log_ratio: Volume | None
    offset: Volume | None  # in the NAC's unit
    pet: Volume | None
    extras: Mapping[str, Volume]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Model:
    """A bundle whose network is compiled for one device."""

    bundle: Bundle
    network: Network
    provider: str
    precision: str
    skip_air: bool = True

    @property
    def card(self) -> Card:
        return self.bundle.card

    @property
    def folder(self) -> Path:
        return self.bundle.folder

    def self_test(self) -> list[Deviation]:
        """Run the bundle's sample, and return how far each channel is from the stored answer."""
        return self_test(self.bundle, self.network)

    def predict(self, nac: Volume, facts: ScanFacts, progress: Progress = no_progress) -> Prediction:
        """Run the network, without asking whether the scan lies within the card or the result is plausible."""
        card = self.card
        factor = suv_per_unit(card, nac.unit, facts)
        nac = _on_model_grid(card, nac)
        scaled = nac if factor == 1 else nac.with_array(nac.array * factor)
        network = self.network.with_hints(hint_values(card.hints, facts))
        arrays = infer(network, scaled, card.tiling, card.normalisation, card.channels, progress, self.skip_air)
        volumes = {channel.name: nac.with_array(arrays[channel.name], channel.unit) for channel in card.channels}
        notes = (*unconfirmed(card, facts), *_clip_notes(card, volumes))
        sct, log_ratio, offset, pet = (volumes.pop(name, None) for name in ("sct", "log_ratio", "offset", "pet"))
        if offset is not None:
            offset = nac.with_array(offset.array * robust_level(nac))
        if pet is not None and any(scale_objections(card, nac.unit, facts)):
            pet = pet.with_array(pet.array, Unit.PROPORTIONAL)
        return Prediction(nac, sct, log_ratio, offset, pet, volumes, notes)


def load_model(
    name_or_folder: str | Path = "default", device: str = "auto", *, data_dir: Path | None = None, exact: bool = False
) -> Model:
    """Load a bundle at the fastest precision that passes its self-test.

    `device` is auto, cpu, cuda or cuda:N. `exact` computes every patch, in float32.
    """
    if not (named := re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", device)):
        raise Refusal("unknown_device", f'There is no device "{device}". Choose auto, cpu, cuda or cuda:N.')
    bundle = find_bundle(name_or_folder, data_dir)
    index, cache_dir = int(named[1] or 0), (data_dir or default_data_dir()) / "cache"
    if device != "cpu" and index < gpu_count():
        try:
            return _load(bundle, Cuda(index), exact, cache_dir)
        except CudaFailure as error:
            if device != "auto":
                raise
            log.warning("%s Using the CPU.", error)
    elif device.startswith("cuda"):
        raise OSError(f"The NVIDIA driver reports no device {device}. Check nvidia-smi, or choose the device cpu.")
    return _load(bundle, Cpu(cache_dir), exact, cache_dir)


def _load(bundle: Bundle, runtime: Cpu | Cuda, exact: bool, cache_dir: Path) -> Model:
    weights = bundle.weights()
    for precision in ["f32"] if exact else runtime.precisions():
        # Only a failure is remembered, to spare the next load a compilation: a stale note can cost nothing but speed.
        too_coarse = cache_dir / f"{bundle.card.sha256}.too-coarse-in-{precision}"
        if precision != "f32" and too_coarse.is_file():
            continue
        try:
            network = runtime.compile(weights, bundle.card.input_shape, precision)
        except RuntimeError as error:
            reason = " ".join(str(error).split())[-200:]
            raise damaged(bundle.folder, f"{runtime.provider} cannot load its network ({reason})") from error
        failed = [deviation for deviation in self_test(bundle, network) if not deviation.passed]
        if not failed:
            return Model(bundle, network, runtime.provider, precision, skip_air=not exact)
        with suppress(OSError):
            too_coarse.touch()
    raise Refusal(
        "self_test_failed",
        f"Model {bundle.card.name} fails its self-test on {runtime.provider}: {'; '.join(map(str, failed))}. "
        "Export the bundle again, or choose another device.",
    )


def _on_model_grid(card: Card, nac: Volume) -> Volume:
    grid = card.tiling.grid_for(nac.grid)
    if prod(grid.shape) > MAX_VOXELS:
        size = " x ".join(f"{extent_mm:.0f}" for extent_mm in grid.extent_mm)
        raise Refusal(
            "scan_too_large",
            f"A scan of {size} mm is more than {MAX_VOXELS:,} voxels for model {card.name}. Check its voxel size.",
        )
    if not np.isfinite([nac.array.min(), nac.array.max()]).all():
        raise Refusal("non_finite", "The image holds values that are not finite. Export it from the scanner again.")
    return resample(nac, grid)


def _clip_notes(card: Card, volumes: Mapping[str, Volume]) -> list[str]:
    return [
        f"The corrected PET reaches this model's ceiling of SUV {channel.clip_suv:g}; true uptake there may be higher."
        for channel in card.channels
        if isinstance(channel, Suv) and volumes[channel.name].array.max() >= REACHES_THE_CLIP * channel.clip_suv
    ]
