"""A stand-in for an ARC CE on loopback: its REST interface, with jobs that it really runs.

Version 1.0 gives one item by itself and an empty list as nothing; 1.1 always gives lists. As on a
real server, a refusal is a 201, a file is never shortened, and `info` lags behind the listing.
"""

import contextlib
import json
import os
import re
import signal
import ssl
import subprocess
import tempfile
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlsplit

from servers.arc_pki import Authority

ENDED = ("FINISHED", "FAILED", "KILLED")
_ALLOW_PROXIES = 0x40
_TEXT = r'"(?:[^"]|"")*"'


@cache
def _authority():
    folder = tempfile.TemporaryDirectory(prefix="gk-pki-")
    pki = Authority(Path(folder.name))
    pki.host("localhost")
    return pki, folder


def authority():
    return _authority()[0]


def information(queues):
    def share(queue, vo):
        name = f"{queue}_{vo}" if vo else queue
        figures = {"MaxWallTime": "7200", "FreeSlots": "1" if vo else "4", "WaitingJobs": "0"}
        links = {"Associations": {"ExecutionEnvironmentID": "urn:nodes"}}
        named = {"ID": f"urn:{name}", "Name": name, "MappingQueue": queue}
        return {**named, "ServingState": "production", **figures, **links}

    nodes = {"ID": "urn:nodes", "OSName": "almalinux", "MainMemorySize": "16000"}
    manager = {
        "ID": "urn:manager",
        "ProductName": "slurm",
        "TotalLogicalCPUs": "4",
        "ExecutionEnvironments": {"ExecutionEnvironment": nodes},
        "ApplicationEnvironments": {"ApplicationEnvironment": {"ID": "urn:a", "AppName": "ENV/PY"}},
    }
    shares = [share(queue, vo) for queue in queues for vo in ("biomed", "")]
    service = {"ID": "urn:service", "ComputingShare": shares, "ComputingManager": manager}
    return {"Domains": {"AdminDomain": {"Name": "SITE", "Services": {"ComputingService": service}}}}


class ArcStandIn:
    """`intercept(request)` may answer a request itself, and then returns True.

    Unless `shares_folder`, a job's files show only once it has ended. `requests` has who asked what.
    """

    def __init__(self, folder, version="1.0", shares_folder=True):
        self.folder, self.version, self.shares_folder = folder, version, shares_folder
        self.queues, self.tokens, self.most_jobs = ["grid"], {}, 1000
        self.jobs, self.created, self.requests = {}, [], []
        self.intercept, self.runs_jobs = lambda request: False, True
        self.lock = threading.RLock()
        pki = authority()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pki.folder / "localhost.pem", pki.folder / "localhost.key")
        context.load_verify_locations(capath=pki.trusted)
        context.verify_mode = ssl.CERT_OPTIONAL
        context.verify_flags |= _ALLOW_PROXIES
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Request)
        self._server.socket = context.wrap_socket(
            self._server.socket, server_side=True, do_handshake_on_connect=False
        )
        self._server.arc, self._server.block_on_close = self, False
        self.url = f"https://localhost:{self._server.server_port}/arex"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        for job in self.created:
            self.end(job, "KILLED")
            if job.process:
                job.process.wait(60)

    def create(self, owner, text):
        """Returns the record of the answer."""
        relations = re.findall(rf"\((\w+)=((?:{_TEXT}|\((?:{_TEXT}| )*\)| )*)\)", text)
        asked = {
            key: [each[1:-1].replace('""', '"') for each in re.findall(_TEXT, value)]
            for key, value in relations
        }
        if asked["queue"][0] not in self.queues:
            return {"status-code": "500", "reason": "Requested queue does not match"}
        if len(self.jobs) >= self.most_jobs:
            return {"status-code": "500", "reason": "No more jobs allowed"}
        job = SimpleNamespace(id=os.urandom(6).hex(), owner=owner, text=text, asked=asked)
        job.state, job.failure, job.process = "PREPARING", "", None
        job.name, job.folder = asked["jobname"][0], self.folder / job.id
        job.folder.mkdir(parents=True)
        self.jobs[job.id] = job
        self.created.append(job)
        return {"status-code": "201", "reason": "Created", "id": job.id}

    def start_if_whole(self, job):
        inputs = dict(zip(job.asked["inputfiles"][::2], job.asked["inputfiles"][1::2]))
        paths = {job.folder / name: size for name, size in inputs.items()}
        is_whole = all(p.exists() and s in ("", str(p.stat().st_size)) for p, s in paths.items())
        if is_whole and job.state == "PREPARING" and self.runs_jobs:
            out, errors = (job.folder / job.asked[each][0] for each in ("stdout", "stderr"))
            with out.open("wb") as stdout, errors.open("wb") as stderr:
                job.process = subprocess.Popen(
                    [*job.asked["executable"], *job.asked["arguments"]],
                    cwd=job.folder,
                    env={"PATH": os.environ["PATH"], "X509_USER_PROXY": "/keyless"},
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    start_new_session=True,
                )
            job.state = "RUNNING"

    def update(self, job):
        if job.state == "RUNNING" and (status := job.process.poll()) is not None:
            job.state = "FAILED" if status else "FINISHED"
            job.failure = f"LRMS error: ({status}) Job failed" if status else ""

    def end(self, job, state, failure=""):
        """It does not wait for the job's processes."""
        with self.lock:
            if job.state == "RUNNING":
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(job.process.pid, signal.SIGTERM)
            if job.state not in ENDED:
                job.state, job.failure = state, failure


