// What lets the example run with no key or network: OpenAI's provider, answered by a script.

import { createOpenAI } from "@ai-sdk/openai";

/** Call the tool after a question, and answer after its result. */
async function scriptedReply(_url: unknown, request?: RequestInit): Promise<Response> {
  const { messages, model } = JSON.parse(String(request?.body));
  const last = messages.at(-1);
  const lookUp = { name: "findOrder", arguments: JSON.stringify({ query: last.content }) };
  const message =
    last.role === "user"
      ? { content: null, tool_calls: [{ id: `call_${messages.length}`, type: "function", function: lookUp }] }
      : { content: `Having read ${messages.length} messages: it arrives tomorrow.` };
  const choice = {
    index: 0,
    message: { role: "assistant", ...message },
    finish_reason: message.content ? "stop" : "tool_calls",
  };
  return Response.json({ id: `reply-${messages.length}`, model, choices: [choice] });
}

const settings = { apiKey: "unused", baseURL: "http://127.0.0.1/v1", fetch: scriptedReply };
export const scriptedModel = createOpenAI(settings).chat("gpt-4.1-mini");
