// Preloaded into a Node server that logs no request bodies, to append each of them to `requests.log`.
const { appendFileSync } = require("node:fs");
const { IncomingMessage } = require("node:http");

const push = IncomingMessage.prototype.push;
IncomingMessage.prototype.push = function (chunk, ...rest) {
  appendFileSync("requests.log", chunk ?? "\n");
  return push.call(this, chunk, ...rest);
};
