"""Draw a tree of grants and handoffs."""

from collections.abc import Iterator

from ...core.base import limits
from ...core.base.ids import is_grant
from ...core.base.text import quoted
from ...core.views.replies import Branch, Tree
from .descriptions import balance_text
from .output import columns


def draw_tree(tree: Tree) -> list[str]:
    children = tree.children()

    def rows(branch: Branch, lead: str, indent: str) -> Iterator[tuple[str, ...]]:
        parties = f"{branch.giver} {'grants' if is_grant(branch.id) else '>'} {branch.holder}"
        budget = "; ".join(balance_text(counter, each) for counter, each in branch.budget.items())
        goal = quoted(branch.goal, limit=40) if branch.goal else ""
        yield lead + branch.id, branch.state, branch.owner, parties, budget, goal
        below = children[branch.id]
        for child in below:
            fork, stem = ("└─ ", "   ") if child is below[-1] else ("├─ ", "│  ")
            yield from rows(child, indent + fork, indent + stem)

    header = ("LINK", "STATE", "OWNER", "PARTIES", "BUDGET", "GOAL")
    lines = columns([header, *rows(tree.above[0], "", "")])
    if tree.more:
        lines.append(f"Only {limits.TREE_LINKS:,} below it are shown. Ask for a link further down.")
    return lines
