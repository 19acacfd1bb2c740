"""No file takes part in an import cycle. import-linter holds the layers between the packages."""

import tomllib
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp


def import_cycle(packages):
    """Return the modules of one cycle, or None. Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph(*packages, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return None


def test_no_file_takes_part_in_an_import_cycle():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))
    assert import_cycle(project["tool"]["importlinter"]["root_packages"]) is None


def test_a_cycle_through_an_import_inside_a_function_is_found(tmp_path, monkeypatch):
    package = tmp_path / "circular"
    package.mkdir()
    (package / "__init__.py").write_text("from circular.inner import late")
    (package / "inner.py").write_text("def late():\n    import circular")
    monkeypatch.syspath_prepend(tmp_path)
    assert set(import_cycle(["circular"])) == {"circular", "circular.inner"}
