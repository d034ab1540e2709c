"""What a new policy or template would change. The rules are run, and nothing is stored."""

from collections.abc import Iterator
from datetime import UTC, datetime

from sqlalchemy import Connection, select

from ...core.authoring.yaml_text import as_yaml
from ...core.authority.templates import Template, TemplateDraft
from ...core.policy import Policy, PolicyDraft
from ...core.protocol.batch import Batch
from ...core.protocol.commands import Signed, parse_command
from ...core.rules.action_commands import action_system_transition
from ...core.rules.decision_context import RegistryContext, SystemContext
from ...core.rules.registry import decide_registry_command, require_admin
from ...core.state.action import UNRESERVED, ActionRecord
from ...core.state.handoff import Handoff
from ...core.state.lifecycle import WAITING
from ...core.views.membership import lockouts
from ...core.views.previews import Preview, diff_of, effect_on, is_unchanged
from ..db.tables import actions, handoffs
from ..lookups import SqlRecords, parsed
from . import registry
from .reader import Reader


def of_policy(db: Connection, reader: Reader, draft: PolicyDraft) -> Preview:
    require_admin(reader.identity, "set the policy")
    stored, current = SqlRecords(db, reader.tenant), registry.policy(db, reader)
    if is_unchanged(draft, current):
        return Preview(replaces=current.version, version=current.version, diff=())
    policy, now = draft.after(current.version), datetime.now(UTC)
    _require_accepted(stored, reader, "set_policy", policy=policy)
    waiting: list[Handoff | ActionRecord] = [*_waiting_handoffs(stored)]
    waiting += _waiting_actions(stored, now)
    effects = [effect_on(SystemContext(stored, now, each), policy) for each in waiting]
    warnings = tuple(lockouts(current, policy, stored.roster().values()))
    return _preview(current, policy).replace(warnings=warnings).with_effects(effects)


def of_template(db: Connection, reader: Reader, draft: TemplateDraft) -> Preview:
    """A packet pins its template's version, so a new version affects no waiting work."""
    require_admin(reader.identity, "set a template")
    stored = SqlRecords(db, reader.tenant)
    newest = stored.template(draft.name, None)
    if newest and is_unchanged(draft, newest):
        return Preview(replaces=newest.version, version=newest.version, diff=())
    template = draft.after(newest.version if newest else 0)
    _require_accepted(stored, reader, "set_template", template=template)
    uses = filter(None, (each.packet.template for each in _waiting_handoffs(stored)))
    return _preview(newest, template).replace(unaffected=sum(it.name == draft.name for it in uses))


def yaml_lines(document: Policy | Template | None) -> list[str]:
    """Return the YAML of a document as it is stored, whose keys are in their signed order."""
    if document is None:
        return []
    stored = type(document).model_validate_json(document.canonical())
    return [line for line in as_yaml(stored.plain())[1:] if line != "{}"]


def _preview(old: Policy | Template | None, new: Policy | Template) -> Preview:
    diff = diff_of(yaml_lines(old), yaml_lines(new))
    return Preview(replaces=old.version if old else None, version=new.version, diff=diff)


def _require_accepted(stored: SqlRecords, reader: Reader, verb: str, **fields: object) -> None:
    header = {name: getattr(reader.token, name) for name in Signed.model_fields}
    command = parse_command(header | {"verb": verb, "key": "preview"} | fields)
    ctx = RegistryContext(stored, datetime.now(UTC), Batch(()))
    decide_registry_command(command, reader.identity, ctx)


def _waiting_handoffs(stored: SqlRecords) -> Iterator[Handoff]:
    query = select(handoffs.c.body).filter_by(tenant=stored.tenant).order_by(handoffs.c.position)
    bodies = stored.db.scalars(query.where(handoffs.c.state.in_(WAITING))).all()
    return (parsed(body, Handoff) for body in bodies)


def _waiting_actions(stored: SqlRecords, now: datetime) -> Iterator[ActionRecord]:
    """Yield the actions that are not reserved yet, and are not about to end anyway."""
    query = select(actions.c.body).filter_by(tenant=stored.tenant).order_by(actions.c.position)
    for body in stored.db.scalars(query.where(actions.c.state.in_(UNRESERVED))).all():
        action = parsed(body, ActionRecord)
        if not action_system_transition(action, SystemContext(stored, now, action), now):
            yield action
