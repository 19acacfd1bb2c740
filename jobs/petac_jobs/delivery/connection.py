"""What sending by STOW-RS and by C-STORE have in common."""

import ssl
from functools import cache

from petac_jobs.settings.schema import Destination

NO_ANSWER = "no_answer"  # the code of a failure after which the destination may or may not have stored the images


@cache  # loading the system's authorities takes longer than sending a small series
def client_context(destination: Destination) -> ssl.SSLContext:
    """Return the TLS context for a destination, whose certificate and name are always checked."""
    context = ssl.create_default_context(cafile=destination.tls_ca)
    if destination.tls_cert:
        context.load_cert_chain(destination.tls_cert, destination.tls_key, password="")
    return context
