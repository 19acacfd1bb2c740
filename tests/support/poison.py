"""An input that really ends, or hangs, the worker process that opens it, as a crashing codec would."""

from petac_jobs.versions import content_name

HOOK = """
import os, pathlib, signal, sys, time

def on_open(event, arguments):
    if event == "open" and (name := os.path.basename(str(arguments[0]))) in {effects}:
        if {effects}[name] == "hang":
            time.sleep(3600)
        if {effects}[name] == "allocate":
            bytearray(1 << 60)
        if {effects}[name] == "gpu":
            return break_the_gpu_once()
        if {effects}[name] == "oom_kill":
            vmstat.write_text("oom_kill 8")
        os.kill(os.getpid(), signal.SIGKILL)

def break_the_gpu_once():
    from petac_models.model import CudaFailure, Model

    def fail(*arguments):
        raise CudaFailure("an illegal memory access was encountered")

    if not vmstat.with_name("broken").exists():
        vmstat.with_name("broken").touch()
        Model.predict = fail  # for as long as this process lives

vmstat = pathlib.Path(__file__).with_name("vmstat")
if "serve" in sys.orig_argv:
    from petac_jobs.queue import supervisor
    supervisor.VMSTAT = vmstat
if "petac_worker.celery_worker" in sys.orig_argv:
    sys.addaudithook(on_open)
"""


def poisoned_environment(folder, **files):
    """The variables for workers on which the file `kill` has that effect.

    Likewise `hang`, `allocate`, `oom_kill` and `gpu`.
    """
    folder.mkdir(parents=True)
    (folder / "vmstat").write_text("oom_kill 7")
    effects = {content_name(file): effect for effect, file in files.items()}
    (folder / "sitecustomize.py").write_text(HOOK.format(effects=effects))
    return {"PYTHONPATH": str(folder)}
