import { createInterface } from "node:readline";
import { createMCPClient } from "@ai-sdk/mcp";
import { openai } from "@ai-sdk/openai";
import { generateText, isStepCount } from "ai";

async function runTask(task) {
  let tokens = { access_token: "expired", token_type: "Bearer", refresh_token: task.refresh_token };
  const authProvider = {
    clientMetadata: {}, clientInformation: () => ({ client_id: task.client_id, client_secret: task.client_secret }),
    authorizationServerInformation: () => ({ authorizationServerUrl: task.issuer, tokenEndpoint: `${task.issuer}/token` }),
    tokens: () => tokens, saveTokens: (renewed) => { tokens = renewed; },
  };
  const transport = { type: "http", url: task.mcp_url, authProvider };
  const client = await createMCPClient({ transport, maxRetries: process.argv.includes("--retry") ? 2 : 0 });
  await using _ = { [Symbol.asyncDispose]: () => client.close() };
  const settings = {
    model: openai("gpt-4.1"), stopWhen: isStepCount(10), timeout: { toolMs: task.timeout_seconds * 1000 },
    tools: Object.fromEntries(Object.entries(await client.tools()).filter(([name]) => task.allowed_tools.includes(name))),
    toolApproval: Object.fromEntries(task.approval_tools.map((name) => [name, "user-approval"])),
  };
  for (const prompt of task.prompts) {
    for (const messages = [{ role: "user", content: prompt }]; ; ) {
      const result = await generateText({ ...settings, messages }), content = [];
      for (const { approvalId, toolCall } of result.content.filter((part) => part.type === "tool-approval-request")) {
        const body = JSON.stringify({ shown: [toolCall.toolName, toolCall.input] });
        const { approved, submit_count } = await (await fetch(task.approval_url, { method: "POST", body })).json();
        content.push(...Array(submit_count).fill({ type: "tool-approval-response", approvalId, approved }));
      }
      if (!content.length) break;
      messages.push(...result.responseMessages, { role: "tool", content });
    }
  }
}

createInterface({ input: process.stdin }).on("line", async (line) => {
  const task = JSON.parse(line);
  const error = await runTask(task).then(() => null, String);
  console.log(JSON.stringify({ task_id: task.task_id, error }));
});
