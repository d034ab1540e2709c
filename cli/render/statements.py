"""Format the statement of a handoff that ended without a verified result."""

from ...core.base.text import quoted
from ...core.base.times import format_time
from ...core.evidence.statement import Statement
from ...core.views.statements import actions_text, ending_of, model_use_text, spend_lines
from .output import columns, labelled


def statement_lines(statement: Statement) -> list[str]:
    rows = [("ending", str(ending_of(statement)))]
    for label, actions in (("done", statement.done), ("outcome unknown", statement.unknown)):
        rows.append((label, actions_text(actions)))
        for it in actions.listed:
            state = it.state if actions is statement.unknown else None
            parts = (it.action, it.capability, it.target and quoted(it.target, None), it.amount)
            what = " ".join(str(each) for each in (*parts, state) if each)
            by = f", settled by {it.settled_by}" if it.settled_by else ""
            rows.append(("", f"{what}{by} at {format_time(it.at)}"))
        rows += _rest(actions.count - len(actions.listed))
    rows.append(("model use", model_use_text(statement)))
    rows += labelled("spent", spend_lines(statement))
    children = [f"{it.handoff} {it.state}" for it in statement.below.children]
    rows += labelled("children", children or ["none"])
    rows += _rest(statement.below.count - len(children))
    heading = (
        f"Statement of {statement.handoff}, as of entry {statement.log_size:,} of the log."
        " It is not a receipt: no result was verified."
    )
    return [heading, *columns(rows, indent="  ")]


def _rest(count: int) -> list[tuple[str, str]]:
    return [("", f"and {count:,} more")] if count else []
