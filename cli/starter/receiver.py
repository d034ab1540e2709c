"""The receiving agent. It waits for one offer, does the work, and returns the result."""

import asyncio

from handoff_workbench.client import Client


async def main() -> None:
    async with Client("reviewer") as workbench:
        print("Waiting for an offer...")
        async for offer in workbench.offers():
            async with offer.take() as task:  # claims, checks the chain, accepts, starts
                # Ask before each use of a tool. Outside the authority, this raises Refused.
                await task.require("repo.read", resources=["repo://acme/shop/requirements.txt"])

                # Your agent goes here.
                packages = task.context["lockfile"].splitlines()
                unpinned = [package for package in packages if "==" not in package]

                await task.complete({"unpinned": unpinned})
            print(f"Completed. Next: handoff verify {task.id} --as {task.sender}")
            break  # remove this line to keep taking offers


asyncio.run(main())
