"""A place in an object store, which answers to the few methods of `Path` that reading a cache needs."""

import errno
import logging
import posixpath
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, Self, TypeVar

from pcprep.errors import PcprepError
from pcprep.extras import optional

PATIENCE_S = 120.0
"""How long a request is tried again, once the store has answered. That outlasts a server's restart."""
FIRST_PATIENCE_S = 2.0
"""The same before its first answer, when a mistake in the address or the credentials is the likelier cause."""
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.1, 5.0

# `user:password@`, whose password may hold slashes, or the bare token that HTTP allows there.
_LOGIN = r"(?<=://)[^/:]*:(?!:)(?:(?!::).)*@|(?:(?<=http://)|(?<=https://))[^/]*@"
_ADDRESS = re.compile(rf"(?P<head>(?:\w+::)*[A-Za-z][\w+.-]+://(?:{_LOGIN})?)(?P<path>.*?)/*(?P<tail>(?:\?|::).*)?")
_HIDDEN = "***"
# By host, so that an address as shown opens again in this process, and no host gets another's secret.
_given: dict[tuple[str, str, str], tuple[str, str]] = {}

log = logging.getLogger(__name__)
Answer = TypeVar("Answer")


class StoreError(PcprepError):
    """An object store cannot be reached, or refuses."""


@dataclass(frozen=True, order=True, repr=False)
class Address:
    """Any fsspec address. Its text, for messages and records, leaves out a login and a query, which may be secret."""

    head: str  # The protocol, and any login.
    path: str
    tail: str  # A query, or the rest of a chain such as `zip://cache::s3://bucket/cache.zip`.
    _answered: set[bool] = field(default_factory=set, compare=False)  # Shared with the places found from this one.

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """None for a local path."""
        if not (match := _ADDRESS.fullmatch(text)):
            return None
        ends = match["head"], match["tail"] or ""
        host = "" if ends[1].startswith("::") and "@" not in ends[0] else match["path"].partition("/")[0]
        if (shown := (_hide(ends[0]), _hide(ends[1]))) != ends:
            _given[host, *shown] = ends
        head, tail = _given.get((host, *ends), ends)
        return cls(head, match["path"], tail)

    def __repr__(self) -> str:
        return _hide(self.head) + self.path + _hide(self.tail)

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=posixpath.join(self.path, name))

    @property
    def parent(self) -> Self:
        return replace(self, path=posixpath.dirname(self.path))

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.path)[1]

    def resolve(self) -> Self:
        return self

    absolute = resolve

    def is_file(self) -> bool:
        return self._look(lambda system, path: system.info(path)["type"] == "file") or False

    def is_dir(self) -> bool:
        return bool(self.glob("*"))

    def glob(self, pattern: str) -> list[Self]:
        """What is directly inside."""

        def names(system: Any, path: str) -> set[str]:
            listed = {entry.rstrip("/") for entry in system.ls(path, detail=False)} - {path.rstrip("/")}
            return set(map(posixpath.basename, listed))

        return [self / name for name in sorted(self._look(names) or ()) if fnmatchcase(name, pattern)]

    def sizes(self) -> dict[Self, int]:
        """The size of each file below, from one listing. It is empty if the store will not say."""

        def listed(system: Any, path: str) -> dict[Self, int]:
            try:
                files = system.find(path, detail=True)
            except (PermissionError, NotImplementedError):
                return {}
            sizes = {self / name.removeprefix(path).lstrip("/"): file["size"] for name, file in files.items()}
            return {} if None in sizes.values() else sizes

        return self._look(listed) or {}

    def read_bytes(self) -> bytes:
        return self._ask(lambda system, path: system.cat_file(path, start=0))  # With no start, s3fs asks twice.

    def _look(self, question: Callable[[Any, str], Answer]) -> Answer | None:
        """None where there is nothing. A remembered listing would hide what has changed since."""

        def afresh(system: Any, path: str) -> Answer:
            system.invalidate_cache()
            return question(system, path)

        try:
            return self._ask(afresh)
        except FileNotFoundError:
            return None

    def _ask(self, question: Callable[[Any, str], Answer]) -> Answer:
        """Try again after any error that may pass, with growing pauses."""
        if _HIDDEN in self.head + self.tail:
            raise StoreError(f"the secret in {self} was not recorded. Give the whole address with --shards")
        began, pause = time.monotonic(), FIRST_PAUSE_S
        while True:
            try:
                answer = question(*optional("fsspec").url_to_fs(self.head + self.path + self.tail))
            except (FileNotFoundError, NotADirectoryError):
                raise FileNotFoundError(errno.ENOENT, "No such file", str(self)) from None
            except Exception as error:  # noqa: BLE001  # Each store's library has its own, with no common base.
                patience = PATIENCE_S if self._answered else FIRST_PATIENCE_S
                if _is_final(error) or time.monotonic() + pause > began + patience:
                    raise StoreError(f"{self} cannot be read ({self._cause(error)}). {_advice(error)}") from None
                if self._answered and pause == FIRST_PAUSE_S * 8:
                    log.warning("%s does not answer (%s). Trying again", self, self._cause(error))
                time.sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE_S)
            else:
                self._answered.add(True)
                return answer

    def _cause(self, error: Exception) -> str:
        return cause_without_secrets(error, self.head + self.path + self.tail)


def without_secrets(address: str) -> str:
    """An address as it may be shown: its login and its query are hidden, even if its protocol was left out."""
    start = "" if "://" in address else "http://"
    login = re.search(_LOGIN, start + address)
    if login and "?" in login[0]:  # Either the password has a `?`, or the query has an `@`.
        return (start + address)[len(start) : login.start()] + _HIDDEN
    return _hide(start + address).removeprefix(start)


def cause_without_secrets(error: Exception, address: str) -> str:
    """A library's message, or only the kind of error if `address` has a secret, which it may quote in any encoding."""
    has_secret = without_secrets(address) != address
    return type(error).__name__ if has_secret or not str(error) else _hide(" ".join(str(error).split()))


def _hide(text: str) -> str:
    return re.sub(r"\?.*", f"?{_HIDDEN}", re.sub(_LOGIN, f"{_HIDDEN}:{_HIDDEN}@", text))


def _is_final(error: Exception) -> bool:
    is_mistake = isinstance(error, PermissionError | ImportError | ValueError | NotImplementedError | PcprepError)
    return is_mistake or getattr(error, "errno", None) == errno.EINVAL


def _advice(error: Exception) -> str:
    if isinstance(error, ImportError):
        return "Install the library for its protocol. For s3:// that is: pip install s3fs"
    return "Check the address, the credentials and the endpoint"
