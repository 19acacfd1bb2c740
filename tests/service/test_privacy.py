import json
import re
import subprocess

from tests.support.gateway import Gateway
from tests.support.namespace import Namespace
from tests.support.processes import Process, dcmtk, program
from tests.support.tiny_scans import tiny_scan

# Too long for their VRs, so that pydicom would quote them in warnings.
PATIENT = {"PatientName": "Zzyzx^" + "Q" * 70, "PatientID": "MRN4711" + "0" * 70, "SeriesDescription": "NAC Zzyzx"}


def test_whole_jobs_call_nothing_outside_and_log_nothing_of_the_patient(tmp_path, tiny_model):
    """Every system call that can reach an address is traced, in the gateway, the worker and their native threads."""
    trace, archive = tmp_path / "trace", tmp_path / "archive"
    archive.mkdir()
    strace = [
        program("strace"),
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,sendto,sendmsg,sendmmsg",
        "-s0",
        "-o",
        trace,
    ]
    scans = [tiny_scan(tmp_path / name, **PATIENT) for name in ("rest", "stow", "cstore")]
    with (
        Namespace(tmp_path, [8000]) as namespace,
        Process([*namespace.prefix, dcmtk("storescp"), "-od", archive, 4242], tmp_path / "storescp.log"),
        Gateway(
            tmp_path,
            prefix=[*namespace.prefix, *strace],
            http=namespace.http(8000),
            variables={"HOME": str(tmp_path), "CI": ""},  # no opt-out from telemetry that this machine may have
            port=8000,
            model=tiny_model,
            dicom={"callers": {"STORESCU": "127.0.0.1"}},
            destinations={"pacs": {"host": "127.0.0.1", "port": 4242, "ae_title": "STORESCP", "research": True}},
            rules=[{"send_to": ["pacs"]}],
        ) as gateway,
    ):
        assert gateway.upload(scans[0][1:]).status_code == 422
        gateway.client.post("/v1/jobs", files=[("files", (f"Zzyzx {f.name}", f.read_bytes())) for f in scans[0]])
        gateway.stow([scans[1][0].read_bytes()[:-50], *scans[1]])
        store = [*namespace.prefix, dcmtk("storescu"), "-aec", "PETAC", "127.0.0.1", "11112", *scans[2]]
        subprocess.run(store, check=True)
        jobs = [gateway.settled(job["id"]) for job in gateway.jobs()]
        assert [job["status"] for job in jobs] == ["succeeded"] * 3
        gateway.result(jobs[0]["id"])
        assert len(gateway.client.get("/dicomweb/studies", params={"PatientName": "Zzyzx*"}).json()) == 3
        assert gateway.client.get("/dicomweb/studies?PatientID=MRN4711&limit=x").status_code == 400
        assert gateway.client.get("/Zzyzx").status_code == 404
        records = gateway.client.get("/v1/audit").text + gateway.client.get("/metrics").text

    assert len(list(archive.iterdir())) == 12
    reached = set(re.findall(r'sin6?_port=htons\((\d+)\).*?"(.*?)"', trace.read_text()))
    # The wildcards are getaddrinfo sorting this machine's own addresses, which sends nothing.
    assert reached - {("0", "0.0.0.0"), ("0", "::")} == {("4242", "127.0.0.1")}
    assert not re.search("Zzyzx|MRN4711", gateway.log() + records)
    lines = [
        json.loads(line) for line in gateway.log().splitlines() if not line.startswith(("petac is", "Sign", "Token"))
    ]
    assert {"queued", "running", "succeeded", "delivered"} <= {
        one["event"] for one in lines if one.get("job") == jobs[0]["id"]
    }
