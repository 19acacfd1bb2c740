"""Small pictures of the coronal plane in which a result is furthest from its reference."""

import base64
import io

import numpy as np
from PIL import Image

from petac_imaging.volume import Array, Mask, Volume

PIXEL_MM = 2.5
CT_WINDOW_HU = (-1000.0, 600.0)


def pictures(pet: tuple[Volume, Volume] | None, ct: tuple[Volume, Volume] | None, body: Mask) -> dict[str, str]:
    """Return JPEG data URLs by their captions. Each pair holds our volume, and then the reference's."""
    if (first := pet or ct) is None:
        return {}
    row = int(np.where(body, np.abs(first[0].array - first[1].array), 0).sum(axis=(0, 2)).argmax())
    columns = np.flatnonzero(body.any(axis=(0, 1)))
    plane = (slice(None, None, -1), row, slice(max(columns[0] - 6, 0), columns[-1] + 7))
    planes = {}
    if pet:
        ours, truth = pet[0].array[plane], pet[1].array[plane]
        top = 4 * pet[1].array[body].mean()
        difference = (2 * (ours - truth) / top).clip(-1, 1)
        planes["CT-corrected PET"], planes["petac, scaled to the same mean"] = 1 - truth / top, 1 - ours / top
        red, blue = 1 + difference.clip(max=0), 1 - difference.clip(min=0)
        planes["Difference"] = np.stack([red, 1 - np.abs(difference), blue], axis=-1)
    if ct:
        low, high = CT_WINDOW_HU
        planes["CT"], planes["Synthetic CT"] = ((volume.array[plane] - low) / (high - low) for volume in ct[::-1])
    height_mm, _, width_mm = first[0].grid.spacing_mm
    return {caption: _data_url(values, height_mm, width_mm) for caption, values in planes.items()}


def _data_url(values: Array, row_mm: float, column_mm: float) -> str:
    image = Image.fromarray(np.rint(255 * values.clip(0, 1)).astype(np.uint8))
    size = (max(round(image.width * column_mm / PIXEL_MM), 1), max(round(image.height * row_mm / PIXEL_MM), 1))
    encoded = io.BytesIO()
    image.resize(size, Image.Resampling.BILINEAR).save(encoded, "JPEG", quality=88)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()
