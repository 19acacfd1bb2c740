"""Self-signed certificates for 127.0.0.1."""

import ssl
import subprocess

from tests.support.processes import program


def certificate(folder, name):
    """The settings `tls_cert` and `tls_key`. The certificate is its own authority."""
    cert, key = folder / f"{name}.pem", folder / f"{name}.key"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *request.split(), "-subj", f"/CN={name}", "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return {"tls_cert": cert, "tls_key": key}


def serving(pair):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pair["tls_cert"], pair["tls_key"])
    return context
