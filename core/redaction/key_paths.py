"""Paths into a context or a result, for text that is signed and kept permanently.

A mapping's keys are content: they can be addresses, names or account numbers. So a path shows a
key only if it is made of common field words, and otherwise gives its position, as in
`context.users.#2.password`. Anyone who can still read the content can turn that back into the key.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..base.model import Location
from ..base.text import visible
from .secret_names import COLUMN_WORDS, word_set, words_of

_FIELD_WORDS = COLUMN_WORDS | word_set(
    "access accounts admin answer answers api app args arguments artifacts assistant auth"
    " authorization aws bearer blocks body call calls candidates choices client cmd code columns"
    " command config configuration connection contacts containers content context cookie"
    " credentials creds csv customer customers data db debug deploy deployment details diff doc"
    " document dsn entries error errors event events evidence file files github header headers"
    " history info input item items json key keys kwargs line lines list log logs message messages"
    " meta metadata options order orders out output params parts pass passphrase passwd password"
    " payload people plan private prod production query raw reasoning record records refresh"
    " report request response result results row rows scratchpad secret secrets server servers"
    " services session settings signature spec staging stderr stdout steps summary table text"
    " thinking thought token tokens tool tools trace uri users values variables vars"
)
_ITEM_NAME = re.compile(r"[a-z][A-Za-z_-]{0,58}(?:[0-9]{1,2})?(?: tool)?")
_POSITION = re.compile(r"#([1-9][0-9]{0,8})")
_STEP = re.compile(r"\[([0-9]+)\]|\.(#?[\w-]+)")
_PATH = re.compile(rf"\b(context|output|evidence|notes)((?:{_STEP.pattern})+)")


def signed_path(root: str, content: Any, where: Location) -> str:
    path = root
    for step in where:
        if not isinstance(content, dict | list):
            break
        if isinstance(content, dict) and step not in content:
            break  # a later pass of the filter took more out of that key
        if isinstance(step, int):
            path += f"[{step}]"
        else:
            path += f".{step if is_field_name(step) else position_of(step, content)}"
        content = content[step]  # type: ignore[index]
    return path


def restore_keys(text: str, contents: Mapping[str, Any]) -> str:
    """Replace the positions in the text's paths with their keys. Never sign the result."""

    def spell(path: re.Match[str]) -> str:
        content, spelled = contents.get(path[1]), path[1]
        for index, step in _STEP.findall(path[2]):
            if index and isinstance(content, list) and int(index) < len(content):
                content, spelled = content[int(index)], f"{spelled}[{index}]"
            elif isinstance(content, dict) and (key := key_at(step, sorted(content))) is not None:
                content, spelled = content[key], f"{spelled}.{visible(key[:60])}"
            else:
                return path[0]
        return spelled

    return _PATH.sub(spell, text) if "#" in text else text


def is_item_name(key: str) -> bool:
    """Return whether an item's key looks like an identifier in a program, rather than data."""
    return _ITEM_NAME.fullmatch(key) is not None


def position_of(key: str, mapping: Any) -> str:
    """Return the key's position among the sorted keys, since JSON objects have no order."""
    return f"#{sum(other < key for other in mapping) + 1}"


def key_at(step: str, keys: Sequence[str]) -> str | None:
    """Return the key that a path step names. `keys` must be sorted."""
    position = _POSITION.fullmatch(step)
    if position and int(position[1]) <= len(keys):
        return keys[int(position[1]) - 1]
    return step if step in keys else None


def is_field_name(key: str) -> bool:
    plain = re.fullmatch(r"[A-Za-z][A-Za-z_-]{0,40}", key)
    return bool(plain) and all(len(word) == 1 or word in _FIELD_WORDS for word in words_of(key))
