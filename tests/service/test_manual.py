"""The examples in the pages about the service, and the files under docker/."""

import json
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from contextlib import closing, nullcontext
from pathlib import Path

import psycopg
import pytest

from petac_jobs.settings.loading import load_settings
from petac_jobs.settings.schema import Destination, DicomPort, Rule, Settings
from petac_jobs.store.audit import Actor
from petac_service.access.roles import Role
from petac_service.access.tokens import add_token
from tests.support.bundles import tiny_bundle
from tests.support.gateway import TOKEN, Gateway, plain_environment, zipped
from tests.support.local_site import LocalSite
from tests.support.namespace import Namespace
from tests.support.orthanc import HTTP_PORT, Orthanc
from tests.support.processes import dcmtk, program, wait_until
from tests.support.servers import Postgres
from tests.support.tiny_scans import tiny_scan

ROOT = Path(__file__).parents[2]
PAGES = ["api", "deployment", "pacs", "settings"]


def blocks(language, *pages):
    texts = ((ROOT / "docs" / f"{page}.md").read_text() for page in pages)
    return [block for text in texts for block in re.findall(rf"```{language}\n(.*?)```", text, re.S)]


@pytest.fixture
def run_example(embedded, tmp_path):
    (tmp_path / "scan.zip").write_bytes(zipped(tiny_scan(tmp_path / "scan")))
    program("curl")
    environment = plain_environment(
        PATH=os.pathsep.join(
            [str(Path(dcmtk("storescu")).parent), str(Path(sys.executable).parent), os.environ["PATH"]]
        ),
        PETAC_CONFIG=str(embedded.config),
        PETAC_URL=embedded.url,
        PETAC_TOKEN=TOKEN,
        PETAC_ADDRESS="127.0.0.1",
        DICOM_PORT=str(embedded.settings["dicom"]["port"]),
    )

    def run(*command):
        ended = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout

    return run


def test_the_api_examples(run_example, tmp_path):
    upload, tokens = (run_example("bash", "-ec", block) for block in blocks("sh", "api"))
    assert json.loads(upload)["status"] == "succeeded"
    assert "ac/0006.dcm" in zipfile.ZipFile(tmp_path / "result.zip").namelist()
    assert re.match(r'{"jobs":.*pacs\t', tokens)
    assert [run_example(sys.executable, "-c", block) for block in blocks("python", "api")] == ["6 BQML\n"]


@pytest.mark.parametrize("programs", ["DCMTK", "pynetdicom"])
def test_the_storescu_example(run_example, embedded, tmp_path, programs):
    [block] = blocks("sh", "pacs")
    if programs == "pynetdicom":
        block = f'PATH="{Path(sys.executable).parent}"\n{block}'
    run_example("bash", "-ec", block)
    assert [job["sender"] for job in embedded.jobs_for(list((tmp_path / "scan").iterdir()))] == ["SCANNER"]


def test_the_monitoring_example_and_the_containers_health_checks(run_example, embedded):
    embedded.wait_ready()
    block = blocks("sh", "deployment")[0]
    assert "petac_workers 1.0" in run_example("bash", "-ec", block)
    for role in ("gateway", "worker"):
        run_example(sys.executable, ROOT / "docker" / "health.py", role)


def test_the_systemd_unit(tmp_path):
    [unit] = blocks("ini", "deployment")
    (tmp_path / "petac.service").write_text(unit.replace("/opt/petac/bin", str(Path(sys.executable).parent)))
    verify = [program("systemd-analyze"), "verify", "--man=no", tmp_path / "petac.service"]
    ended = subprocess.run(verify, capture_output=True, text=True)
    assert ended.returncode == 0 and "petac" not in ended.stderr, ended.stderr  # a wrong key is only a warning


