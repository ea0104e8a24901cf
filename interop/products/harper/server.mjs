// Runs Harper with the application in tracker/, and writes the credentials of its two users to accounts.json.
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { setTimeout } from "node:timers/promises";

const { PORT, ADMIN_PORT } = process.env;
const adminPassword = randomUUID();
const config = {
  http: { port: `127.0.0.1:${PORT}`, securePort: null },
  operationsApi: { network: { port: `127.0.0.1:${ADMIN_PORT}`, securePort: null } },
  mqtt: { network: { port: null, securePort: null } },
  threads: { count: 1 },
  localStudio: { enabled: false },
  mcp: { application: { mountPath: "/mcp" } },
};
const env = {
  ...process.env,
  ROOTPATH: resolve("data"),
  HDB_ADMIN_USERNAME: "admin",
  HDB_ADMIN_PASSWORD: adminPassword,
  NODE_HOSTNAME: "localhost",
  HARPER_SET_CONFIG: JSON.stringify(config),
};
spawn("node", ["node_modules/harper/dist/bin/harper.js", "run", "tracker"], { env, stdio: "inherit" });

async function runOperation(operation) {
  const response = await fetch(`http://127.0.0.1:${ADMIN_PORT}`, {
    method: "POST",
    headers: { "content-type": "application/json", authorization: `Basic ${btoa(`admin:${adminPassword}`)}` },
    body: JSON.stringify(operation),
  });
  if (!response.ok) throw new Error(`${operation.operation}: ${await response.text()}`);
  return true;
}

while (!(await runOperation({ operation: "describe_table", table: "Note" }).catch(() => false))) await setTimeout(500);
const all = { read: true, insert: true, update: true, delete: true, attribute_permissions: [] };
await runOperation({ operation: "add_role", role: "agent", permission: { data: { tables: { Ticket: all, Note: all } } } });
const accounts = {};
for (const [role, username] of Object.entries({ owner: "acme", outsider: "globex" })) {
  const password = randomUUID();
  await runOperation({ operation: "add_user", role: "agent", username, password, active: true });
  accounts[role] = { sign_in: "basic", token: btoa(`${username}:${password}`) };
}
writeFileSync("accounts.json", JSON.stringify(accounts));
