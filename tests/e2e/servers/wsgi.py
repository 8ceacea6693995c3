"""For gunicorn."""

import time
from urllib.parse import parse_qsl

import release


def app(environ, start_response):
    query = dict(parse_qsl(environ["QUERY_STRING"]))
    environ["wsgi.input"].read()
    if environ["PATH_INFO"] == "/work":
        release.note(query["id"])
        time.sleep(int(query["ms"]) / 1000)
    start_response("200 OK", [("content-length", "0")])
    return []
