"""A stand-in on loopback for the archive's S3 buckets: enough of the protocol for s5cmd to list and fetch."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

_MODIFIED = "<LastModified>2025-01-01T00:00:00.000Z</LastModified>"


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        if self.server.answers or urlsplit(self.path).path != "/":  # s5cmd would retry its own for a minute
            self._reply(b"")

    def do_GET(self):
        url = urlsplit(self.path)
        bucket, _, key = unquote(url.path).strip("/").partition("/")
        objects = self.server.objects
        if key:
            self.server.fetched.append(key)
            self._reply(objects[bucket, key])
            return
        prefix = parse_qs(url.query)["prefix"][0]
        listed = "".join(
            f"<Contents><Key>{key}</Key>{_MODIFIED}<Size>{len(data)}</Size></Contents>"
            for (name, key), data in objects.items()
            if name == bucket and key.startswith(prefix)
        )
        self._reply(f"<ListBucketResult><IsTruncated>false</IsTruncated>{listed}</ListBucketResult>".encode())

    def do_CONNECT(self):
        """As the proxy for every other host, it notes what tried to leave the machine, and lets nothing through."""
        self.server.escaped.append(self.path)
        self.send_error(403)

    def _reply(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_buckets():
    """Fill the server's `objects` with bytes, by bucket and key. Without `answers`, its root hangs up."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.objects, server.fetched, server.escaped, server.answers = {}, [], [], True
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
