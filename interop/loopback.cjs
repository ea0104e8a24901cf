// Preloaded into Node programs that would listen on every interface, or fetch from the internet.
const net = require("node:net");

const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port, ...rest) {
  return listen.call(this, Number(port), "127.0.0.1", ...rest.filter((argument) => typeof argument === "function"));
};

globalThis.fetch = async () => {
  throw new Error("fetch is disabled");
};
