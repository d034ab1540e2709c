"""Formatting a notice for each channel. Text from an agent is never treated as markup."""

import html
from email.header import Header
from email.message import Message
from email.mime.text import MIMEText
from email.utils import format_datetime
from typing import Any

from ..core.base.times import format_time
from ..core.views.notices import Notice


def for_a_webhook(notice: Notice) -> dict[str, Any]:
    data = notice.model_dump(mode="json")
    return {"type": data.pop("type"), "timestamp": data.pop("at"), "data": data}


def for_slack(notice: Notice) -> dict[str, Any]:
    """Format for Slack. `text` and `mrkdwn` can mention or link, so they get no agent's text."""
    text = html.escape("\n".join([notice.headline, *_details(notice)]), quote=False)
    body = {"type": "plain_text", "text": text, "emoji": False}
    link = f"<{notice.link}|Open it>"
    return {
        "text": f"{notice.headline}. {link}",
        "blocks": [
            {"type": "section", "text": body},
            {"type": "section", "text": {"type": "mrkdwn", "text": link}},
        ],
        "unfurl_links": False,
    }


def for_mail(notice: Notice, id_: str, sender: str, to: str) -> Message:
    lines = [f"{notice.headline}.", "", notice.link, "", *_details(notice), ""]
    mail = MIMEText("\n".join(lines), "plain", "utf-8")
    title = ": ".join(filter(None, (notice.headline, notice.about)))
    # Encode the whole subject, so that an encoded word inside it is never decoded.
    subject = Header(title, "utf-8", header_name="Subject")
    headers = {
        "From": f"Handoff Workbench <{sender}>",
        "To": to,
        "Subject": subject.encode(),
        "Date": format_datetime(notice.at),
        "Message-ID": f"<{id_}@{sender.partition('@')[2]}>",  # the same on every attempt
        "Auto-Submitted": "auto-generated",
    }
    for name, value in headers.items():
        mail[name] = value
    return mail


def _details(notice: Notice) -> list[str]:
    rows = {
        "In the agent's words": notice.about,
        "For": ", ".join(notice.people[:20]) + " and more" * (len(notice.people) > 20),
        "Until": notice.due and format_time(notice.due),
    }
    return [f"{label}: {value}" for label, value in rows.items() if value]
