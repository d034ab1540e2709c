"""The code that the agent framework adapters share. See docs/how-to/agent-frameworks.md.

An adapter reports each model request and each tool call to the current `Run`. Nothing is stored
here: the framework has the conversation and the service has the rest, so any process can go on.

- `turns`: `BaseHandoffs` and `Turn`, which apps use. `team`: `BaseTeam`, which also runs agents.
- `runs`, `requests`, `batches`: which agent works under which handoff; its model; its tool calls.
- `holders`, `receivers`, `observing`: an agent's grant, its handoff, or what that would have been.
- `sending`, `calls`: creating a route's handoff, and running one tool call.
- `history`, `context`: a framework-neutral conversation, and what crosses a handoff.
- `config`: the team file, its check against the agents, and the grant that is drafted from it.
- `tools`, `intercept`: the check of each tool call. `clients`, `locking`: connections and locks.
- `timeouts`, `errors`: a tool's timeout, and what stops a run.
"""

from .errors import Paused
from .team import BaseTeam
from .turns import BaseHandoffs

__all__ = ["BaseHandoffs", "BaseTeam", "Paused"]
