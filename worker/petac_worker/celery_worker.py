"""The worker process. Its supervisor writes the settings to its standard input, and closes that to stop it."""

import gc
import json
import os
import signal
import sys
from functools import partial
from threading import Thread

from sqlalchemy import delete

from petac_imaging.refusal import Refusal
from petac_jobs import leases
from petac_jobs.logs import log, start_logging
from petac_jobs.loops import repeat
from petac_jobs.queue.broker import TASK, celery_app
from petac_jobs.queue.supervisor import AFTER_OUT_OF_MEMORY
from petac_jobs.settings.schema import Settings
from petac_jobs.site import open_site
from petac_jobs.store.tables import Worker
from petac_models.runtimes.cuda import CudaFailure
from petac_worker.runner import Runner


def main(name: str, out_of_memory: bool) -> None:
    """Work until the supervisor stops. `out_of_memory` says that the kernel killed the last worker of this name."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd signals every process; the supervisor decides
    runner = Runner(open_site(Settings.model_validate(json.loads(sys.stdin.readline()))), name)
    Thread(target=_exit_with_supervisor, args=[runner], daemon=True).start()
    Thread(target=_exit_if_gpu_fails, args=[runner], daemon=True).start()
    settings = runner.site.settings
    _sign_out(runner)
    leases.recover(runner.site, dead_worker=name, out_of_memory=out_of_memory)
    for model in settings.models.values():
        runner.model(model)
    repeat("heartbeat", runner.heartbeat, settings.tick_s / 2)

    # Work then goes on, if slowly, while the broker is away.
    repeat("looking for work", partial(runner.run, None), settings.lease_s)
    app = celery_app(settings)

    @app.task(name=TASK)
    def run_job(job_id: str | None) -> None:
        try:
            runner.run(job_id)
        except Exception as error:  # Celery would log its text. The lease brings the job back.
            log("task interrupted", error)

    # The solo pool is enough, since the supervisor and the lease do what a pool of processes would. Celery's event loop
    # is off because, with this pool, it never reconnects to a Redis that died during a task.
    alone = {"without_mingle": True, "without_gossip": True, "without_heartbeat": True}
    gc.freeze()  # otherwise each full collection walks all the libraries' objects
    app.WorkController(hostname=name, pool_cls="solo", concurrency=1, use_eventloop=False, **alone).start()


def _exit_with_supervisor(runner: Runner) -> None:
    try:
        while os.read(sys.stdin.fileno(), 1):  # a buffered read would hold a lock that the interpreter needs to exit
            pass
        signal.alarm(10)  # in case the database does not answer
        runner.stop()
        _sign_out(runner)
    finally:
        os._exit(0)


def _exit_if_gpu_fails(runner: Runner) -> None:
    """End the process once its attempt is recorded. The supervisor starts another, which must pass the self-test."""
    runner.gpu_failed.wait()
    try:
        with runner.busy:
            runner.stop()
            _sign_out(runner)
    finally:
        os._exit(1)


def _sign_out(runner: Runner) -> None:
    with runner.site.db.write() as session:
        session.execute(delete(Worker).filter_by(name=runner.name))


if __name__ == "__main__":
    start_logging()
    try:
        main(sys.argv[1], AFTER_OUT_OF_MEMORY in sys.argv)
    except Exception as error:
        # A refusal here is about the settings, a model or the GPU, and says nothing of a patient.
        log("worker stopped", error, detail=str(error) if isinstance(error, Refusal | CudaFailure) else None)
    sys.exit(1)
