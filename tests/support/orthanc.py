"""Debian's Orthanc with its DICOMweb plugin, inside a `Namespace`."""

import json
from pathlib import Path

import httpx
import pytest

from tests.support.processes import Process, program

HTTP_PORT, DICOM_PORT = 8042, 4242
PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")


class Orthanc(Process):
    """`configuration` is added to Orthanc's own."""

    def __init__(self, folder, namespace, **configuration):
        if not PLUGIN.exists():
            pytest.skip("orthanc-dicomweb is not installed")
        folder.mkdir(parents=True, exist_ok=True)
        usual = {"HttpPort": HTTP_PORT, "DicomPort": DICOM_PORT, "DicomAet": "ORTHANC", "Plugins": [str(PLUGIN)]}
        storage = {"StorageDirectory": str(folder / "storage"), "IndexDirectory": str(folder / "storage")}
        (folder / "orthanc.json").write_text(json.dumps(configuration | usual | storage))
        self.client = httpx.Client(base_url=f"http://127.0.0.1:{HTTP_PORT}", timeout=240, **namespace.http(HTTP_PORT))
        super().__init__([*namespace.prefix, program("Orthanc"), folder / "orthanc.json"], folder / "orthanc.log")

    def is_up(self):
        try:
            return self.client.get("/system").is_success
        except httpx.TransportError:
            return False

    def get(self, path):
        return self.client.get(path).raise_for_status().json()

    def post(self, path, **request):
        reply = self.client.post(path, **request)
        assert reply.is_success, f"{reply.text}\n{self.log()[-2000:]}"
        return reply.json()

    def series(self):
        """{Orthanc's id: (modality, description, instances)}"""
        return {
            one["ID"]: (tags["Modality"], tags.get("SeriesDescription", ""), len(one["Instances"]))
            for one in self.get("/series?expand")
            for tags in [one["MainDicomTags"]]
        }
