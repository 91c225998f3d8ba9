// Each of ofa's modes as a model of VS Code's chat.
import * as vscode from "vscode";
import { chat } from "./api";
import type { Connection } from "./connection";
import { status } from "./launcher";
import { asOpenAi } from "./messages";

// Only the server has the tokenizer. Code and logs take about three characters a token, and prose fewer tokens.
const CHARS_A_TOKEN = 3;
const TOKENS_AN_IMAGE = 1000;

export class Provider implements vscode.LanguageModelChatProvider {
  readonly onDidChangeLanguageModelChatInformation: vscode.Event<void>;

  constructor(private readonly connection: Connection) {
    this.onDidChangeLanguageModelChatInformation = connection.onDidChangeModes;
  }

  provideLanguageModelChatInformation(): vscode.LanguageModelChatInformation[] {
    return this.connection.modes.map((mode) => ({
      id: mode.id,
      name: mode.id,
      family: "ofa",
      version: mode.base_model ?? "",
      detail: mode.base_model,
      maxInputTokens: mode.max_input_tokens ?? 0,
      maxOutputTokens: mode.max_output_tokens ?? 0,
      capabilities: { toolCalling: mode.tools, imageInput: mode.images },
      isUserSelectable: true,
    }));
  }

  async provideLanguageModelChatResponse(
    model: vscode.LanguageModelChatInformation,
    messages: readonly vscode.LanguageModelChatRequestMessage[],
    options: vscode.ProvideLanguageModelChatResponseOptions,
    progress: vscode.Progress<vscode.LanguageModelResponsePart>,
    token: vscode.CancellationToken,
  ): Promise<void> {
    const abort = new AbortController();
    const cancelling = token.onCancellationRequested(() => abort.abort());
    const tools = options.tools?.map(({ name, description, inputSchema }) => ({
      type: "function",
      function: { name, description, parameters: inputSchema },
    }));
    const tool_choice = options.toolMode === vscode.LanguageModelChatToolMode.Required ? "required" : "auto";
    const body = {
      ...options.modelOptions,
      model: model.id,
      messages: messages.flatMap(asOpenAi),
      ...(tools?.length ? { tools, tool_choice } : {}),
    };
    try {
      // Asked anew, since the port of a server that has ended may now be another user's.
      for await (const delta of chat(await status(), body, abort.signal)) {
        if (delta.content) {
          progress.report(new vscode.LanguageModelTextPart(delta.content));
        }
        for (const { id, function: call } of delta.tool_calls ?? []) {
          progress.report(new vscode.LanguageModelToolCallPart(id, call.name, JSON.parse(call.arguments)));
        }
      }
    } catch (error) {
      if (!token.isCancellationRequested) {
        throw error;
      }
    } finally {
      cancelling.dispose();
    }
  }

  async provideTokenCount(
    _: vscode.LanguageModelChatInformation,
    text: string | vscode.LanguageModelChatRequestMessage,
  ): Promise<number> {
    const image = (key: string, value: unknown) =>
      key === "image_url" ? "i".repeat(TOKENS_AN_IMAGE * CHARS_A_TOKEN) : value;
    return Math.ceil((typeof text === "string" ? text : JSON.stringify(asOpenAi(text), image)).length / CHARS_A_TOKEN);
  }
}
