"""A program that stands for the network in front of one sshd: it counts connections and cuts them.

Usage: cutting_relay.py PORT SERVER_ADDRESS SERVER_PORT PLAN

PLAN is a JSON file that may appear later. For "up" and "down" it has the bytes, counted from then
on over all connections, after which one is cut. Each event is printed as a line.
"""

import contextlib
import json
import math
import os
import select
import socket
import sys
import threading


class Relay:
    def __init__(self, server, plan):
        self._server, self._plan = server, plan
        self._cuts = None
        self._carried = {"up": 0, "down": 0}
        self._clients = set()
        self._lock = threading.Lock()

    def serve(self, port):
        listener = socket.create_server(("127.0.0.1", port))
        _say("listening")
        while True:
            client = listener.accept()[0]
            with self._lock:
                _say(f"connections {1 + sum(map(_is_open, self._clients))}")
                self._clients.add(client)
            threading.Thread(target=self._connect, args=(client,)).start()

    def _connect(self, client):
        with contextlib.suppress(OSError), socket.create_connection(self._server) as server:
            back = threading.Thread(target=self._carry, args=("down", server, client))
            back.start()
            self._carry("up", client, server)
            back.join()
        with self._lock:
            self._clients.remove(client)
            client.close()

    def _carry(self, way, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                count, is_cut = self._allow(way, len(data))
                sink.sendall(data[:count])
                if is_cut:
                    break
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _allow(self, way, size):
        """How many of so many bytes pass, and whether the cut comes after them."""
        with self._lock:
            if self._cuts is None:
                if not os.path.exists(self._plan):
                    return size, False
                with open(self._plan) as file:
                    self._cuts = json.load(file)
            left = min(self._cuts[way], default=math.inf) - self._carried[way]
            self._carried[way] += min(size, left)
            if size >= left:
                self._cuts[way].remove(self._carried[way])
                _say(f"cut {way}")
            return min(size, left), size >= left


def _is_open(client):
    """The kernel knows of a hang-up before the thread that reads from it does."""
    poller = select.poll()
    poller.register(client, select.POLLRDHUP)
    return not poller.poll(0)


def _say(event):
    print(event, flush=True)


if __name__ == "__main__":
    port, address, server_port, plan = sys.argv[1:]
    Relay((address, int(server_port)), plan).serve(int(port))
