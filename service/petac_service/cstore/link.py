"""The DICOM upper layer on one connection (PS3.8 9.3), for a side that only answers.

pynetdicom's own loop polls, and hands each message through two threads, which takes longer than storing the slice.
"""

import socket
import struct
import sys
from collections.abc import Iterator
from io import BufferedReader, RawIOBase
from typing import Any

from petac_jobs.store.folders import MB

ASSOCIATE, DATA, RELEASE, ABORT = 1, 4, 5, 7
LONGEST_PDU = MB
_COMMAND, _LAST = 1, 2  # the bits of a fragment's control header (PS3.8 E.2)
_PDU, _FRAGMENT = struct.Struct(">BxL"), struct.Struct(">LBB")


class Ended(Exception):
    """The caller released the association, or aborted it, or hung up."""

    def __init__(self, pdu_type: int = ABORT) -> None:
        self.released = pdu_type == RELEASE


class Broken(Exception):
    """The caller does not keep to the protocol. The text says how, and quotes nothing that it sent."""


class _Incoming(RawIOBase):
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if sys.platform == "linux":  # or a sender that holds back its small writes waits 40 ms for each slice
            self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        try:
            return self._connection.recv_into(buffer)
        except OSError as error:  # which the reader of a data set must not take for a fault of the disk
            raise Ended from error


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self.send = connection.sendall
        self.callers_longest_pdu = 0  # no limit
        self.context_id = 0  # of the last fragment
        self._stream = BufferedReader(_Incoming(connection), 2**18)
        self._left_in_pdu = 0

    def request(self) -> bytes:
        """The A-ASSOCIATE-RQ, still encoded."""
        kind, length = _PDU.unpack(start := self._read(_PDU.size))
        if kind != ASSOCIATE or length > LONGEST_PDU:
            raise Broken("it did not begin with an association request")
        return start + self._read(length)

    def message(self, command: bool) -> Iterator[bytes]:
        """The next command, or the data set that follows one, in pieces of any number and bounded size."""
        control = 0
        while not control & _LAST:
            if not self._left_in_pdu:
                self._next_pdu()
            length, context_id, control = _FRAGMENT.unpack(self._read(_FRAGMENT.size))
            self._left_in_pdu -= 4 + length
            if length < 2 or self._left_in_pdu < 0:
                raise Broken("a fragment does not fit its PDU")
            if bool(control & _COMMAND) != command or not (command or context_id == self.context_id):
                raise Broken("a fragment came out of turn")
            self.context_id = context_id
            for done in range(2, length, MB):
                yield self._read(min(length - done, MB))

    def answer(self, command: bytes) -> None:
        size = max(self.callers_longest_pdu - _FRAGMENT.size, 2) // 2 * 2 if self.callers_longest_pdu else len(command)
        for first in range(0, len(command), size):
            piece, control = command[first : first + size], _COMMAND | _LAST * (first + size >= len(command))
            fragment = _FRAGMENT.pack(2 + len(piece), self.context_id, control) + piece
            self.send(_PDU.pack(DATA, len(fragment)) + fragment)

    def _next_pdu(self) -> None:
        kind, self._left_in_pdu = _PDU.unpack(self._read(_PDU.size))
        if kind in (RELEASE, ABORT):
            self._read(4)  # unread bytes would turn the closing into a reset, which can overtake the reply
            raise Ended(kind)
        if kind != DATA or not self._left_in_pdu:
            raise Broken("a PDU is empty, or of a type that has no place here")

    def _read(self, count: int) -> bytes:
        if len(data := self._stream.read(count)) < count:
            raise Ended
        return data
