"""A BOINC project's web server, on loopback: files by GET, and the programs in cgi-bin by POST."""

import os
import subprocess
import sys
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class Handler(SimpleHTTPRequestHandler):
    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"]))
        variables = {"REMOTE_ADDR": "127.0.0.1", "CONTENT_LENGTH": str(len(request))}
        answer = subprocess.run(
            [f"./{os.path.basename(self.path)}"],
            cwd="cgi-bin",
            env={**os.environ, **variables},
            input=request,
            stdout=subprocess.PIPE,
            check=False,
        ).stdout
        self.send_response(200)
        self.end_headers()
        self.wfile.write(answer.partition(b"\n\n")[2])


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
