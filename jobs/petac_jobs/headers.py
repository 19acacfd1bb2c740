"""The headers of the latest instances, so that a series' last slice does not wait for the others to be read again."""

from collections import OrderedDict
from pathlib import Path
from threading import Lock

from petac_imaging.dicom import Instance, read_instance

REMEMBERED = 4000  # 10 MB

_by_content_name: OrderedDict[str, Instance] = OrderedDict()
_lock = Lock()


def remember(content_name: str, instance: Instance) -> str:
    with _lock:
        _by_content_name[content_name] = instance
        while len(_by_content_name) > REMEMBERED:
            _by_content_name.popitem(last=False)
    return content_name


def recall(path: Path) -> Instance:
    """For judging a series only: the instance may name the spool file that it once was."""
    return _by_content_name.get(path.name) or read_instance(path)
