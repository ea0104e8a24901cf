// A Payload project with two tenants. It writes each tenant's API key to accounts.json.
import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { Readable } from "node:stream";

import { sqliteAdapter } from "@payloadcms/db-sqlite";
import { mcpPlugin } from "@payloadcms/plugin-mcp";
import { buildConfig, getPayload, handleEndpoints } from "payload";

const inOwnTenant = ({ req }) => Boolean(req.user) && { tenant: { equals: req.user.tenant } };
const isSignedIn = ({ req }) => Boolean(req.user);
const setTenant = ({ data, operation, req }) => (operation === "create" ? { ...data, tenant: req.user.tenant } : data);

function defineCollection(slug, fields, access = {}) {
  return {
    slug,
    fields: [...fields, { name: "tenant", type: "text", access: { update: () => false } }],
    hooks: { beforeChange: [setTenant] },
    access: { create: isSignedIn, read: inOwnTenant, update: inOwnTenant, delete: inOwnTenant, ...access },
  };
}

// Payload's default access rule is `isSignedIn`, so this is what a project gets if it omits the rule.
const commentAccess = process.argv.includes("default-comment-update") ? { update: isSignedIn } : {};
const title = { name: "title", type: "text", required: true };
const post = { name: "post", type: "relationship", relationTo: "posts", required: true };
const config = buildConfig({
  secret: randomUUID(),
  telemetry: false,
  typescript: { autoGenerate: false },
  db: sqliteAdapter({ client: { url: "file:payload.db" } }),
  collections: [
    { slug: "users", auth: true, fields: [{ name: "tenant", type: "text" }] },
    defineCollection("posts", [title, { name: "content", type: "textarea" }]),
    defineCollection("categories", [title, { name: "description", type: "textarea" }]),
    defineCollection("comments", [post, { name: "body", type: "textarea", required: true }], commentAccess),
  ],
  plugins: [
    mcpPlugin({ collections: { posts: { enabled: true }, categories: { enabled: true }, comments: { enabled: true } } }),
  ],
});

const payload = await getPayload({ config });
const accounts = {};
for (const [role, tenant] of Object.entries({ owner: "acme", outsider: "globex" })) {
  const data = { email: `${role}@${tenant}.example`, password: randomUUID(), tenant };
  const user = await payload.create({ collection: "users", data });
  const all = { find: true, create: true, update: true, delete: true };
  accounts[role] = { token: randomUUID() };
  await payload.create({
    collection: "payload-mcp-api-keys",
    data: { user: user.id, enableAPIKey: true, apiKey: accounts[role].token, posts: all, categories: all, comments: all },
  });
}
writeFileSync("accounts.json", JSON.stringify(accounts));

// As under Next.js: its route calls `handleEndpoints`, and its server only logs an unhandled rejection.
process.on("unhandledRejection", console.error);
createServer(async (incoming, outgoing) => {
  const { method, headers } = incoming;
  const body = ["GET", "HEAD"].includes(method) ? undefined : Buffer.concat(await incoming.toArray());
  const request = new Request(`http://127.0.0.1:${process.env.PORT}${incoming.url}`, { method, headers, body });
  const response = await handleEndpoints({ config, request });
  outgoing.writeHead(response.status, Object.fromEntries(response.headers));
  Readable.from(response.body ?? []).pipe(outgoing);
}).listen(Number(process.env.PORT), "127.0.0.1");
