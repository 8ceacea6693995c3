"""For uvicorn. Any path is a WebSocket that echoes."""

import asyncio
from urllib.parse import parse_qsl

import release


async def app(scope, receive, send):
    if scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        while (message := await receive())["type"] == "websocket.receive":
            await send({"type": "websocket.send", "text": message["text"]})
    elif scope["type"] == "http":
        query = dict(parse_qsl(scope["query_string"].decode()))
        while (await receive()).get("more_body"):
            pass
        if scope["path"] == "/work":
            release.note(query["id"])
            await asyncio.sleep(int(query["ms"]) / 1000)
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"0")]})
        await send({"type": "http.response.body"})
