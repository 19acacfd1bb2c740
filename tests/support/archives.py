"""Destinations to deliver to: one for C-STORE and one for STOW-RS, which share no code with petac."""

import io
import json
from collections import defaultdict
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pydicom
from pydicom.uid import (
    CTImageStorage,
    ImplicitVRLittleEndian,
    PositronEmissionTomographyImageStorage,
    SecondaryCaptureImageStorage,
)
from pynetdicom import AE, evt

from tests.support.processes import free_port


def by_series(datasets, study_uid):
    """{(modality, series UID): instances}, one instance for each UID, as an archive would keep them."""
    found = defaultdict(dict)
    for dataset in datasets:
        if dataset.StudyInstanceUID == study_uid:
            found[dataset.Modality, dataset.SeriesInstanceUID][dataset.SOPInstanceUID] = dataset
    return {key: list(instances.values()) for key, instances in found.items()}


def is_refused_copy(archive, dataset):
    return archive.refuses_copies and any(one.SOPInstanceUID == dataset.SOPInstanceUID for one in archive.stored)


class CStoreArchive:
    """`status`, if not 0, is what it answers in place of storing."""

    refuses_copies = False

    def __init__(self, tls=None):
        self.port, self.tls = free_port(), tls
        self.destination = {"host": "127.0.0.1", "port": self.port, "ae_title": "ARCHIVE", "tls": bool(tls)}
        self.stored, self.status, self.after_storing = [], 0, lambda: None

    def start(self):
        self.ae = AE("ARCHIVE")
        self.ae.require_called_aet = True
        for sop_class in (CTImageStorage, PositronEmissionTomographyImageStorage, SecondaryCaptureImageStorage):
            self.ae.add_supported_context(sop_class, ImplicitVRLittleEndian)  # all that an old archive may offer
        handlers = [(evt.EVT_C_STORE, self._store)]
        self.ae.start_server(("127.0.0.1", self.port), block=False, ssl_context=self.tls, evt_handlers=handlers)
        return self

    def _store(self, event):
        if not self.status:
            # pynetdicom spools to a file once petac's own port has been opened in this process.
            dataset = pydicom.dcmread(event.dataset_path or io.BytesIO(event.encoded_dataset()))
            if is_refused_copy(self, dataset):
                return 0x0111
            self.stored.append(dataset)
            self.after_storing()
        return self.status

    def kill(self):
        self.ae.shutdown()

    __enter__ = start

    def __exit__(self, *error):
        self.kill()


class StowArchive:
    """`reply`, if set, is the (status, headers, body) to answer with in place of storing."""

    refuses_copies = False

    def __init__(self, tls=None):
        self.port, self.tls = free_port(), tls
        self.destination = {"url": f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/dicom-web"}
        self.stored, self.requests, self.reply, self.after_storing = [], [], None, lambda: None

    def start(self):
        self.server = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler)
        self.server.archive, self.server.handle_error = self, lambda *client: None  # senders are killed on purpose
        if self.tls:
            self.server.socket = self.tls.wrap_socket(self.server.socket, server_side=True)
        Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def kill(self):
        self.server.shutdown()
        self.server.server_close()

    __enter__ = start

    def __exit__(self, *error):
        self.kill()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        archive, body = self.server.archive, b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        archive.requests.append((self.path, self.headers))
        status, headers, content = archive.reply or self._store(body)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def _store(self, body):
        message = message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode() + body)
        datasets = [pydicom.dcmread(io.BytesIO(part.get_payload(decode=True))) for part in message.get_payload()]
        if all(is_refused_copy(self.server.archive, dataset) for dataset in datasets):  # as Microsoft's server does
            items = [{"00081197": {"vr": "US", "Value": [45070]}}] * len(datasets)
            return 409, {"Content-Type": "application/dicom+json"}, json.dumps({"00081198": {"Value": items}}).encode()
        self.server.archive.stored += datasets
        self.server.archive.after_storing()
        items = [{"00081155": {"vr": "UI", "Value": [dataset.SOPInstanceUID]}} for dataset in datasets]
        answer = json.dumps({"00081199": {"vr": "SQ", "Value": items}})
        return 200, {"Content-Type": "application/dicom+json"}, answer.encode()

    def log_message(self, *line):
        pass
