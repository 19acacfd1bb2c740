import numpy as np

from petac_imaging.facts import ScanFacts
from petac_imaging.volume import Grid, Unit
from petac_training.cohort import Exam, read_exam, write_exam


def test_an_exam_keeps_its_table_where_it_has_one(tmp_path):
    grid, table = Grid((2, 3, 4), (5.0, 5.0, 5.0)), np.linspace(0, 0.1, 12, dtype=np.float32).reshape(3, 4)
    for name, more in {"with": {"table": table}, "without": {}}.items():
        exam = Exam(tmp_path / name, "1", "test", True, grid, {"nac": Unit.PROPORTIONAL}, ScanFacts())
        write_exam(exam, {"nac": np.ones(grid.shape)} | more)
    np.testing.assert_array_equal(read_exam(tmp_path / "with").table(), table)
    assert read_exam(tmp_path / "without").table() is None