@pytest.mark.parametrize("postgres", [False, True])
def test_a_backup_is_restored_as_the_manual_says(tmp_path, scan, tiny_model, postgres):
    _, pack, dump, unpack, load = blocks("sh", "deployment")

    def run(script, data_dir, url):
        variables = plain_environment(PETAC_DATA_DIR=str(data_dir), PETAC_DATABASE_URL=url or "")
        subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=variables, check=True)

    def site(data_dir, url):
        return closing(LocalSite(data_dir, tiny_model, database_url=url))

    tiny_bundle(tmp_path / "old" / "models" / "own", "own")
    with Postgres(tmp_path) if postgres else nullcontext() as server:
        old_url = new_url = None
        if server:
            old_url, new_url = server.url, f"{server.url.rpartition('/')[0]}/restored"
            with psycopg.connect(old_url, autocommit=True) as connection:
                connection.execute("create database restored")
        with site(tmp_path / "old", old_url) as old:
            job_id = old.upload(scan).json()["id"]
            old.work()
            token = add_token(old.site, Actor("test"), "pacs", Role.ADMINISTRATOR)
            before = {route: old.client.get(route).json() for route in ("/v1/jobs", "/v1/models", "/v1/audit")}
        run(pack + dump * postgres, tmp_path / "old", old_url)
        run(unpack + load * postgres, tmp_path / "new", new_url)
        assert not list((tmp_path / "new").rglob("*.dcm"))
        with site(tmp_path / "new", new_url) as new:
            new.client.headers["Authorization"] = f"Bearer {token}"
            assert {route: new.client.get(route).json() for route in reversed(before)} == before  # a search is audited
            assert new.client.get(f"/v1/jobs/{job_id}/result").status_code == 410
            assert new.upload(tiny_scan(tmp_path / "later")).status_code == 202


def test_every_settings_example_is_valid(tmp_path):
    for name in ("petac.pem", "petac.key", "hospital.pem"):
        (tmp_path / name).touch()
    examples = [*blocks("toml", *PAGES), *(path.read_text() for path in ROOT.glob("docker/**/*.toml"))]
    for text in examples:
        (tmp_path / "petac.toml").write_text(text)
        assert load_settings(tmp_path / "petac.toml").model_fields_set >= tomllib.loads(text).keys()
    containers = (ROOT / "docker-compose.yml").read_text() + (ROOT / "docker" / "Dockerfile").read_text()
    assert {name.lower() for name in re.findall(r"PETAC_(\w+)", containers)} <= {"config", *Settings.model_fields}
    assert len(examples) >= 6


def test_the_settings_page_has_every_key_with_its_default():
    general, limits, *sections = (ROOT / "docs" / "settings.md").read_text().split("\n## ")[1:6]
    for model, text in zip((Settings, DicomPort, Destination, Rule), (general + limits, *sections), strict=True):
        rows = re.findall(r"^\| (`.*?`) \| (?:`(.*?)` )?\|", text, re.M)
        listed = {key: json.loads(default or "null") for keys, default in rows for key in re.findall(r"\w+", keys)}
        fields = {
            field.alias or key: field
            for key, field in model.model_fields.items()
            if key not in ("dicom", "destinations", "rules")
        }
        assert listed == {key: None if key in ("data_dir", "callers") else one.default for key, one in fields.items()}


def test_the_demo_profile_as_plain_processes(tmp_path, tiny_model, scan):
    def on_loopback(name):
        text = (ROOT / "docker" / "demo" / name).read_text().replace("/etc/orthanc", str(ROOT / "docker" / "demo"))
        return re.sub(r'(host = |"PETAC", |ORTHANC = )".*?"', r'\1"127.0.0.1"', text)

    settings = tomllib.loads(on_loopback("petac.toml")) | {"port": 8000, "model": tiny_model}
    with (
        Namespace(tmp_path, [8000, HTTP_PORT]) as namespace,
        Gateway(tmp_path, prefix=namespace.prefix, http=namespace.http(8000), **settings),
        Orthanc(tmp_path / "orthanc", namespace, **json.loads(on_loopback("orthanc.json"))) as orthanc,
    ):
        orthanc.post("/instances", content=zipped(scan))
        wait_until(lambda: orthanc.get("/statistics")["CountInstances"] == 18, "the results in Orthanc")
        assert sorted((kind, count) for kind, _, count in orthanc.series().values()) == [
            ("CT", 6),
            ("PT", 6),
            ("PT", 6),
        ]
