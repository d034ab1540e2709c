/** For Node: a client that finds its files as the `handoff` command does. */

import { existsSync, readFileSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";

import { Client, type Options } from "./client.ts";
import { InvalidInput } from "./errors.ts";

/** Connects using HANDOFF_URL, HANDOFF_KEY_FILE and HANDOFF_TRUST_FILE, or else HANDOFF_HOME. */
export function connect(
  name: string,
  { url, timeout }: Partial<Pick<Options, "url" | "timeout">> = {},
): Client {
  const home = setting("HANDOFF_HOME") ?? join(dataFolder(), "handoff-workbench");
  const keyFile = setting("HANDOFF_KEY_FILE") ?? join(home, "keys", `${name}.key`);
  const key = read(
    keyFile,
    `Run \`handoff identity add ${name} --agent\`, or set HANDOFF_KEY_FILE.`,
  );
  if (process.platform !== "win32" && statSync(keyFile).mode & 0o077) {
    throw new InvalidInput(`Others can read the key ${keyFile}. Run chmod 600 on it.`);
  }
  const local = () => {
    const file = join(home, existsSync(join(home, "local.json")) ? "local.json" : "joined.json");
    return read(file, "Run `handoff up` or `handoff join`, or set HANDOFF_URL.");
  };
  const client = new Client({
    key,
    timeout,
    url: url ?? setting("HANDOFF_URL") ?? (JSON.parse(local()) as { url: string }).url,
    trust: read(
      setting("HANDOFF_TRUST_FILE") ?? join(home, "trust.json"),
      "Set HANDOFF_TRUST_FILE.",
    ),
  });
  if (client.name !== name)
    throw new InvalidInput(`${keyFile} is the key of ${client.name}, not ${name}`);
  return client;
}

function read(path: string, advice: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch {
    throw new InvalidInput(`Cannot read ${path}. ${advice}`);
  }
}

function setting(variable: string): string | undefined {
  return process.env[variable] === "" ? undefined : process.env[variable];
}

function dataFolder(): string {
  if (process.platform === "win32")
    return setting("LOCALAPPDATA") ?? join(homedir(), "AppData", "Local");
  const usual = process.platform === "darwin" ? "Library/Application Support" : ".local/share";
  return setting("XDG_DATA_HOME") ?? join(homedir(), usual);
}
