"""What a site keeps of each exam that it has scored, and the patient table that those exams show."""

from collections.abc import Sequence

import numpy as np

from petac_imaging.volume import Unit, Volume
from petac_models.calibration import TABLE_GRID, SiteTable
from petac_validation.records import Alignment, Record, UptakeLevel
from petac_validation.scale import SiteExam

SAME_TABLE = 0.1  # a table that is a tenth heavier changes the mean uptake by about 1 %


class Agreement(Record):
    """How our corrected PET agrees with the scanner's, with one patient table."""

    level: UptakeLevel
    hot_spots: list[float]
    table_cm2: float | None = None  # of water, for the table that it was corrected with; None is the usual table


class SiteScore(Record):
    """What is kept of an exam once its images are gone. It names no patient."""

    name: str
    patient: str  # 16 bits of a hash: enough to count ten patients, and far too few to find one
    scored_at: float  # seconds since 1970
    diameter_mm: float
    alignment: Alignment | None = None  # None without a CT
    own_table: SiteTable | None = None  # the one that its CT shows
    agreements: list[Agreement]

    @property
    def mismatch(self) -> str | None:
        """A sentence on why the exam's reference is wrong, if it is."""
        return self.alignment.mismatch if self.alignment else None

    def with_table(self, table: SiteTable | None) -> SiteExam | None:
        """Return the exam as it was scored with this table, or None if it was scored with none like it."""
        wanted = table.water_cm2 if table else 0.0
        nearest = min(self.agreements, key=lambda one: abs((one.table_cm2 or 0) - wanted))
        if abs((nearest.table_cm2 or 0) - wanted) > SAME_TABLE * wanted:
            return None
        return SiteExam(self.name, self.patient, nearest.level, self.diameter_mm, nearest.hot_spots)


def site_table(tables: Sequence[SiteTable]) -> SiteTable | None:
    """Return the mean of the tables that weigh about as much as the middle one. An odd board thus changes nothing."""
    if not tables:
        return None
    middle = sorted(table.water_cm2 for table in tables)[(len(tables) - 1) // 2]
    usual = [table.array for table in tables if abs(table.water_cm2 - middle) <= SAME_TABLE * middle]
    return SiteTable.of(Volume(np.mean(usual, axis=0), TABLE_GRID, Unit.MU_PER_CM))
