"""A platform's workflows. Temporal's sandbox imports this file anew for each run."""

from dataclasses import asdict
from datetime import timedelta

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from handoff_workbench.integrations.temporal import (
    ChildHandoff,
    Finished,
    execute_handoff,
    start_handoff,
)


@workflow.defn
class Plain:
    @workflow.run
    async def run(self, terms: dict) -> Finished:
        if terms.get("deadline") == "as a timedelta":
            terms["deadline"] = timedelta(minutes=5)
        return await execute_handoff(**terms)


@workflow.defn
class Picky:
    """Sends results back until one says "good". It reviews each only when told to."""

    def __init__(self):
        self.seen, self.told = 0, 0

    @workflow.run
    async def run(self, terms: dict) -> dict:
        handoff = await start_handoff(**terms)
        while True:
            returned = await handoff.returned()
            self.seen += 1
            await workflow.wait_condition(lambda: self.told >= self.seen)
            try:
                if returned.output == "good":
                    await handoff.verify()
                    return asdict(await handoff.result())
                await handoff.rework("not good")
            except ApplicationError as no:
                return {"refused": no.type}

    @workflow.signal
    def judge(self):
        self.told += 1

    @workflow.query
    def results_seen(self) -> int:
        return self.seen


@workflow.defn
class Stepping:
    @workflow.run
    async def run(self, handoff_id: str, verb: str) -> None:
        await getattr(ChildHandoff(handoff_id), verb)("no longer needed")
