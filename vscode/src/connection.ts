// Following the user's server: starting one, adopting one that is alive, and noticing its end.
import { readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { EventEmitter } from "vscode";
import { listModes, type Mode } from "./api";
import { type Status, serve, status, stop } from "./launcher";

const WHILE_CHANGING_MS = 1000;
const WHILE_STEADY_MS = 10_000;

export class Connection {
  status: Status | undefined;
  modes: Mode[] = [];
  failure: string | undefined;
  private readonly changed = new EventEmitter<void>();
  private readonly modesChanged = new EventEmitter<void>();
  private readonly ended = new EventEmitter<void>();
  readonly onDidChange = this.changed.event;
  readonly onDidChangeModes = this.modesChanged.event;
  readonly onDidEnd = this.ended.event;
  private turn: Promise<unknown> = Promise.resolve();
  private timer: NodeJS.Timeout | undefined;

  constructor(readonly logFile: string) {}

  get isLoaded(): boolean {
    return this.modes.length > 0;
  }

  connect(): Promise<void> {
    return this.inTurn(async () => {
      if (!(await status()).url) {
        await this.start();
      }
      await this.look();
    });
  }

  disconnect(): Promise<void> {
    return this.inTurn(async () => {
      await stop();
      this.status = undefined;
      await this.look();
    });
  }

  refresh(): Promise<void> {
    return this.inTurn(() => this.look());
  }

  dispose(): void {
    clearTimeout(this.timer);
  }

  /** One at a time, so that two clicks start one server. */
  private inTurn(action: () => Promise<void>): Promise<void> {
    const done = this.turn.then(action);
    this.turn = done.catch(() => undefined);
    return done;
  }

  private async start(): Promise<void> {
    const server = await serve(this.logFile);
    while (!(await status()).url) {
      if (server.exitCode !== null || server.signalCode !== null) {
        throw new Error((await readFile(this.logFile, "utf8")).trim().slice(-500) || "ofa --serve ended at once.");
      }
      await sleep(200);
    }
  }

  private async look(): Promise<void> {
    const hadServer = Boolean(this.status?.url);
    this.status = await status();
    const listed = this.status.url ? await listModes(this.status).catch(() => this.modes) : [];
    this.failure = listed[0]?.failure;
    const modes = listed.filter((mode) => mode.max_input_tokens);
    if (JSON.stringify(modes) !== JSON.stringify(this.modes)) {
      this.modes = modes;
      this.modesChanged.fire();
    }
    this.changed.fire();
    if (hadServer && !this.status.url) {
      this.ended.fire();
    }
    this.watch();
  }

  private watch(): void {
    clearTimeout(this.timer);
    if (this.status?.url) {
      const steady = this.status.state === "queued" ? Boolean(this.status.reason) : this.isLoaded || this.failure;
      const pause = steady ? WHILE_STEADY_MS : WHILE_CHANGING_MS;
      this.timer = setTimeout(() => this.refresh().catch(() => this.watch()), pause);
    }
  }
}
