"""A small HTTPS server on loopback that keeps its files in memory, and can be made to misbehave.

It passes for XRootD's, which replaces a file on any PUT or MOVE, unless `is_xrootd` is unset.
"""

import ssl
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        server, path = self.server, unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.requests.append((self.command, path))
        server.credentials.add((self.headers["Authorization"], bool(self.connection.getpeercert())))
        status, headers, data = server.interfere(self.command, path) or self._serve(path, body)
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data)
        self.close_connection = "Content-Length" in headers  # it is cut short

    do_GET = do_HEAD = do_PUT = do_MOVE = do_DELETE = answer

    def version_string(self):
        return "XrootD/v5.9.0" if self.server.is_xrootd else "WebDAV"

    def _within(self, path):
        return [each for each in [*self.server.files] if f"{each}/".startswith(f"{path}/")]

    def _serve(self, path, body):
        files = self.server.files
        if self.command == "PUT":
            files[path] = self.server.stored(body)
        elif not self._within(path):
            return 404, {}, b""
        elif self.command == "MOVE":
            target = unquote(urlsplit(self.headers["Destination"]).path)
            if self._within(target) and target not in files:
                return 500, {}, b"Unable to rename; directory not empty"
            if target in files and not self.server.is_xrootd and self.headers["Overwrite"] == "F":
                return 412, {}, b""
            for each in self._within(path):
                files[target + each.removeprefix(path)] = files.pop(each)
        elif path not in files:
            return 200 if self.command == "HEAD" else 500, {}, b""
        elif self.command == "DELETE":
            del files[path]
        else:
            digest = {"Digest": f"adler32={zlib.adler32(files[path]):08x}"}
            return 200, digest if self.server.has_checksums else {}, files[path]
        return 201, {}, b""

    def log_message(self, *_):
        pass


class WebServer(ThreadingHTTPServer):
    """`interfere(method, path)` may return a status, headers and a body to answer with."""

    block_on_close = False
    has_checksums = is_xrootd = True

    def __init__(self, authority, identity):
        super().__init__(("127.0.0.1", 0), _Handler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(identity)
        context.load_verify_locations(capath=authority.trusted)
        context.verify_mode = ssl.CERT_OPTIONAL
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.files, self.requests, self.credentials = {}, [], set()
        self.interfere, self.stored = lambda *_: None, bytes
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def url(self, name, scheme="davs"):
        return f"{scheme}://{self.host}/{name}"

    def handle_error(self, *_):
        pass

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
