// A support agent on Vercel's AI SDK 7, traced with OpenTelemetry's own exporter. Nothing here is freshspan's:
// only the address that spans go to is the proxy's.
//
//   freshspan proxy http://localhost:6006
//   npm install && npm start
//
// The model is scripted unless OPENAI_API_KEY is set. The usual OTEL_EXPORTER_OTLP_* variables apply.

import { randomUUID } from "node:crypto";
import { openai } from "@ai-sdk/openai";
import { OpenTelemetry } from "@ai-sdk/otel";
import { OTLPTraceExporter as JsonExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { OTLPTraceExporter as ProtobufExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { defaultResource, detectResources, envDetector } from "@opentelemetry/resources";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { generateText, isStepCount, type ModelMessage, registerTelemetry, tool } from "ai";
import { z } from "zod";
import { scriptedModel } from "./offline.js";

// By default, both exporters send to http://localhost:4318/v1/traces, where the proxy listens.
const Exporter = process.env.OTEL_EXPORTER_OTLP_PROTOCOL === "http/json" ? JsonExporter : ProtobufExporter;
const provider = new NodeTracerProvider({
  resource: defaultResource().merge(detectResources({ detectors: [envDetector] })),
  spanProcessors: [new BatchSpanProcessor(new Exporter())],
});
provider.register();
// The session lets a call leave out what earlier turns have sent. It goes on every span, because a model
// call may reach the proxy before its parent does.
const integration = new OpenTelemetry({
  enrichSpan: ({ runtimeContext }) => ({ "session.id": runtimeContext?.sessionId as string | undefined }),
});
registerTelemetry(integration);

const model = process.env.OPENAI_API_KEY ? openai.chat("gpt-4.1-mini") : scriptedModel;
const findOrder = tool({
  description: "Look up an order.",
  inputSchema: z.object({ query: z.string() }),
  execute: async ({ query }) => ({ query, status: "shipped", carrier: "Parcel Post", arrives: "tomorrow" }),
});

const sessionId = randomUUID();
const messages: ModelMessage[] = [];
for (let order = 101; order <= 112; order++) {
  messages.push({ role: "user", content: `Where is my order ${order}? It was due last week.` });
  const result = await generateText({
    model,
    instructions: "You are the support agent of an online shop. Be brief.",
    messages,
    tools: { findOrder },
    stopWhen: isStepCount(3),
    runtimeContext: { sessionId },
    telemetry: { includeRuntimeContext: { sessionId: true } },
  });
  messages.push(...result.responseMessages);
  console.log(`${order}: ${result.text}`);
  // A server would leave this to the batch processor's timer.
  await provider.forceFlush();
}
await provider.shutdown();
console.log(`Session ${sessionId}`);
