"""A workflow that sends a handoff. It holds no key: the activities sign."""

from temporalio import workflow

from handoff_workbench.integrations.temporal import Finished, execute_handoff


@workflow.defn
class ReviewPullRequest:
    @workflow.run
    async def run(self, lockfile: str) -> Finished:
        reading = {"capabilities": ["repo.read"], "resources": ["repo://acme/shop/**"]}
        return await execute_handoff(
            to="reviewer",
            goal="Review the lockfile for packages that are not pinned",
            authority={"allow": [reading], "expires": "2h"},
            context={"lockfile": lockfile},
        )
