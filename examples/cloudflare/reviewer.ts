import { Agent, getAgentByName } from "agents";
import { Client, type Task } from "handoff-workbench";

interface Env {
  Reviewer: DurableObjectNamespace<Reviewer>;
  HANDOFF_URL: string;
  HANDOFF_KEY: string;
  HANDOFF_TRUST: string;
}

export class Reviewer extends Agent<Env, { reviewed: number }> {
  override initialState = { reviewed: 0 };

  override async onStart(): Promise<void> {
    await this.scheduleEvery(60, "collect");
  }

  override async onRequest(): Promise<Response> {
    await this.collect();
    return Response.json(this.state);
  }

  /** Lists offers without waiting for them, so that the agent can sleep in between. */
  async collect(): Promise<void> {
    const {
      HANDOFF_URL: url,
      HANDOFF_KEY: key,
      HANDOFF_TRUST: trust,
    } = this.env;
    const workbench = new Client({ url, key, trust });
    for (const offer of await workbench.handoffs({
      state: "offered",
      receiver: workbench.name,
    })) {
      await offer.take((task) => this.review(task)).catch(console.error);
    }
  }

  async review(task: Task): Promise<void> {
    const { lockfile } = task.context as { lockfile: string };
    const unpinned = lockfile
      .split("\n")
      .filter((line) => line && !line.includes("=="));
    await task.complete({ unpinned });
    this.setState({ reviewed: this.state.reviewed + 1 });
  }
}

export default {
  async fetch(request, env) {
    if (request.method !== "POST")
      return new Response("POST to wake it.", { status: 405 });
    return (await getAgentByName(env.Reviewer, "reviewer")).fetch(request);
  },
} satisfies ExportedHandler<Env>;
