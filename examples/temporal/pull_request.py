"""Start a worker that signs as triage, and run its workflow once."""

import asyncio
import sys
from uuid import uuid4

from review_workflow import ReviewPullRequest
from temporalio.client import Client as Temporal
from temporalio.worker import Worker

from handoff_workbench.client import Client
from handoff_workbench.integrations.temporal import HandoffActivities


async def main(address: str = "localhost:7233") -> None:
    temporal = await Temporal.connect(address)
    async with (
        Client("triage") as triage,
        Worker(
            temporal,
            task_queue="platform",
            workflows=[ReviewPullRequest],
            activities=HandoffActivities(triage).all,
        ),
    ):
        finished = await temporal.execute_workflow(
            ReviewPullRequest.run,
            "flask==3.0.3\nrequests",
            id=f"review-{uuid4()}",
            task_queue="platform",
        )
    print(finished.output, finished.receipt["payloadType"])


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
