"""Taking one instance after another, while the sender waits for each answer."""

import logging
import os
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import mkstemp

from petac_jobs.admission import require_disk
from petac_jobs.logs import log
from petac_jobs.receiving import Sending
from petac_jobs.store.folders import MB
from petac_service.cstore.link import Broken, Ended
from petac_service.problems import as_refusal
from petac_service.uploads.body import require_size
from petac_service.uploads.pushed import OUT_OF_RESOURCES, Receipt, examine, take_pushed


class Store:
    """A second thread reads each header while the disk syncs, and then makes the next file."""

    def __init__(self, sending: Sending) -> None:
        self._sending = sending
        self._second = ThreadPoolExecutor(1)
        self._kept_last = False
        self._new_file = partial(mkstemp, dir=sending.site.folders.incoming)
        self._spare: Future[tuple[int, str]] | None = None

    def take(self, pieces: Iterable[bytes]) -> Receipt:
        spare, self._spare = self._spare, None
        try:
            descriptor, name = spare.result() if spare else self._new_file()
            try:
                return self._take(descriptor, Path(name), pieces)
            finally:
                _drop(descriptor, name)
        except (Ended, Broken):
            raise
        except Exception as error:
            code = as_refusal(error).code
            log("instance refused", level=logging.WARNING, who=self._sending.actor.name, code=code)
            return Receipt(failure=OUT_OF_RESOURCES, detail=code)

    def close(self) -> None:
        self._second.shutdown()
        if self._spare and not self._spare.exception():
            _drop(*self._spare.result())

    def _take(self, descriptor: int, path: Path, pieces: Iterable[bytes]) -> Receipt:
        site, size, checked = self._sending.site, 0, -MB
        with open(descriptor, "wb", 2**18, closefd=False) as file:
            for piece in pieces:
                require_size(site, size := size + len(piece))
                if size >= checked + MB:
                    require_disk(site)
                    checked = size
                file.write(piece)
        examining = self._second.submit(examine, path)
        self._spare = self._second.submit(self._new_file)
        if synced := self._kept_last:  # then this one will be kept too, as a rule, and the disk can work meanwhile
            os.fsync(descriptor)
        examined = examining.result()
        self._kept_last = bool(examined.name)
        take_pushed(self._sending, [examined], synced)
        return examined.receipt


def _drop(descriptor: int, name: str) -> None:
    os.close(descriptor)
    Path(name).unlink(missing_ok=True)
