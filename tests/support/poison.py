"""An input that really ends, or hangs, the worker process that opens it, as a crashing codec would."""

from petac_jobs.versions import content_name

HOOK = """
import os, signal, sys, time

def on_open(event, arguments):
    if event == "open" and (name := os.path.basename(str(arguments[0]))) in {effects}:
        os.kill(os.getpid(), signal.SIGKILL) if {effects}[name] == "kill" else time.sleep(3600)

if "petac_worker.celery_worker" in sys.orig_argv:
    sys.addaudithook(on_open)
"""


def poisoned_environment(folder, **files):
    """The variables for workers on which the file `kill` has that effect, and likewise the file `hang`."""
    folder.mkdir(parents=True)
    effects = {content_name(file): effect for effect, file in files.items()}
    (folder / "sitecustomize.py").write_text(HOOK.format(effects=effects))
    return {"PYTHONPATH": str(folder)}
