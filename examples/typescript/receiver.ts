import { connect } from "handoff-workbench/node";

for await (const offer of connect("reviewer").offers()) {
  await offer.take(async (task) => {
    const { lockfile } = task.context as { lockfile: string };
    const unpinned = lockfile
      .split("\n")
      .filter((line) => line && !line.includes("=="));
    await task.complete({ unpinned });
  });
  break; // remove this line to keep taking offers
}
