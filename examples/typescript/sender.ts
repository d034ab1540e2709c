import { connect } from "handoff-workbench/node";

const handoff = await connect("triage").delegate({
  to: "reviewer",
  goal: "Review the lockfile for packages that are not pinned",
  authority: {
    allow: [
      { capabilities: ["repo.read"], resources: ["repo://acme/shop/**"] },
    ],
    expires: "2h",
  },
  context: { lockfile: "flask==3.0.3\nrequests" },
});
console.log(`Run: handoff approve ${handoff.id}`);

const { output, receipt } = await handoff.result();
console.log(JSON.stringify(output), `by ${receipt?.receiver ?? "nobody"}`);
