"""The containers' health check: `health.py gateway` or `health.py worker`. Exits with 0 if all is well."""

import socket
import sys

import httpx

from petac_jobs.queue.broker import live_workers
from petac_jobs.settings.loading import load_settings
from petac_jobs.site import open_site

settings = load_settings()
if sys.argv[1] == "gateway":
    # The certificate is for the name that others use, and this asks only whether the gateway answers.
    url = f"{'https' if settings.tls_cert else 'http'}://127.0.0.1:{settings.port}/healthz"
    httpx.get(url, verify=False, trust_env=False).raise_for_status()
else:
    with open_site(settings).db.read() as session:
        if not any(worker.name.endswith(f"@{socket.gethostname()}") for worker in live_workers(session)):
            sys.exit("No worker of this container has a working model.")
