"""The shipped weights in the usual pipeline: pydicom, SimpleITK, and MONAI's sliding window in float32 PyTorch.

It takes the card's patch, overlap along the body and mirrored pass, and makes no checks and no picture.
"""

import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from monai.inferers import sliding_window_inference

from benchmarks.speed.plain import read, write
from petac_imaging.physics.attenuation import WATER_MU_PER_CM, mu_to_hu
from petac_imaging.volume import Grid, Unit, Volume
from petac_models.bundles.registry import find_bundle
from petac_models.patching.normalisation import robust_level
from petac_training.export.graph import read_weights
from petac_training.networks.default import DefaultNetwork


def load_network() -> DefaultNetwork:
    weights = read_weights(find_bundle("default").weights())
    network = DefaultNetwork(len(weights["stem.bias"])).eval()
    network.load_state_dict({name: weights[name] for name in network.state_dict()})
    return network


@torch.inference_mode()
def run(network: DefaultNetwork, source: Path, target: Path) -> None:
    tiling = find_bundle("default").card.tiling
    slices, nac = read(source)
    image = sitk.GetImageFromArray(nac)
    step_mm = float(slices[1].ImagePositionPatient[2]) - float(slices[0].ImagePositionPatient[2])
    image.SetSpacing([*map(float, slices[0].PixelSpacing), step_mm])
    size = np.ceil(np.multiply(image.GetSize(), image.GetSpacing()) / tiling.spacing_mm).astype(int).tolist()
    coarse = sitk.Resample(image, size, outputSpacing=tiling.spacing_mm)
    array = sitk.GetArrayFromImage(coarse)
    level = robust_level(Volume(array, Grid(array.shape, tiling.spacing_mm), Unit.PROPORTIONAL))

    def predict(patch: torch.Tensor) -> torch.Tensor:
        return ((network(patch) + network(patch.flip(-1)).flip(-1)) / 2 if tiling.mirror else network(patch))[:, :3]

    overlap = (tiling.overlap[0] / tiling.patch[0], 0.25, 0.25)
    volume = torch.from_numpy(array / level)[None, None]
    mu, log_gain, offset = sliding_window_inference(volume, tiling.patch, 4, predict, overlap, "gaussian")[0].numpy()

    def back(values: np.ndarray) -> np.ndarray:
        result = sitk.GetImageFromArray(values)
        result.CopyInformation(coarse)
        return sitk.GetArrayFromImage(sitk.Resample(result, image))

    write(slices, mu_to_hu(back(mu) * WATER_MU_PER_CM), target / "sct")
    write(slices, np.maximum(nac * back(np.exp(log_gain)) + back(offset * level), 0), target / "ac")


if __name__ == "__main__":
    run(load_network(), *map(Path, sys.argv[1:]))
