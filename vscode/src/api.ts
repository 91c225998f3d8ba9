// The server's HTTP API. The key is read for each request, and goes nowhere but into its header.
import { readFile } from "node:fs/promises";
import { type IncomingMessage, request } from "node:http";
import { json } from "node:stream/consumers";
import type { Status } from "./launcher";

export interface Mode {
  id: string;
  tools: boolean;
  failure?: string; // why the model could not be loaded
  // These come once the model is loaded.
  base_model?: string;
  max_input_tokens?: number;
  max_output_tokens?: number;
  images?: boolean;
}

export interface Delta {
  content?: string | null;
  tool_calls?: { id: string; function: { name: string; arguments: string } }[];
}

interface Failure {
  error: { message: string };
}

export async function listModes(server: Status): Promise<Mode[]> {
  const reply = await send(server, "models", undefined, AbortSignal.timeout(60_000));
  return ((await json(reply)) as { data: Mode[] }).data;
}

/** The server sends each tool call whole. */
export async function* chat(server: Status, body: object, signal: AbortSignal): AsyncGenerator<Delta> {
  const reply = await send(server, "chat/completions", { ...body, stream: true }, signal);
  for await (const line of lines(reply)) {
    if (line === "data: [DONE]") {
      return;
    }
    if (line.startsWith("data: ")) {
      const event: Failure | { choices: { delta: Delta }[] } = JSON.parse(line.slice("data: ".length));
      if ("error" in event) {
        throw new Error(event.error.message);
      }
      yield* event.choices.map((choice) => choice.delta);
    }
  }
  throw new Error("The reply broke off. OFA: Show Logs may say why.");
}

// Not readline, which waits for ever on a stream that was aborted.
async function* lines(reply: IncomingMessage): AsyncGenerator<string> {
  let rest = "";
  for await (const piece of reply.setEncoding("utf8")) {
    const parts = (rest + piece).split("\n");
    rest = parts.pop() ?? "";
    yield* parts;
  }
}

// Not fetch, which gives up after five minutes, while a request may wait longer for an allocation.
async function send(server: Status, route: string, body: object | undefined, signal: AbortSignal) {
  if (!server.url || !server.key_file) {
    throw new Error("No ofa server is running. Run OFA: Connect.");
  }
  const key = (await readFile(server.key_file, "utf8")).trim();
  const headers = { authorization: `Bearer ${key}`, "content-type": "application/json" };
  const reply = await new Promise<IncomingMessage>((resolve, reject) => {
    request(`${server.url}/${route}`, { method: body ? "POST" : "GET", headers, signal }, resolve)
      .on("error", reject)
      .end(body && JSON.stringify(body));
  });
  if (reply.statusCode !== 200) {
    throw new Error(((await json(reply)) as Failure).error.message);
  }
  return reply;
}
