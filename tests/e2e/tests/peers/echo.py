"""A WSGI app that says what it saw."""

import json


def app(environ, start_response):
    seen = {
        "method": environ["REQUEST_METHOD"],
        "target": environ["RAW_URI"],
        "action": environ.get("HTTP_SOAPACTION"),
        "body": environ["wsgi.input"].read().decode(),
        "local": environ["REMOTE_ADDR"] == "127.0.0.1",
        # gunicorn believes X-Forwarded-Proto only from 127.0.0.1.
        "scheme": environ["wsgi.url_scheme"],
    }
    body = json.dumps(seen).encode()
    cookies = [("Set-Cookie", f"c{number}=1") for number in range(150)]
    start_response("200 OK", [("X-Trace-ID", "1"), ("Content-Length", str(len(body))), *cookies])
    return [body]
