// VS Code's chat messages, in OpenAI's form.
import {
  LanguageModelChatMessageRole,
  type LanguageModelChatRequestMessage,
  LanguageModelDataPart,
  LanguageModelTextPart,
  LanguageModelToolCallPart,
  LanguageModelToolResultPart,
} from "vscode";

// VS Code's own chat also sends a system role, which its stable API does not name.
const ROLES: Record<number, string> = {
  [LanguageModelChatMessageRole.User]: "user",
  [LanguageModelChatMessageRole.Assistant]: "assistant",
};

export function asOpenAi(message: LanguageModelChatRequestMessage): object[] {
  const results = message.content.filter((part) => part instanceof LanguageModelToolResultPart);
  const calls = message.content
    .filter((part) => part instanceof LanguageModelToolCallPart)
    .map((call) => ({
      id: call.callId,
      type: "function",
      function: { name: call.name, arguments: JSON.stringify(call.input) },
    }));
  // A tool's message cannot hold an image, so those follow in the user's.
  const content = [
    ...results.flatMap((result) => images(result.content)),
    ...images(message.content),
    ...[textOf(message.content)].filter(Boolean).map((text) => ({ type: "text", text })),
  ];
  const own = { role: ROLES[message.role] ?? "system", content, ...(calls.length ? { tool_calls: calls } : {}) };
  return [
    ...results.map((result) => ({ role: "tool", tool_call_id: result.callId, content: textOf(result.content) })),
    ...(content.length || calls.length ? [own] : []),
  ];
}

function textOf(parts: readonly unknown[]): string {
  return parts
    .map((part) => {
      if (part instanceof LanguageModelDataPart) {
        return /^text\/|json$/.test(part.mimeType) ? Buffer.from(part.data).toString() : "";
      }
      return part instanceof LanguageModelTextPart ? part.value : "";
    })
    .join("");
}

function images(parts: readonly unknown[]): object[] {
  return parts
    .filter((part) => part instanceof LanguageModelDataPart)
    .filter((part) => part.mimeType.startsWith("image/"))
    .map((part) => ({
      type: "image_url",
      image_url: { url: `data:${part.mimeType};base64,${Buffer.from(part.data).toString("base64")}` },
    }));
}
