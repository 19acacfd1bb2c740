"""A finished job's images, read back from its folder, so that the page shows just what was delivered."""

from dataclasses import dataclass
from pathlib import Path

from petac_imaging.dicom import Series, choose_one, find_series
from petac_imaging.volume import Volume
from petac_service.web.kept import Sources
from petac_validation.reference import Reference, build_reference


@dataclass(frozen=True)
class Exam:
    nac: Series
    sct: Volume | None
    ac: Volume | None

    def reference(self, folder: Path) -> Reference:
        ac, ct = _series_in(folder / "ac"), _series_in(folder / "ct")
        volumes = ac.volume() if ac else None, ct.volume() if ct else None
        return build_reference(self.nac.grid, *volumes, self.nac.facts.suv_factor, ac.facts.suv_factor if ac else None)


def read_exam(sources: Sources) -> Exam:
    sct, ac = _series_in(sources.result / "sct"), _series_in(sources.result / "ac")
    return Exam(choose_one(find_series([sources.input])), sct.volume() if sct else None, ac.volume() if ac else None)


def _series_in(folder: Path) -> Series | None:
    return choose_one(find_series([folder])) if folder.is_dir() else None
