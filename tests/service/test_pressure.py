"""Many senders, a disk that fills, and inputs that kill the worker."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.archives import by_series
from tests.support.gateway import Gateway
from tests.support.poison import poisoned_environment
from tests.support.processes import dcmtk, free_port, program, wait_until
from tests.support.servers import Redis
from tests.support.tiny_scans import datasets_in, tiny_scan


def storescu(gateway, files):
    command = [dcmtk("storescu"), "-v", "-aet", "SCANNER", "-aec", "PETAC", "127.0.0.1"]
    return subprocess.run([*command, str(gateway.settings["dicom"]["port"]), *files], capture_output=True, text=True)


def test_twenty_senders_at_once_lose_nothing_while_polling_answers(embedded, research_archive, tmp_path):
    scans = [tiny_scan(tmp_path / f"sender-{number}") for number in range(20)]
    ways = [
        lambda files: embedded.upload(files).is_success,
        lambda files: all(embedded.stow([file]).is_success for file in files),
        lambda files: storescu(embedded, files).returncode == 0,
    ]
    polls = []
    with ThreadPoolExecutor(len(scans)) as pool:
        sent = [pool.submit(ways[number % 3], files) for number, files in enumerate(scans)]
        wait_until(lambda: polls.append(embedded.probe("/v1/jobs")) or all(future.done() for future in sent))
    assert [future.result() for future in sent] == [True] * 20
    assert set(polls) == {200}
    for files in scans:
        [job] = embedded.jobs_for(files)
        job = embedded.settled(job["id"])
        assert len(datasets_in(embedded.result(job["id"]), "ac")) == 6
        delivered = by_series(research_archive.stored, job["study_uid"]).values()
        assert list(map(len, delivered)) == ([6] if job["via"] == "c-store" else [])


def fill(path, leaving_bytes):
    with suppress(OSError), path.open("ab", buffering=0) as file:
        while os.statvfs(path).f_bavail * os.statvfs(path).f_frsize > leaving_bytes:
            file.write(bytes(4096))


def test_a_disk_that_fills_loses_nothing_while_polling_answers(tmp_path, tiny_model):
    (disk := tmp_path / "disk").mkdir()
    mount = f'mount -t tmpfs -o size=24m tmpfs {disk} && exec "$@"'  # seen by the gateway and its worker alone
    scans = [tiny_scan(tmp_path / name, slices=12, width=128) for name in ("before", "half", "during")]
    with Gateway(
        tmp_path,
        prefix=[program("unshare"), "--map-root-user", "--mount", "sh", "-c", mount, "sh"],
        model=tiny_model,
        data_dir=disk,
        min_free_mb=8,
        retry_s=0.5,
        lease_s=4,
        dicom={"port": free_port(), "callers": {"SCANNER": "127.0.0.1"}},
    ) as gateway:
        filler = Path(f"/proc/{gateway.process.pid}/root{disk}/filler")
        os.kill(worker := wait_until(lambda: gateway.events("worker started"))[0]["pid"], signal.SIGSTOP)
        doomed = gateway.upload(tiny_scan(tmp_path / "doomed", slices=12, width=128)).json()["id"]
        job_id = gateway.upload(scans[0]).json()["id"]
        gateway.stow(scans[1][:6]).raise_for_status()

        for leaving_bytes in (4 << 20, 0):  # into the reserve, then to the last byte
            fill(filler, leaving_bytes)
            for reply in (gateway.upload(scans[2]), gateway.stow(scans[1][6:])):
                assert (reply.status_code, reply.json()["code"], "Retry-After" in reply.headers) == (
                    503,
                    "disk_full",
                    True,
                )
            stored = storescu(gateway, scans[2]).stderr
            assert "(Success)" not in stored
            assert not leaving_bytes or "OutOfResources" in stored
            assert [job["status"] for job in gateway.jobs()] == ["receiving", "queued", "queued"]
            assert (gateway.probe("/healthz"), gateway.probe("/readyz")) == (200, 503)

        assert gateway.client.delete(f"/v1/jobs/{doomed}").status_code == 204
        assert gateway.job(doomed)["erased"] and not (filler.parent / "jobs" / doomed).exists()
        fill(filler, 0)

        os.truncate(filler, filler.stat().st_size - (400 << 10))  # room for the job table, but not for a result
        os.kill(worker, signal.SIGCONT)
        wait_until(lambda: any("No space left" in line["error"] for line in gateway.events("attempt failed")))
        assert gateway.probe(f"/v1/jobs/{job_id}/result") in (409, 503)

        filler.unlink()
        gateway.stow(scans[1][6:]).raise_for_status()
        assert storescu(gateway, scans[2]).returncode == 0
        assert [
            len(datasets_in(gateway.result(gateway.finished(job["id"])["id"]), "ac")) for job in gateway.jobs()[:3]
        ] == [12] * 3


def test_inputs_that_kill_or_hang_their_worker_fail_and_block_nothing(tmp_path, tiny_model):
    killer, hanger, sound = (tiny_scan(tmp_path / name) for name in ("killer", "hanger", "sound"))
    variables = poisoned_environment(tmp_path / "hook", kill=killer[3], hang=hanger[3])
    with Gateway(tmp_path, variables=variables, model=tiny_model, max_attempts=2, max_job_s=5) as gateway:
        ids = [gateway.upload(files).json()["id"] for files in (killer, sound)]
        killed, done = map(gateway.finished, ids)
        assert (killed["status"], killed["error"]["code"], killed["attempts"]) == ("failed", "attempts_exhausted", 2)
        assert done["status"] == "succeeded"
        assert done["finished_at"] < killed["finished_at"]

        gateway.upload(hanger)
        wait_until(lambda: -signal.SIGALRM in [line["status"] for line in gateway.events("worker died")])

        wait_until(lambda: len(gateway.events("worker started")) > len(gateway.events("worker died")))
        worker = psutil.Process(gateway.worker_pid())
        gateway.kill()
        wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE, "the worker to follow")


def test_a_scan_that_runs_its_worker_out_of_memory_fails_once_and_a_broken_gpu_gets_a_new_worker(tmp_path, tiny_model):
    """One allocation is refused. Another worker is killed, and a stand-in for the kernel's count goes up."""
    greedy, killed, sound, unlucky = (tiny_scan(tmp_path / name) for name in ("greedy", "killed", "sound", "unlucky"))
    variables = poisoned_environment(tmp_path / "hook", allocate=greedy[3], oom_kill=killed[3], gpu=unlucky[3])
    with Gateway(tmp_path, variables=variables, model=tiny_model, retry_s=0.1) as gateway:
        ids = [gateway.upload(files).json()["id"] for files in (greedy, killed, sound, unlucky)]
        ends = [(job["error"] and job["error"]["code"], job["attempts"]) for job in map(gateway.finished, ids)]
    assert ends == [("out_of_memory", 1), ("out_of_memory", 1), (None, 1), (None, 2)]


def test_a_worker_hears_messages_again_after_redis_died_during_its_task(tmp_path, tiny_model):
    scans = [tiny_scan(tmp_path / str(number)) for number in range(9)]
    with (
        Redis(tmp_path) as redis,
        # With this lease, the worker does not look at the table by itself within the test.
        Gateway(tmp_path, model=tiny_model, broker_url=redis.url, lease_s=3600) as gateway,
        gateway.worker() as worker,
    ):
        gateway.wait_ready()
        gateway.upload([file for files in scans[1:] for file in files])
        wait_until(lambda: worker.events("running"))
        redis.kill()
        assert {gateway.finished(job["id"])["status"] for job in gateway.jobs()} == {"succeeded"}
        assert gateway.probe("/readyz") == 503
        redis.start()
        assert gateway.finished(gateway.upload(scans[0]).json()["id"])["status"] == "succeeded"
