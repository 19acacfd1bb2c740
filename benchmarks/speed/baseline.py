"""A bundle's weights in the usual pipeline: pydicom, SimpleITK, and MONAI's sliding window in float32.

It takes the card's patch, overlap and mirrored pass, and petac's own code from the network's outputs to the corrected
PET. It makes no checks and no picture.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from monai.inferers import sliding_window_inference

from benchmarks.speed.plain import read, write
from petac_imaging.facts import ScanFacts
from petac_imaging.phantom.scan import DEMO_SUV_FACTOR
from petac_imaging.volume import Grid, Unit, Volume
from petac_models.bundles.bundle import Bundle
from petac_models.bundles.card import Card
from petac_models.model import Prediction
from petac_models.patching.hints import Hint, hint_values, with_hints
from petac_models.patching.normalisation import robust_level
from petac_models.runtimes.offline import import_onnxruntime
from petac_models.uptake import Uptake
from petac_training.method import build_method
from petac_training.recipe import load_recipe
from petac_training.runs.first_weights import start_from

Network = Callable[[torch.Tensor], torch.Tensor]
USUAL_OVERLAP = 0.25  # MONAI's default


def in_torch(bundle: Bundle) -> Network:
    """Load the weights of a bundle that is named after its recipe into the PyTorch network."""
    method = build_method(load_recipe(bundle.card.name))
    start_from(str(bundle.folder), method)
    return _with_hints(method.network.eval(), method.hints)


def in_onnxruntime(bundle: Bundle) -> Network:
    """Return the bundle's network as onnxruntime runs it by default."""
    session = import_onnxruntime().InferenceSession(bundle.weights(), providers=["CPUExecutionProvider"])

    def network(patches: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(session.run(None, {"input": patches.numpy()})[0])

    return _with_hints(network, bundle.card.hints)


def _with_hints(network: Network, hints: Sequence[Hint]) -> Network:
    values = hint_values(hints, ScanFacts(scatter_corrected=False))  # what the timed scans' headers say
    return lambda patches: network(torch.from_numpy(with_hints(patches.numpy(), values)))


def run(network: Network, card: Card, source: Path, target: Path) -> None:
    """Correct the series in `source`, and write the outputs into `target`."""
    slices, nac = read(source)
    step_mm = float(slices[1].ImagePositionPatient[2]) - float(slices[0].ImagePositionPatient[2])
    own_mm = (step_mm, *map(float, slices[0].PixelSpacing))
    image = sitk.GetImageFromArray(nac)
    image.SetSpacing(own_mm[::-1])
    spacing_mm = tuple(wanted or own for wanted, own in zip(card.tiling.spacing_mm, own_mm, strict=True))
    shape = np.rint(np.multiply(nac.shape, own_mm) / spacing_mm).astype(int).tolist()
    working = image if spacing_mm == own_mm else sitk.Resample(image, shape[::-1], outputSpacing=spacing_mm[::-1])
    volume = Volume(sitk.GetArrayFromImage(working) * DEMO_SUV_FACTOR, Grid(tuple(shape), spacing_mm), Unit.SUV_BW)
    raw = _sliding_window(network, card, card.normalisation.for_scan(volume)(volume.array))
    found = {channel.name: channel.decode(values) for channel, values in zip(card.channels, raw, strict=False)}

    def back(values: np.ndarray) -> np.ndarray:
        if working is image:
            return values
        result = sitk.GetImageFromArray(values)
        result.CopyInformation(working)
        return sitk.GetArrayFromImage(sitk.Resample(result, image))

    if "sct" in found:
        write(slices, back(found["sct"]), target / "sct")
    if card.correction == "direct":
        corrected = back(found["pet"])
    else:
        coarse = volume.with_array(volume.array / DEMO_SUV_FACTOR, Unit.BQ_PER_ML)
        sct = volume.with_array(found["sct"], Unit.HU)
        log_ratio = volume.with_array(found["log_ratio"]) if "log_ratio" in found else None
        offset = coarse.with_array(found["offset"] * robust_level(coarse)) if "offset" in found else None
        uptake = Uptake(card.correction, Prediction(coarse, sct, log_ratio, offset, None, {}, ()), prone=False)
        corrected = uptake.corrected(Volume(nac, Grid(nac.shape, own_mm), Unit.BQ_PER_ML)).array
    write(slices, corrected, target / "ac")


@torch.inference_mode()
def _sliding_window(network: Network, card: Card, array: np.ndarray) -> np.ndarray:
    tiling = card.tiling

    def predict(patches: torch.Tensor) -> torch.Tensor:
        if tiling.patch[0] == 1:
            return network(patches[:, :, 0])[:, :, None]
        found = (network(patches) + network(patches.flip(-1)).flip(-1)) / 2 if tiling.mirror else network(patches)
        return found[:, :3]  # the others are for the checks

    # A card that crops to the body may ask for a wide overlap in the plane, which it then hardly ever needs.
    along, *across = np.divide(tiling.overlap, tiling.patch).tolist()
    overlap = (along, *(min(share, USUAL_OVERLAP) for share in across))
    batch = 8 if tiling.patch[0] == 1 else 4
    volume = torch.from_numpy(array)[None, None]
    return sliding_window_inference(volume, tiling.patch, batch, predict, overlap, "gaussian")[0].numpy()
