"""A service that knows nothing of lameduck, and that SIGTERM ends at once. It has a job that can be switched off.

usage: server.py LEDGER

At its end it prints how long after its last reply the signal came.
"""

import os
import signal
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

ledger = open(sys.argv[1], "a", buffering=1)
last_reply = time.monotonic()
jobs_run = True


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        global last_reply, jobs_run
        url = urlsplit(self.path)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        self.rfile.read(int(self.headers.get("content-length", 0)))
        if url.path == "/work":
            ledger.write(query["id"] + "\n")
            time.sleep(int(query["ms"]) / 1000)
            last_reply = time.monotonic()
        elif url.path in ("/jobs/stop", "/jobs/start"):
            jobs_run = url.path == "/jobs/start"
        elif url.path == "/jobs":
            return self.answer(200 if jobs_run else 409)
        elif url.path != "/healthz":
            return self.answer(404)
        self.answer(200)

    do_POST = do_GET

    def answer(self, status):
        self.send_response(status)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def end(*_):
    print(f"signalled {time.monotonic() - last_reply:.3f} s after the last reply; jobs run: {jobs_run}", flush=True)
    os._exit(0)


signal.signal(signal.SIGTERM, end)
ThreadingHTTPServer.request_queue_size = 128
server = ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler)
threading.Thread(target=server.serve_forever).start()
signal.pause()
