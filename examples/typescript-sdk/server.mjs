// Tasks on the official TypeScript SDK. It verifies JWTs locally, so it does not detect revocation.
import { randomUUID } from "node:crypto";
import { appendFileSync } from "node:fs";
import { createMcpExpressApp, mcpAuthMetadataRouter, requireBearerAuth } from "@modelcontextprotocol/express";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { createMcpHandler, McpServer, OAuthError, OAuthErrorCode } from "@modelcontextprotocol/server";
import { createRemoteJWKSet, jwtVerify } from "jose";
import { z } from "zod";

const { PORT = 9100, ISSUER_PORT = 9000 } = process.env;
const CALLS_PER_WINDOW = 100;
const WINDOW_MS = 5000;
const url = new URL(`http://127.0.0.1:${PORT}/mcp`);
const issuer = `http://127.0.0.1:${ISSUER_PORT}`;
const oauthMetadata = await (await fetch(`${issuer}/.well-known/openid-configuration`)).json();
const keys = createRemoteJWKSet(new URL(oauthMetadata.jwks_uri));
const tasks = [];
const windows = new Map();

const writeLog = ({ tenant, client_id, aud, exp }, entry) =>
  appendFileSync("audit.jsonl", `${JSON.stringify({ time: Date.now() / 1000, tenant, client_id, aud, exp, ...entry })}\n`);

async function verifyAccessToken(token) {
  const { payload } = await jwtVerify(token, keys, { issuer }).catch(() => {
    throw new OAuthError(OAuthErrorCode.InvalidToken, "The token is not valid.");
  });
  const scopes = payload.scope?.split(" ") ?? [];
  return { token, scopes, clientId: payload.client_id, expiresAt: payload.exp, resource: new URL(payload.aud), extra: payload };
}

function limitRate(request, response, next) {
  const claims = request.auth.extra;
  if (!(windows.get(claims.tenant)?.endTime > Date.now())) windows.set(claims.tenant, { endTime: Date.now() + WINDOW_MS, calls: 0 });
  const window = windows.get(claims.tenant);
  if (++window.calls <= CALLS_PER_WINDOW) return next();
  writeLog(claims, { outcome: "throttled" });
  response.set("Retry-After", Math.ceil((window.endTime - Date.now()) / 1000)).sendStatus(429);
}

function buildServer({ authInfo: { extra: claims } }) {
  const server = new McpServer({ name: "tasks", version: "1.0.0" });
  const getTenantTasks = () => tasks.filter((task) => task.tenant === claims.tenant);
  const addTool = (name, description, input, handler) =>
    server.registerTool(name, { description, inputSchema: z.object(input) }, async (args) => {
      const result = handler(args);
      writeLog(claims, { tool: name, outcome: result ? "done" : "denied", note: result?.id, title: result?.title });
      return { content: [{ type: "text", text: result ? JSON.stringify(result) : "No such task." }], isError: !result };
    });

  addTool("create_task", "Create a task.", { title: z.string().max(200), details: z.string() }, (task) => {
    tasks.push({ id: randomUUID(), tenant: claims.tenant, ...task });
    return tasks.at(-1);
  });
  addTool("get_task", "Read one task.", { id: z.string() }, ({ id }) => getTenantTasks().find((task) => task.id === id));
  addTool("list_tasks", "List tasks, twenty at a time.", { after: z.number().int().min(0).default(0) }, ({ after }) => ({
    tasks: getTenantTasks().slice(after, after + 20),
    next: getTenantTasks().length > after + 20 ? after + 20 : null,
  }));
  return server;
}

const requiredScopes = ["notes:read", "notes:write"];
const resourceMetadataUrl = `${url.origin}/.well-known/oauth-protected-resource/mcp`;
const authenticate = requireBearerAuth({ verifier: { verifyAccessToken }, requiredScopes, resourceMetadataUrl, expectedResource: url });
const handleRequest = toNodeHandler(createMcpHandler(buildServer));

createMcpExpressApp()
  .use(mcpAuthMetadataRouter({ oauthMetadata, resourceServerUrl: url, scopesSupported: requiredScopes }))
  .all("/mcp", authenticate, limitRate, (request, response) => handleRequest(request, response, request.body))
  .listen(Number(PORT), "127.0.0.1");
