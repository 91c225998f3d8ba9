// The commands and the status bar.
import { mkdirSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import * as vscode from "vscode";
import { Connection } from "./connection";
import { Provider } from "./provider";

export function activate(context: vscode.ExtensionContext) {
  mkdirSync(context.globalStorageUri.fsPath, { recursive: true });
  const connection = new Connection(join(context.globalStorageUri.fsPath, `server-${hostname()}.log`));
  const bar = vscode.window.createStatusBarItem("ofa", vscode.StatusBarAlignment.Right);
  const commands: Record<string, () => Thenable<unknown>> = {
    connect: () => connection.connect(),
    disconnect: () => connection.disconnect(),
    reallocate: () => connection.disconnect().then(() => connection.connect()),
    showLogs: () =>
      vscode.window.showTextDocument(vscode.Uri.file(connection.logFile)).then(undefined, () => {
        throw new Error("There is no log, since VS Code has not started a server on this machine.");
      }),
    listModels: () => listModels(connection),
  };
  const show = () => {
    const [text, tooltip] = describe(connection);
    Object.assign(bar, { text, tooltip, command: connection.status?.url ? "ofa.showLogs" : "ofa.connect" });
    bar.show();
  };
  context.subscriptions.push(
    connection,
    bar,
    vscode.lm.registerLanguageModelChatProvider("ofa", new Provider(connection)),
    ...Object.entries(commands).map(([name, action]) => vscode.commands.registerCommand(`ofa.${name}`, action)),
    connection.onDidChange(show),
    connection.onDidEnd(offerAnother),
  );
  show();
  // Allocates nothing. Where ofa is absent, Connect says so.
  connection.refresh().catch(() => undefined);
}

function describe({ status, isLoaded, failure }: Connection): [text: string, tooltip: string] {
  if (!status?.url) {
    return ["$(plug) ofa: connect", "Start ofa's server, and ask Slurm for the model's GPU"];
  }
  if (status.state === "queued") {
    return ["$(watch) ofa: queued", `Job ${status.job ?? "being submitted"}: ${status.reason ?? "waiting"}`];
  }
  if (failure) {
    return ["$(error) ofa: failed", failure];
  }
  if (!isLoaded || status.state === "starting") {
    return ["$(loading~spin) ofa: loading", "Click for the server's log"];
  }
  if (status.state !== "ready") {
    return ["$(check) ofa: ready", "It holds no GPU now. The next request gets one if the model needs it."];
  }
  const left = status.seconds_left === null ? "" : `, ${Math.ceil(status.seconds_left / 60)} min left`;
  return [`$(check) ofa: ready${left}`, `On ${status.node}${status.job ? `, in job ${status.job}` : ""}`];
}

async function listModels(connection: Connection): Promise<void> {
  await connection.refresh();
  if (!connection.isLoaded) {
    throw new Error(connection.status?.url ? "The model is not loaded yet." : "Run OFA: Connect first.");
  }
  const items = connection.modes.map((mode) => ({
    label: mode.id,
    description: `${mode.base_model}, ${mode.max_input_tokens} tokens in, ${mode.max_output_tokens} out`,
  }));
  void vscode.window.showQuickPick(items, { title: "Choose one in the chat's model picker" });
}

async function offerAnother(): Promise<void> {
  if (await vscode.window.showWarningMessage("ofa's server has ended.", "Start a new one")) {
    await vscode.commands.executeCommand("ofa.connect").then(undefined, (error) => {
      void vscode.window.showErrorMessage(error.message);
    });
  }
}
