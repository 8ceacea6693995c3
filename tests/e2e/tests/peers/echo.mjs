// Says what it saw. usage: node echo.mjs PORT
import { createServer } from "node:http";
import { argv } from "node:process";
import { text } from "node:stream/consumers";

const server = createServer(async (request, response) => {
  const body = await text(request);
  response.setHeader("X-Trace-ID", "1");
  response.setHeader("Set-Cookie", Array.from({ length: 150 }, (_, number) => `c${number}=1`));
  response.end(
    JSON.stringify({
      method: request.method,
      target: request.url,
      action: request.rawHeaders.find((name) => name.toLowerCase() === "soapaction"),
      body,
      trailers: request.trailers,
      local: request.socket.remoteAddress === "127.0.0.1",
    }),
  );
});
server.listen(Number(argv[2]), "127.0.0.1");
