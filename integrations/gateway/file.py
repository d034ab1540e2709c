"""The gateway's file: upstreams, and bindings for their tools. What is permitted is not in it."""

import importlib
import os
import re
import shlex
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, model_validator

from ...client._local.files import AnyPath, load
from ...client.guard.symlinks import Folders
from ...core.base.errors import InvalidInput
from ...core.base.hosts import LOOPBACK_HOSTS
from ...core.base.lenient import AsText, Written
from ...core.base.model import InvalidField, Name, shaped
from ...core.base.text import quoted
from ...core.tools.bindings import Binding

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_Text = Annotated[str, AsText]
_Url = Annotated[
    str, AfterValidator(shaped(r"(https?://|\$\{)\S+", "an address such as https://host/mcp"))
]
_Hook = Annotated[str, AfterValidator(shaped(r"\w[\w.]*:\w+", "written as module:function"))]


def _words(command: Any) -> Any:
    try:
        return shlex.split(command) if isinstance(command, str) else command
    except ValueError as error:
        raise InvalidInput(f"{str(error).lower()}; or write it as a list") from None


class Upstream(Written):
    command: Annotated[tuple[_Text, ...], BeforeValidator(_words)] = ()
    args: tuple[_Text, ...] = ()
    env: dict[str, _Text] = {}
    url: _Url | None = None
    headers: dict[str, _Text] = {}
    credentials: _Hook | None = None
    """A function of the guard and this upstream's name, which gives values for `${NAME}`."""
    prefix: Annotated[str, AfterValidator(shaped(r"[\w.-]{0,32}", "a prefix such as crm_"))] = ""
    errors_change_nothing: bool = False
    tools: dict[str, Binding] = {}

    @model_validator(mode="before")
    @classmethod
    def _takes_a_clients_entry(cls, data: Any) -> Any:
        """As copied from an MCP client's settings, where the program's path may hold a space."""
        if not isinstance(data, Mapping):
            return data
        whole = "args" in data and isinstance(data.get("command"), str)
        rest = {key: value for key, value in data.items() if key != "type"}
        return rest | ({"command": [data["command"]]} if whole else {})

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise InvalidInput("give either a command or a url")
        for key in ("args", "env") if self.url else ("headers",):
            if getattr(self, key):
                raise InvalidField((key,), f"does not go with a {'url' if self.url else 'command'}")
        return self

    @property
    def variables(self) -> set[str]:
        """The names in its `${NAME}`."""
        texts = (*self.command, *self.args, *self.env.values(), *self.headers.values(), self.url)
        return {name for text in texts for name in _VARIABLE.findall(text or "")}

    def folders(self, start: Path) -> Folders | None:
        """Where it may look for a path, once it is filled in. None if it is on another machine.

        A server may read a relative path from where it starts, or from a folder that it is given,
        as the filesystem server does. Nothing says which, so all of them are checked.
        """
        if self.url and urlsplit(self.url).hostname not in LOOPBACK_HOSTS:
            return None
        words = [*self.command[1:], *self.env.values()]
        for text in self.command[1:]:
            with suppress(ValueError):
                words += shlex.split(text)  # as in sh -c "server folder"
        words += [part for word in words for part in re.split(f"[=,{os.pathsep}]", word)]
        named = (start / word for word in map(os.path.expanduser, words))
        return Folders(tuple({start, *filter(os.path.isdir, named)}), self.env.get("HOME"))

    def filled(self, values: Mapping[str, str]) -> Self:
        """With each `${NAME}` replaced."""

        def value(found: re.Match[str]) -> str:
            if not values.get(found[1]):
                raise InvalidInput(f"the variable {found[1]} is not set")
            return values[found[1]]

        def fill(text: str) -> str:
            return _VARIABLE.sub(value, text)

        return self.but(
            command=tuple(map(fill, (*self.command, *self.args))),
            args=(),
            url=self.url and fill(self.url),
            env={key: fill(text) for key, text in self.env.items()},
            headers={key: fill(text) for key, text in self.headers.items()},
        )


class Gateway(Written):
    upstreams: Annotated[dict[Name, Upstream], Field(min_length=1)]
    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @classmethod
    def load(cls, path: AnyPath) -> Self:
        """Commands run in the file's folder, and hooks are looked for there too."""
        gateway = load(cls, path)
        gateway._folder = Path(path).resolve().parent
        return gateway

    @classmethod
    def synonyms(cls) -> dict[str, str]:
        return {"mcpservers": "upstreams"}

    @model_validator(mode="after")
    def _names_each_tool_once(self) -> Self:
        for name, upstream in self.upstreams.items():
            for tool in upstream.tools:
                if (other := self.routes[upstream.prefix + tool][0]) != name:
                    message = f"{other} has a tool of this name too; give one of them a prefix"
                    raise InvalidField(("upstreams", name, "tools", tool), message)
        return self

    @property
    def folder(self) -> Path:
        return self._folder

    @cached_property
    def routes(self) -> dict[str, tuple[str, str]]:
        """By the name that agents see: the upstream, and its own name for the tool."""
        each = self.upstreams.items()
        return {it.prefix + tool: (name, tool) for name, it in each for tool in it.tools}

    def hook_of(self, name: str) -> Callable[..., Any] | None:
        if (named := self.upstreams[name].credentials) is None:
            return None
        module, _, function = named.partition(":")
        if str(self._folder) not in sys.path:
            sys.path.append(str(self._folder))
        try:
            hook: Callable[..., Any] = getattr(importlib.import_module(module), function)
        except (ImportError, AttributeError) as error:
            raise InvalidInput(f"{name}: cannot load the hook {quoted(named)}: {error}") from None
        return hook