class _Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError):
            self.connection.do_handshake()
            super().handle()

    def answer(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)
        return True

    def do_GET(self):
        arc = self.arc = self.server.arc
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        subject = (self.connection.getpeercert() or {}).get("subject")
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        self.owner = subject[1][0][1] if subject else arc.tokens.get(token)
        arc.requests.append((self.owner, self.command, self.path))
        if not arc.intercept(self):
            self.serve()

    do_POST = do_PUT = do_GET

    def serve(self):
        arc, url = self.arc, urlsplit(self.path)
        parts, query = unquote(url.path).split("/")[3:], dict(parse_qsl(url.query))
        if not self.owner:
            return self.answer(403)
        if not parts:
            return self._list(200, "version", ["1.0", "1.1"][: 1 + (arc.version == "1.1")])
        if parts[0] not in ("1.0", arc.version):
            return self.answer(404)
        if parts[1:] == ["info"]:
            return self.answer(200, information(arc.queues))
        with arc.lock:
            self.jobs = {key: job for key, job in arc.jobs.items() if job.owner == self.owner}
            for job in self.jobs.values():
                arc.update(job)
            if parts[1:] == ["jobs"]:
                return self._jobs(query)
            if job := self.jobs.get(parts[2]):
                return self._file(job, parts[3], "/".join(parts[4:]))
        return self.answer(404)

    def _list(self, status, name, items):
        if self.arc.version == "1.0" and len(items) < 2:
            return self.answer(status, {name: items[0]} if items else b"")
        return self.answer(status, {name: items})

    def _jobs(self, query):
        if self.command == "GET":
            jobs = (job for job in self.jobs.values() if job.state in query["state"].split(","))
            return self._list(200, "job", [{"id": job.id, "state": job.state} for job in jobs])
        if query["action"] == "new":
            text = self.body.decode()
            texts = text[2:-1].split(")(&") if text.startswith("+") else [text]
            return self._list(201, "job", [self.arc.create(self.owner, each) for each in texts])
        assert self.headers["Content-Type"] == "application/json"
        ids = [each["id"] for each in json.loads(self.body)["job"]]
        return self._list(
            201, "job", [{"id": key, **self._act(query["action"], key)} for key in ids]
        )

    def _act(self, action, key):
        if not (job := self.jobs.get(key)):
            return {"status-code": "404"}
        if action == "info":
            known = {"Name": job.name, "ExecutionNode": "wn7"} if job.state == "RUNNING" else {}
            activity = {"State": [f"arcrest:{'RUNNING' if known else 'ACCEPTED'}"], **known}
            return {"status-code": "200", "info_document": {"ComputingActivity": activity}}
        if action == "kill":
            self.arc.end(job, "KILLED")
        elif job.state in ENDED:
            del self.arc.jobs[key]
        return {"status-code": "202"}

    def _file(self, job, part, name):
        if part == "diagnose":
            text = {"failed": job.failure, "description": job.text}[name]
            return self.answer(200, text.encode()) if text else self.answer(404)
        path = job.folder / name
        if self.command == "PUT":
            path.parent.mkdir(exist_ok=True)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(self.body)
            self.arc.start_if_whole(job)
            return self.answer(200)
        if not path.exists() or not (self.arc.shares_folder or job.state in ENDED):
            return self.answer(404)
        if path.is_dir():
            return self._list(200, "file", sorted(os.listdir(path)))
        start, data = int(self.headers.get("Range", "bytes=0-")[6:-1]), path.read_bytes()
        if start >= max(1, len(data)):
            return self.answer(416)
        return self.answer(206 if start else 200, data[start:])
