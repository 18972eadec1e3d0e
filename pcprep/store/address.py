"""A place in an object store, with the few methods of `Path` that reading a cache needs.

universal-pathlib's `UPath` has those methods, but each would have to be overridden: it prints logins, joins a name
after the query, drops the account from `abfs://container@account`, trusts old listings and tries nothing again.
"""

import errno
import logging
import posixpath
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

from pcprep.errors import PcprepError

PATIENCE_S = 120.0
"""How long a request is tried again, once the store has answered. That outlasts a server's restart."""
FIRST_PATIENCE_S = 2.0
"""The same before its first answer, when a mistake in the address or the credentials is the likelier cause."""
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.1, 5.0

# `user:password@`, whose password may hold slashes, or the bare token that HTTP allows there.
_LOGIN = r"(?<=://)[^/:]*:(?!:)(?:(?!::).)*@|(?:(?<=http://)|(?<=https://))[^/]*@"
_ADDRESS = re.compile(r"(?P<head>(?:\w+::)*[A-Za-z][\w+.-]+://)(?P<path>.*?)/*(?P<tail>(?:\?|::).*)?")
# The path on a disk that ends `file://cache` or `zip://cache::cache.zip`.
_LOCAL_END = re.compile(r"(^file://|::(?:file://)?)(?![\w+.-]+(?:://|::))(.+)")
_HIDDEN = "***"

log = logging.getLogger(__name__)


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
        """Return the address in `text`, or None if that is a local path."""
        if not (match := _ADDRESS.fullmatch(text)):
            return None
        start, end = match.span("path")
        if login := re.compile(_LOGIN).match(text, start, end):
            start = login.end()
        return cls(text[:start], text[start:end], match["tail"] or "")

    @property
    def _url(self) -> str:
        """The whole address, with its secrets."""
        return self.head + self.path + self.tail

    def __repr__(self) -> str:
        return without_secrets(self._url)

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
        """Return the same place as it is found from any working directory."""
        url = _LOCAL_END.sub(lambda end: end[1] + Path(end[2]).expanduser().absolute().as_posix(), self._url)
        return replace(self.parse(url) or self, _answered=self._answered)

    absolute = resolve

    def is_file(self) -> bool:
        return self._look(lambda system, path: system.info(path)["type"] == "file") or False

    def is_dir(self) -> bool:
        return bool(self.glob("*"))

    def glob(self, pattern: str) -> list[Self]:
        """Return the places directly inside this one whose names match."""

        def names(system: Any, path: str) -> set[str]:
            listed = {entry.rstrip("/") for entry in system.ls(path, detail=False)} - {path.rstrip("/")}
            return set(map(posixpath.basename, listed))

        return [self / name for name in sorted(self._look(names) or ()) if fnmatchcase(name, pattern)]

    def sizes(self) -> dict[str, int]:
        """The size of each file below, by name, from one listing. It is empty if the store will not say."""

        def listed(system: Any, path: str) -> dict[str, int]:
            try:
                files = system.find(path, detail=True)
            except (PermissionError, NotImplementedError):
                return {}
            sizes = {name.removeprefix(path).lstrip("/"): file["size"] for name, file in files.items()}
            return {} if None in sizes.values() else sizes

        return self._look(listed) or {}

    def read_bytes(self) -> bytes:
        return self._ask(lambda system, path: system.cat_file(path, start=0))  # With no start, s3fs asks twice.

    def _look[Answer](self, question: Callable[[Any, str], Answer]) -> Answer | None:
        """`_ask` with no cached listing, which would hide what has changed. None if the place does not exist."""

        def afresh(system: Any, path: str) -> Answer:
            system.invalidate_cache()
            return question(system, path)

        try:
            return self._ask(afresh)
        except FileNotFoundError:
            return None

    def _ask[Answer](self, question: Callable[[Any, str], Answer]) -> Answer:
        """Return `question(file system, path)`. An error that may pass is retried, with growing pauses."""
        import fsspec

        if _HIDDEN in self._url:
            raise StoreError(f"the secret in {self} was not recorded. Give the whole address with --shards")
        began, pause = time.monotonic(), FIRST_PAUSE_S
        while True:
            try:
                answer = question(*fsspec.url_to_fs(self._url))
            except (FileNotFoundError, NotADirectoryError):
                raise FileNotFoundError(errno.ENOENT, "No such file", str(self)) from None
            except Exception as error:  # noqa: BLE001  # Each store's library has its own, with no common base.
                cause = cause_without_secrets(error, self._url)
                patience = PATIENCE_S if self._answered else FIRST_PATIENCE_S
                if _is_final(error) or time.monotonic() + pause > began + patience:
                    raise StoreError(f"{self} cannot be read ({cause}). {_advice(error)}") from None
                if self._answered and pause == FIRST_PAUSE_S * 8:
                    log.warning("%s does not answer (%s). Trying again", self, cause)
                time.sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE_S)
            else:
                self._answered.add(True)
                return answer


def without_secrets(address: str) -> str:
    """An address as it may be shown: its login and its query are hidden, even if its protocol was left out."""
    start = "" if "://" in address else "http://"
    return _hide(start + address).removeprefix(start)


def cause_without_secrets(error: Exception, address: str) -> str:
    """A library's message, or only the kind of error if `address` has a secret, which it may quote in any encoding."""
    has_secret = without_secrets(address) != address
    return type(error).__name__ if has_secret or not str(error) else _hide(" ".join(str(error).split()))


def _hide(text: str) -> str:
    for login in re.finditer(_LOGIN, text):
        if "?" in login[0]:  # Either the password has a `?` or the query has an `@`, so no part is safe to show.
            return _hide(text[: login.start()]) + _HIDDEN
    return re.sub(r"\?.*", f"?{_HIDDEN}", re.sub(_LOGIN, f"{_HIDDEN}:{_HIDDEN}@", text))


def _is_final(error: Exception) -> bool:
    is_mistake = isinstance(error, PermissionError | ImportError | ValueError | NotImplementedError | PcprepError)
    return is_mistake or getattr(error, "errno", None) == errno.EINVAL


def _advice(error: Exception) -> str:
    if isinstance(error, ImportError):
        return "Install the library for its protocol. For s3:// that is: pip install s3fs"
    return "Check the address, the credentials and the endpoint"
