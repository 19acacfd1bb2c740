"""The picture of a result: NAC, synthetic CT and corrected PET side by side, above the scores of the checks.

The picture of a stopped scan has a red banner with the reason, and a stamp on each image that petac made.
"""

import itertools
import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from petac_imaging.dicom.kind import WARNING
from petac_imaging.resample import resample
from petac_imaging.volume import Grid, Unit, Volume, triple
from petac_models.checks.check import Check
from petac_models.correction import Correction

_PANEL = 380
_TALLEST = 760
_MARGIN = 14
_LINE = 20
_CT_WINDOW_HU = (-1000.0, 700.0)
_BACKGROUND, _TEXT, _PASSED, _ALERT = "#14171c", "#e6e8eb", "#7fd49a", "#ffb454"
_STOP, _ON_STOP = "#b3141f", "#ffffff"


def write_preview(
    nac: Volume, correction: Correction, model_name: str, path: Path, stopped_because: str | None = None
) -> None:
    """Write the picture as a PNG file. It shows nothing that identifies the patient."""
    named = {"Uncorrected PET": nac, "Synthetic CT": correction.sct, "Corrected PET": correction.ac}
    volumes = {title: volume for title, volume in named.items() if volume is not None}
    planes = _planes(nac)
    width = _MARGIN + max(len(volumes), 2) * (_PANEL + _MARGIN)
    lines = _lines(correction, characters=width // 8)
    text_top = 3 * _LINE + _MARGIN + sum(plane.shape[0] * plane.shape[1] + _MARGIN for plane in planes)
    picture = Image.new("RGB", (width, text_top + len(lines) * _LINE + _MARGIN), _BACKGROUND)
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(14)
    draw.text((_MARGIN, _MARGIN), f"{WARNING}. petac model {model_name}", _ALERT, font)
    for column, (title, volume) in enumerate(volumes.items()):
        left, top = _MARGIN + column * (_PANEL + _MARGIN), 3 * _LINE + _MARGIN
        images, scale = _images(volume, planes)
        rejected = stopped_because is not None and volume is not nac
        draw.text((left, top - _LINE - 4), f"{title}, {'rejected' if rejected else scale}", _TEXT, font)
        for image in images:
            picture.paste(_stamped(image) if rejected else image, (left, top))
            draw.text((left + 5, top + 3), "R", "#8a8f98", font)
            top += image.height + _MARGIN
    for row, (text, colour) in enumerate(lines):
        draw.text((_MARGIN, text_top + row * _LINE), text, colour, font)
    if stopped_because is not None:
        picture = _under_banner(picture, correction.checks, stopped_because)
    picture.save(path, compress_level=1)


def _stamped(image: Image.Image) -> Image.Image:
    """Return the image with a red frame and a stamp, which it keeps when it is cut out of the picture."""
    image = image.convert("RGB")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, image.width - 1, image.height - 1), outline=_STOP, width=3)
    draw.rectangle((0, image.height - _LINE - 2, image.width, image.height), _STOP)
    draw.text((image.width // 2, image.height - 4), "STOPPED: NOT A RESULT", _ON_STOP, ImageFont.load_default(14), "md")
    return image


def _under_banner(picture: Image.Image, checks: Sequence[Check], reason: str) -> Image.Image:
    """Return the picture below a red banner that names the failed checks and gives the reason."""
    failed = " and ".join(f'"{check.name.replace("_", " ")}"' for check in checks if not check.passed)
    lines = [(line, 26) for line in textwrap.wrap(f"STOPPED by the check {failed}", picture.width // 15)]
    account = f"No series was made. {reason}".replace("_", " ")
    lines += [(line, 16) for line in textwrap.wrap(account, picture.width // 9)]
    height = 2 * _MARGIN + sum(size + 8 for _, size in lines)
    whole = Image.new("RGB", (picture.width, height + picture.height), _STOP)
    whole.paste(picture, (0, height))
    draw, top = ImageDraw.Draw(whole), _MARGIN
    for line, size in lines:
        draw.text((_MARGIN, top), line, _ON_STOP, ImageFont.load_default(size))
        top += size + 8
    return whole


def _planes(nac: Volume) -> list[Grid]:
    """Return a coronal and an axial plane through the middle of the body, upright whatever the scan's axes."""
    strides = np.maximum(np.divide(nac.grid.shape, 48).astype(int), 1)
    coarse = nac.array[:: strides[0], :: strides[1], :: strides[2]]
    body = np.argwhere(coarse >= min(coarse.mean(), coarse.max())) * strides
    body_mm = nac.grid.position_mm(body)
    x, y, z = np.median(body_mm, axis=0)
    corners = nac.grid.position_mm(list(itertools.product(*((0, count - 1) for count in nac.grid.shape))))
    length_mm, top_mm = np.ptp(corners[:, 2]), corners[:, 2].max()
    width_mm, depth_mm = 2.2 * np.quantile(np.abs(body_mm[:, :2] - (x, y)), 0.999, axis=0) + 20
    pixel_mm = max(width_mm / _PANEL, length_mm / _TALLEST)
    spacing_mm = triple([pixel_mm] * 3)
    left_mm, rows = x - pixel_mm * (_PANEL - 1) / 2, min(int(depth_mm / pixel_mm) + 1, _PANEL)
    downwards = ((0.0, 0.0, -1.0), (0.0, 1.0, 0.0), (1.0, 0.0, 0.0))
    coronal = Grid((int(length_mm / pixel_mm) + 1, 1, _PANEL), spacing_mm, (left_mm, y, top_mm), downwards)
    return [coronal, Grid((1, rows, _PANEL), spacing_mm, (left_mm, y - pixel_mm * (rows - 1) / 2, z))]


def _images(volume: Volume, planes: Sequence[Grid]) -> tuple[list[Image.Image], str]:
    """Return the volume's image in each plane, and its grey scale in words."""
    arrays = [resample(volume, plane).array.reshape(-1, _PANEL) for plane in planes]
    if volume.unit is Unit.HU:
        black, white = _CT_WINDOW_HU
        scale = f"{black:g} to {white:g} HU"
    else:
        values = np.concatenate(arrays).ravel()
        body = values[values >= min(values.mean(), values.max())]
        white, black = 0.0, 1.3 * float(np.quantile(body, 0.97)) or 1.0
        scale = "proportional units, not SUV" if volume.unit is Unit.PROPORTIONAL else f"0 to {black:.5g} {volume.unit}"
    greys = [((array - black) / (white - black)).clip(0, 1) * 255 for array in arrays]
    return [Image.fromarray(grey.astype(np.uint8)) for grey in greys], scale


def _lines(correction: Correction, characters: int) -> list[tuple[str, str]]:
    texts = [(_score(check), _PASSED if check.passed else _ALERT) for check in correction.checks]
    texts += [(f"Overridden: {text}", _ALERT) for text in correction.overridden]
    texts += [(note, _TEXT) for note in correction.notes]
    return [(line, colour) for text, colour in texts for line in textwrap.wrap(text, characters)]


def _score(check: Check) -> str:
    limits = [
        f"{word} {limit:.3g}" for word, limit in (("at least", check.low), ("at most", check.high)) if limit is not None
    ]
    verdict = "Passed" if check.passed else "FAILED"
    return f"{verdict}: {check.name.replace('_', ' ')} {check.value:.3g} ({', '.join(limits)})"
