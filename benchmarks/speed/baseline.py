"""A bundle's weights in the usual pipeline: pydicom, SimpleITK, and MONAI's sliding window in float32.

It takes the card's patch, overlap, mirrored pass and physics, and makes no checks and no picture.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from monai.inferers import sliding_window_inference

from benchmarks.speed.plain import read, write
from petac_imaging.phantom.scan import DEMO_SUV_FACTOR
from petac_imaging.physics.reprojection import correct_by_physics
from petac_imaging.volume import Grid, Unit, Volume
from petac_models.bundles.bundle import Bundle
from petac_models.bundles.card import Card
from petac_models.patching.normalisation import robust_level
from petac_models.runtimes.offline import import_onnxruntime
from petac_training.method import build_method
from petac_training.recipe import load_recipe
from petac_training.runs.first_weights import start_from

Network = Callable[[torch.Tensor], torch.Tensor]
USUAL_OVERLAP = 0.25  # MONAI's default


def in_torch(bundle: Bundle) -> Network:
    """Load the weights of a bundle that is named after its recipe into the PyTorch network."""
    method = build_method(load_recipe(bundle.card.name))
    start_from(str(bundle.folder), method)
    return method.network.eval()


def in_onnxruntime(bundle: Bundle) -> Network:
    """Return the bundle's network as onnxruntime runs it by default."""
    session = import_onnxruntime().InferenceSession(bundle.weights(), providers=["CPUExecutionProvider"])
    return lambda patches: torch.from_numpy(session.run(None, {"input": patches.numpy()})[0])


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
    if card.correction == "ratio":
        offset = found["offset"] * (robust_level(volume) / DEMO_SUV_FACTOR)
        corrected = np.maximum(nac * back(np.exp(found["log_ratio"])) + back(offset), 0)
    elif card.correction == "physics":
        measured = Volume(nac, volume.grid.centred(nac.shape, own_mm), Unit.BQ_PER_ML)
        corrected = correct_by_physics(measured, volume.with_array(found["sct"], Unit.HU)).array
    else:
        corrected = back(found["pet"])
    write(slices, corrected, target / "ac")


@torch.inference_mode()
def _sliding_window(network: Network, card: Card, array: np.ndarray) -> np.ndarray:
    tiling = card.tiling

    def predict(patches: torch.Tensor) -> torch.Tensor:
        patches = torch.cat([patches, *[torch.zeros_like(patches)] * len(card.hints)], dim=1)  # the scans have no septa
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
