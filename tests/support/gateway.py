"""`petac serve` and `petac worker` as real processes, and a client for them."""

import io
import json
import os
import re
import sys
import zipfile

import httpx
import pydicom

from tests.support.bundles import tiny_bundle
from tests.support.processes import Process, free_port, wait_until

TOKEN = "token-for-the-tests"
ENDED = ("succeeded", "failed", "cancelled")


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, default=str)


def plain_environment(**variables):
    return {name: value for name, value in os.environ.items() if not name.startswith("PETAC_")} | variables


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for number, file in enumerate(files):
            archive.write(file, f"scan/{number}")
    return content.getvalue()


def related(parts, boundary="boundary"):
    """A multipart/related body. Each part is a path or bytes."""
    contents = (part if isinstance(part, bytes) else part.read_bytes() for part in parts)
    opening = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
    return b"".join(opening + content + b"\r\n" for content in contents) + f"--{boundary}--\r\n".encode()


class Calls:
    """The usual requests, on `self.client`."""

    def upload(self, files, **options):
        headers = {"Content-Type": "application/zip"}
        return self.client.post("/v1/jobs", content=zipped(files), headers=headers, params=options)

    def stow(self, parts, path="/dicomweb/studies", **headers):
        headers = {"Content-Type": 'multipart/related; type="application/dicom"; boundary=boundary'} | headers
        return self.client.post(path, content=related(parts), headers=headers)

    def jobs(self, **filters):
        return self.client.get("/v1/jobs", params={"limit": 1000} | filters).raise_for_status().json()["jobs"]

    def jobs_for(self, files):
        return self.jobs(series=pydicom.dcmread(files[0], stop_before_pixels=True).SeriesInstanceUID)

    def job(self, job_id, **query):
        return self.client.get(f"/v1/jobs/{job_id}", params=query).raise_for_status().json()

    def finished(self, job_id):
        return wait_until(lambda: (job := self.job(job_id, wait=10))["status"] in ENDED and job, f"job {job_id}")

    def settled(self, job_id):
        """The job, once it has ended and no delivery is under way."""
        self.finished(job_id)

        def at_rest():
            job = self.job(job_id)
            return all(delivery["status"] != "pending" for delivery in job["deliveries"]) and job

        return wait_until(at_rest, f"the deliveries of job {job_id}")

    def result(self, job_id):
        return zipfile.ZipFile(io.BytesIO(self.client.get(f"/v1/jobs/{job_id}/result").raise_for_status().content))


class PetacProcess(Process):
    def __init__(self, subcommand, config, log_path, prefix=(), variables=None):
        command = [*prefix, sys.executable, "-m", "petac", subcommand, "--config", config]
        super().__init__(command, log_path, env=plain_environment(**variables or {}))

    def events(self, name):
        lines = (json.loads(line) for line in self.log().splitlines(True) if line[0] == "{" and line[-1] == "\n")
        return [line for line in lines if line["event"] == name]

    def worker_pid(self):
        return self.events("worker started")[-1]["pid"]


class Gateway(PetacProcess, Calls):
    """Keywords are settings. The model is the tiny one unless they name another; None leaves a setting out.

    `prefix` goes before the command, `variables` into its environment, and `http` to the client.
    """

    token = TOKEN

    def __init__(self, folder, prefix=(), variables=None, http=None, **settings):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.config = folder, folder / "petac.toml"
        self.settings = {"data_dir": folder / "data", "port": free_port(), "token": TOKEN, "min_free_mb": 1}
        self.settings |= {"quiet_s": 1} | settings
        if "model" not in settings:
            self.settings["model"] = tiny_bundle(folder / "tiny")
        lines = (f"{key} = {toml(value)}\n" for key, value in self.settings.items() if value is not None)
        self.config.write_text("".join(lines))
        self.data_dir = self.settings["data_dir"]
        self.url = f"{'https' if 'tls_cert' in settings else 'http'}://127.0.0.1:{self.settings['port']}"
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self.client = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False, **http or {})
        self.workers = 0
        super().__init__("serve", self.config, folder / "gateway.log", prefix, variables)

    @property
    def link(self):
        """The sign-in link of the latest start."""
        return re.findall(r"\S+#code=\S+", self.log())[-1]

    def probe(self, path):
        try:
            return self.client.get(path).status_code
        except httpx.TransportError:
            return None

    def is_up(self):
        return self.probe("/healthz") == 200

    def wait_ready(self):
        wait_until(lambda: self.probe("/readyz") == 200, "/readyz")
        return self

    def worker(self):
        """A `petac worker` with the same settings."""
        self.workers += 1
        return PetacProcess("worker", self.config, self.folder / f"worker-{self.workers}.log")
