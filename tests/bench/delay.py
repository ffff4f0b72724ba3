"""delay.py SECONDS COMMAND...: run a command, with each byte to and from it so much later."""

import os
import queue
import subprocess
import sys
import threading
import time


def carry(source, sink, seconds):
    under_way = queue.SimpleQueue()

    def read():
        while data := os.read(source, 1 << 20):
            under_way.put((time.monotonic() + seconds, data))
        under_way.put(None)

    threading.Thread(target=read, daemon=True).start()
    with sink:
        for due, data in iter(under_way.get, None):
            time.sleep(max(0, due - time.monotonic()))
            sink.write(data)
            sink.flush()


if __name__ == "__main__":
    delay = float(sys.argv[1])
    child = subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    threading.Thread(target=carry, args=(0, child.stdin, delay), daemon=True).start()
    carry(child.stdout.fileno(), sys.stdout.buffer, delay)
    os._exit(0)
