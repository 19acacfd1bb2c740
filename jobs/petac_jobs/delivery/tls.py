"""TLS towards a destination. Its certificate and name are always checked."""

import ssl
from functools import cache

from petac_jobs.settings.routing import Destination


@cache  # loading the system's authorities takes longer than sending a small series
def client_context(destination: Destination) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=destination.tls_ca)
    if destination.tls_cert:
        context.load_cert_chain(destination.tls_cert, destination.tls_key, password="")
    return context
