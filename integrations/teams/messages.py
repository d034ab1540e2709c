"""A framework's message as text, without its reasoning, and with a record of its files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from .conversations import Said, Turn

_TEXT = ("text", "input_text", "output_text")
_MEDIA = ("image", "audio", "video", "file", "document", "media", "text-plain")


@dataclass(frozen=True)
class Message(Said):
    files: tuple[str, ...] = ()
    """The kind of each part that is an image, a recording or a document."""

    @classmethod
    def of(
        cls, role: Literal["user", "assistant"], content: str | Iterable[str | Mapping[str, Any]]
    ) -> "Message":
        """`content` is text, or content blocks as OpenAI and LangChain write them."""
        text, files = "", []
        for block in [content] if isinstance(content, str) else content:
            if isinstance(block, str):
                text += block
            elif (kind := str(block.get("type", "text"))) in _TEXT:
                text += "" if block.get("thought") else block.get("text", "")
            elif any(each in kind for each in _MEDIA):
                files.append(next((each for each in _MEDIA[:3] if each in kind), "file"))
        return cls(role, text, tuple(files))


def files_in(turns: Sequence[Turn]) -> dict[str, str]:
    """Context items that stand for the files, so that the packet lists them as withheld."""
    return {
        f"{turn.role}_{kind}": "A team passes on only text."
        for turn in turns
        if isinstance(turn, Message)
        for kind in turn.files
    }
