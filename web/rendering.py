"""Jinja set-up and filters. Unless marked safe, text is escaped and invisible characters shown."""

import json
import operator
import re
from datetime import UTC, datetime
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from ..core.base.ids import is_action, is_grant
from ..core.base.text import capitalized, is_hidden, listed, quoted, visible
from ..core.base.times import format_duration, format_time, to_iso
from ..core.policy import describe_needs
from ..core.state.last_change import Deed
from ..core.terms.schema_wording import describe_schema
from ..core.views.brief import fact_text
from ..core.views.enforcement import (
    authority_note,
    conversation_note,
    counter_note,
    resource_note,
    spendable,
    term_notes,
)
from ..core.views.sentences import sentences
from .request_context import RequestContext, base_path

_UNITS = ((2 * 86_400, 86_400, "days"), (90 * 60, 3_600, "hours"), (90, 60, "minutes"))


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    req: RequestContext | None = getattr(request.state, "req", None)
    common = {"site": request.app.state.site, "req": req, "base": base_path(request)}
    return HTMLResponse(_TEMPLATES.get_template(template).render(common | values), status)


def prose(value: object) -> Markup:
    """Format untrusted text. It keeps its lines, and cannot reorder the words around it."""
    text = str(escape(str(value).replace("\r\n", "\n")))
    codes = map(ord, hidden_characters(text))
    marks = {code: f'<mark title="Invisible">U+{code:04X}</mark>' for code in codes}
    return Markup(f"<bdi>{text.translate(marks)}</bdi>")


def hidden_characters(text: str) -> list[str]:
    return sorted(filter(is_hidden, set(text) - {"\n", "\t"}))


def pattern(value: str) -> Markup:
    """Format a resource pattern on one line, which may wrap after a slash."""
    return Markup("<bdi>{}</bdi>").format(Markup("/<wbr>").join(visible(value).split("/")))


def with_code(advice: str) -> Markup:
    """Format our own text, in which backticks mark a command."""
    return Markup(re.sub("`([^`]*)`", r"<code>\1</code>", str(escape(visible(advice)))))


def describe_change(change: Deed) -> Markup:
    if change.actor is None:
        return prose(capitalized(change.what))
    said = change.what.removeprefix(change.actor)
    if change.reason:  # a page has room for its lines
        lines = "\n".join(quoted(line, None)[1:-1] for line in change.reason.split("\n"))
        said = said.replace(quoted(change.reason, None), f'"{lines}"')
    return Markup("<b>{}</b>{}").format(change.actor, prose(said))


def pretty(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def relative(moment: datetime) -> Markup:
    seconds = (moment - datetime.now(UTC)).total_seconds()
    lengths = (f"{abs(seconds) / n:.0f} {unit}" for at, n, unit in _UNITS if abs(seconds) >= at)
    length = next(lengths, "a minute" if abs(seconds) >= 45 else "")
    past = f"{length} ago" if length else "just now"
    words = f"in {length or 'a moment'}" if seconds > 0 else past
    element = Markup('<time datetime="{}" title="{}">{}</time>')
    return element.format(to_iso(moment), format_time(moment), words)


def _made_visible(value: object) -> object:
    return value if isinstance(value, Markup) else visible(str(value))


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=_made_visible,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {
    **{it.__name__: it for it in (prose, pattern, with_code, describe_change, pretty, relative)},
    "field_value": escape,  # it must come back unchanged
    "words": lambda name: str(name).replace("_", " "),
    "sentence": capitalized,
    "last_change": Deed.from_event,
    "format_duration": format_duration,
    "format_time": format_time,
    "fact_text": fact_text,
    "from_json": json.loads,
    "describe_schema": describe_schema,
    "sentences": sentences,
    "listed": listed,
    "needed": describe_needs,
    "conversation_note": conversation_note,
    "authority_note": authority_note,
    "counter_note": counter_note,
    "resource_note": resource_note,
    "spendable": spendable,
    "term_notes": term_notes,
}
_TEMPLATES.tests |= {"action_id": is_action, "grant_id": is_grant, "containing": operator.contains}
