// Running the ofa command, which holds all that there is to know of Slurm, ports and keys.
import { type ChildProcess, execFile, spawn } from "node:child_process";
import { closeSync, openSync } from "node:fs";
import { homedir } from "node:os";
import { isAbsolute } from "node:path";
import { promisify } from "node:util";
import { workspace } from "vscode";

export interface Status {
  state: string;
  job: string | null;
  node: string | null;
  reason: string | null;
  seconds_left: number | null;
  url: string | null;
  key_file: string | null;
}

const VARIABLES = {
  model: "OFA_MODEL",
  "slurm.account": "OFA_ACCOUNT",
  "slurm.partition": "OFA_PARTITION",
  "slurm.walltime": "OFA_WALLTIME",
  "slurm.gres": "OFA_GRES",
};
const FIND = "command -v ofa || { module load assistant && command -v ofa; }";
const run = promisify(execFile);
let found: string | undefined;

export async function status(): Promise<Status> {
  return JSON.parse(await ofa("status", "--json"));
}

export async function stop(): Promise<string> {
  return ofa("stop");
}

/** It outlives this window, so it writes to a file and not to a pipe. */
export async function serve(logFile: string): Promise<ChildProcess> {
  const settings = workspace.getConfiguration("ofa");
  const chosen = Object.entries(VARIABLES).map(([key, variable]) => [variable, settings.get<string>(key)?.trim()]);
  const env = { ...process.env, ...Object.fromEntries(chosen.filter(([, value]) => value)) };
  const words = ["--serve", ...(settings.get("enableTools") ? ["--serve-enable-tools"] : [])];
  const path = await program();
  const log = openSync(logFile, "w", 0o600);
  try {
    const server = spawn(path, words, { cwd: homedir(), env, detached: true, stdio: ["ignore", log, log] });
    server.unref();
    return server;
  } finally {
    closeSync(log);
  }
}

async function ofa(...words: string[]): Promise<string> {
  const path = await program();
  try {
    return (await run(path, words, { cwd: homedir(), timeout: 120_000 })).stdout;
  } catch (error) {
    found = undefined;
    throw new Error((error as { stderr?: string }).stderr?.trim() || `Cannot run ${path}. Check ofa.ofaBinPath.`);
  }
}

async function program(): Promise<string> {
  // The setting's scope is "machine", so VS Code takes it from no workspace.
  const named = workspace.getConfiguration("ofa").get<string>("ofaBinPath")?.trim();
  if (named) {
    const path = named.replace(/^~(?=\/)/, homedir);
    if (!isAbsolute(path)) {
      throw new Error("ofa.ofaBinPath must be a full path. `command -v ofa` prints it.");
    }
    return path;
  }
  found ??= await run("bash", ["-lc", FIND], { cwd: homedir(), timeout: 60_000 }).then(
    ({ stdout }) => stdout.trim().split("\n").pop(), // a profile may print a greeting first
    () => undefined,
  );
  if (!found) {
    throw new Error("ofa is not on PATH, and `module load assistant` does not give it. Set ofa.ofaBinPath.");
  }
  return found;
}
