"""Delivering one notice. Error messages never quote an address or a server's response."""

import asyncio
import json
import logging
import smtplib
import ssl
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.message import Message

import httpx2
from standardwebhooks import Webhook
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from ..core.base.ids import LOOPBACK_HOSTS
from ..core.identity.destinations import Attempt, Channel, Target
from ..ledger import Ledger, destinations, pending
from ..ledger.destinations import Delivery
from . import messages

SEND_TIMEOUT = 15  # seconds
ATTEMPTS = 42
MAX_DELIVERIES = 32
_log = logging.getLogger(__name__)
_THREADS = ThreadPoolExecutor(MAX_DELIVERIES)  # so that a hung mail server blocks no shared thread


@dataclass(frozen=True)
class MailServer:
    sender: str
    host: str
    port: int
    tls_first: bool = False
    user: str | None = None
    password: str = field(default="", repr=False)

    def send(self, mail: Message, to: str) -> None:
        with self.connect() as server:
            server.send_message(mail, self.sender, [to])

    @contextmanager
    def connect(self) -> Iterator[smtplib.SMTP]:
        """Connect and log in. TLS is required, except on loopback."""
        address = (self.host, self.port)
        with (
            smtplib.SMTP_SSL(*address, timeout=SEND_TIMEOUT, context=ssl.create_default_context())
            if self.tls_first
            else smtplib.SMTP(*address, timeout=SEND_TIMEOUT)
        ) as server:
            if not self.tls_first and self.host not in LOOPBACK_HOSTS:
                server.starttls(context=ssl.create_default_context())
            if self.user:
                server.login(self.user, self.password)
            yield server


@dataclass(frozen=True)
class NotificationSender:
    ledger: Ledger
    mail: MailServer | None

    @activity.defn
    async def deliver(self, delivery: Delivery) -> None:
        if not (target := await self.ledger.read(destinations.target_of, delivery)):
            await self._forget(delivery)
            return
        destination, trouble, is_last = delivery.destination, None, True
        try:
            if destination.kind == "email":
                await self._send_mail(delivery, target)
            else:
                await _post(delivery, destination.kind, target)
        except ApplicationError as error:
            is_last = error.non_retryable or activity.info().attempt >= ATTEMPTS
            trouble = f"{error.message}; {'given up' if is_last else 'to be tried again'}"
        attempt = Attempt(at=datetime.now(UTC), trouble=trouble)
        await self.ledger.write(destinations.note, delivery.tenant, destination.name, attempt)
        if is_last:
            await self._forget(delivery)
        if trouble:
            if is_last or activity.info().attempt == 1:
                _log.warning("A notice to %s failed: %s", destination.name, trouble)
            benign = ApplicationErrorCategory.BENIGN  # or each attempt would log a stack trace
            raise ApplicationError(trouble, non_retryable=is_last, category=benign)

    async def _forget(self, delivery: Delivery) -> None:
        await self.ledger.write(pending.drop_pending, delivery.tenant, "notice", delivery.id)

    async def _send_mail(self, delivery: Delivery, target: Target) -> None:
        if self.mail is None:
            raise ApplicationError("the worker has no HANDOFF_SMTP_URL")
        mail = messages.for_mail(delivery.notice, delivery.id, self.mail.sender, target.address)
        try:
            loop = asyncio.get_running_loop()
            await loop.run_in_executor(_THREADS, self.mail.send, mail, target.address)
        except smtplib.SMTPRecipientsRefused as error:
            ((code, _),) = error.recipients.values()
            message = f"the mail server refused the address, with {code}"
            raise ApplicationError(message, non_retryable=code >= 500) from None
        except smtplib.SMTPResponseException as error:
            raise ApplicationError(f"the mail server answered {error.smtp_code}") from None
        except smtplib.SMTPNotSupportedError:
            raise ApplicationError("the mail server offers no STARTTLS, or no login") from None
        except OSError as error:
            raise _unreachable("the mail server", error) from None


async def _post(delivery: Delivery, kind: Channel, target: Target) -> None:
    form = {"slack": messages.for_slack, "webhook": messages.for_a_webhook}[kind]
    body, headers = json.dumps(form(delivery.notice)), {"Content-Type": "application/json"}
    if target.secret:
        now = datetime.now(UTC)
        headers |= {
            "webhook-id": delivery.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(target.secret).sign(delivery.id, now, body),
        }
    tls = target.address.startswith("https:") or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    use_proxy = target.where not in LOOPBACK_HOSTS
    try:
        async with (
            asyncio.timeout(SEND_TIMEOUT),
            httpx2.AsyncClient(verify=tls, trust_env=use_proxy, timeout=None) as http,
            http.stream("POST", target.address, content=body, headers=headers) as response,
        ):
            status = response.status_code  # its body is never read
    except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
        raise _unreachable("it", error) from None
    if 300 <= status < 400:
        message = f"it answered {status}, and no redirect is followed"
        raise ApplicationError(message, non_retryable=True)
    if status >= 400:
        raise ApplicationError(f"it answered {status}", non_retryable=status == 410)


def _unreachable(what: str, error: Exception) -> ApplicationError:
    why = "its certificate" if "CERTIFICATE" in str(error) else type(error).__name__
    return ApplicationError(f"{what} cannot be reached ({why})")
