// Notes on version 1 of the TypeScript SDK, with a session table, express-rate-limit and pino-http.
// With the argument "insecure", sessions have no owner, the limit is per address, and headers are logged.
import { randomUUID } from "node:crypto";
import { appendFileSync } from "node:fs";
import { InMemoryEventStore } from "@modelcontextprotocol/sdk/examples/shared/inMemoryEventStore.js";
import { InvalidTokenError } from "@modelcontextprotocol/sdk/server/auth/errors.js";
import { requireBearerAuth } from "@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js";
import { createMcpExpressApp } from "@modelcontextprotocol/sdk/server/express.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { rateLimit } from "express-rate-limit";
import { pinoHttp } from "pino-http";
import { z } from "zod";

const { PORT, ISSUER_PORT, EXAMPLE_SECRET } = process.env;
const isInsecure = process.argv.includes("insecure");
const url = `http://127.0.0.1:${PORT}/mcp`;
const issuer = `http://127.0.0.1:${ISSUER_PORT}`;
const notes = new Map();
const keys = new Map();
const sessions = new Map();
const editTools = [];

async function verifyAccessToken(token) {
  const headers = { authorization: `Basic ${btoa(`notes-server:${EXAMPLE_SECRET}`)}` };
  const response = await fetch(`${issuer}/token/introspection`, { method: "POST", headers, body: new URLSearchParams({ token }) });
  const claims = await response.json();
  if (!claims.active || claims.aud !== url) throw new InvalidTokenError("The token is not valid.");
  return { token, clientId: claims.client_id, scopes: claims.scope.split(" "), expiresAt: claims.exp, extra: claims };
}

function buildServer() {
  const server = new McpServer({ name: "notes", version: "1.0.0" }, { capabilities: { logging: {} } });
  const addTool = (name, inputSchema, handler) =>
    server.registerTool(name, { inputSchema }, async (input, { authInfo: { extra: claims }, requestId }) => {
      const note = notes.get(input.note_id);
      if (input.note_id !== undefined && note?.tenant !== claims.tenant) throw new Error("No such note.");
      const result = await handler(input, { note, tenant: claims.tenant, requestId });
      const entry = { ...claims, time: Date.now() / 1000, outcome: "done", tool: name, note: result.id };
      appendFileSync("audit.jsonl", `${JSON.stringify(entry)}\n`);
      return { content: [{ type: "text", text: JSON.stringify(result) }] };
    });
  const note_id = z.string();

  addTool("add_note", { title: z.string(), body: z.string(), request_key: z.string().min(16) }, (input, { tenant }) => {
    const [key, payload] = [`${tenant} ${input.request_key}`, JSON.stringify([input.title, input.body])];
    if (!keys.has(key)) {
      const note = { id: randomUUID(), tenant, title: input.title, body: input.body, published: 0 };
      notes.set(note.id, note);
      keys.set(key, { payload, note });
    }
    if (keys.get(key).payload !== payload) throw new Error("That request_key was used for another note.");
    return keys.get(key).note;
  });
  addTool("get_note", { note_id }, (_, { note }) => note);
  addTool("search_notes", { query: z.string() }, ({ query }, { tenant }) =>
    [...notes.values()].filter((note) => note.tenant === tenant && note.title.includes(query)),
  );
  editTools.push(addTool("edit_note", { note_id, body: z.string() }, ({ body }, { note }) => Object.assign(note, { body })));
  addTool("publish_note", { note_id, channel: z.string() }, async ({ channel }, { note, requestId }) => {
    const requestedSchema = { type: "object", properties: { confirm: { type: "boolean" } }, required: ["confirm"] };
    const elicitation = { message: `Publish ${note.id} on ${channel}?`, requestedSchema };
    const response = await server.server.elicitInput(elicitation, { relatedRequestId: requestId, timeout: 3000 });
    if (response.action !== "accept" || !response.content.confirm) throw new Error("The user did not approve.");
    note.published += 1;
    return note;
  });
  return server;
}

async function handleRequest(request, response) {
  const owner = request.auth.clientId;
  const id = request.get("mcp-session-id");
  let session = sessions.get(id);
  if (id && !(session && (isInsecure || session.owner === owner))) return response.sendStatus(404);
  if (!session) {
    const transport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      eventStore: new InMemoryEventStore(),
      onsessioninitialized: (sessionId) => sessions.set(sessionId, session),
      onsessionclosed: (sessionId) => sessions.delete(sessionId),
    });
    session = { owner, transport };
    await buildServer().connect(transport);
  }
  await session.transport.handleRequest(request, response, request.body);
}

const metadata = "/.well-known/oauth-protected-resource/mcp";
const requestLog = pinoHttp({
  redact: isInsecure ? [] : ["req.headers.authorization", "req.url", "req.query"],
  customSuccessObject: ({ auth, body }, _, entry) => ({ ...entry, tenant: auth?.extra.tenant, actor: auth?.clientId, tool: body?.params?.name }),
});
createMcpExpressApp()
  .use(requestLog)
  .get(metadata, (_, response) => response.json({ resource: url, authorization_servers: [issuer] }))
  .all("/edit-tool", ({ method }, response) => {
    for (const tool of editTools) tool.update({ enabled: method === "PUT" });
    response.sendStatus(204);
  })
  .all(
    "/mcp",
    requireBearerAuth({ verifier: { verifyAccessToken }, resourceMetadataUrl: new URL(metadata, url).href }),
    rateLimit({ limit: 100, windowMs: 4000, ...(isInsecure ? {} : { keyGenerator: ({ auth }) => auth.extra.tenant }) }),
    handleRequest,
  )
  .listen(Number(PORT), "127.0.0.1");
