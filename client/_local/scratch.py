"""Collections in a temporary file, so that a record of any size is handled in bounded memory."""

import pickle
import sqlite3
import weakref
from collections import OrderedDict
from collections.abc import Iterator, MutableMapping
from itertools import count
from typing import Any

from ...core.base.errors import HandoffError
from ...core.base.scratch import Log, Scratch

CACHED = 256  # values of each mapping


class DiskScratch(Scratch):
    """Collections in a temporary SQLite database, for one thread at a time.

    SQLite creates the file once its cache is full, and unlinks it at once. So nobody else can read
    or change the pickled values, and nothing is left behind even after a crash.
    """

    def __init__(self) -> None:
        self._db = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._numbers = count()
        self.run("PRAGMA journal_mode = OFF")
        self.run("BEGIN")

    def mapping(self) -> MutableMapping[str, Any]:
        return _Mapping(self, self._table("TEXT"))

    def log(self) -> Log[Any]:
        return _Log(self, self._table("INTEGER"))

    def run(self, statement: str, *values: object) -> list[Any]:
        try:
            return self._db.execute(statement, values).fetchall()
        except sqlite3.OperationalError as error:
            raise HandoffError(
                f"cannot use a temporary file: {error}. Set TMPDIR to a folder with more room."
            ) from None

    def _table(self, key_type: str) -> str:
        name = f"t{next(self._numbers)}"
        self.run(f"CREATE TABLE {name} (key {key_type} PRIMARY KEY, value BLOB)")
        return name


class _Table:
    def __init__(self, scratch: DiskScratch, name: str) -> None:
        self._run, self._name = scratch.run, name

    def _store(self, key: str | int, value: Any) -> None:
        self._run(f"REPLACE INTO {self._name} VALUES (?, ?)", key, pickle.dumps(value))

    def _load(self, key: str | int) -> Any:
        for (value,) in self._run(f"SELECT value FROM {self._name} WHERE key = ?", key):
            return pickle.loads(value)
        raise KeyError(key)


class _Log(_Table):
    _length = 0

    def append(self, item: Any, /) -> None:
        self._store(self._length, item)
        self._length += 1

    def __getitem__(self, index: int, /) -> Any:
        return self._load(index)

    def __iter__(self) -> Iterator[Any]:
        return map(self._load, range(self._length))

    def __len__(self) -> int:
        return self._length


class _Mapping(_Table, MutableMapping[str, Any]):
    """The values that were used last stay in memory, and are stored only when they make room."""

    def __init__(self, scratch: DiskScratch, name: str) -> None:
        super().__init__(scratch, name)
        self._recent = OrderedDict[str, Any]()
        self._unstored = set[str]()

    def __getitem__(self, key: str) -> Any:
        value = self._recent[key] if key in self._recent else self._load(key)
        self._keep(key, value)
        return value

    def __setitem__(self, key: str, value: Any) -> None:
        self._unstored.add(key)
        self._keep(key, value)

    def __delitem__(self, key: str) -> None:
        raise TypeError("nothing is removed from a scratch mapping")

    def __iter__(self) -> Iterator[str]:
        self._flush()
        query = f"SELECT key FROM {self._name} WHERE key {{}} ? ORDER BY key LIMIT 1000"
        rows = self._run(query.format(">="), "")
        while rows:
            yield from (key for (key,) in rows)
            rows = self._run(query.format(">"), rows[-1][0])

    def __len__(self) -> int:
        self._flush()
        return int(self._run(f"SELECT count(*) FROM {self._name}")[0][0])

    def _keep(self, key: str, value: Any) -> None:
        self._recent[key] = value
        self._recent.move_to_end(key)
        if len(self._recent) > CACHED:
            oldest, evicted = self._recent.popitem(last=False)
            if oldest in self._unstored:
                self._unstored.remove(oldest)
                self._store(oldest, evicted)

    def _flush(self) -> None:
        while self._unstored:
            key = self._unstored.pop()
            self._store(key, self._recent[key])
