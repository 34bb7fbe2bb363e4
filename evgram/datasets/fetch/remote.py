"""A file on a web server, read as if it were on disk. A broken connection is taken up again."""

from __future__ import annotations

import http.client
import io
import re
import time
import urllib.error
import urllib.request
from importlib.metadata import version
from typing import Any

TRIES, PAUSE, TIMEOUT = 5, 2.0, 30.0  # in a row with no progress; seconds
SKIP = 1 << 16  # bytes that are read past, rather than asked around


class FetchError(OSError):
    """The server did not give what was asked for."""


class Remote(io.RawIOBase):
    """If the server takes no `ranges`, each jump back starts the download again."""

    def __init__(self, url: str) -> None:
        self.url, self.size, self.version, self.ranges = url, -1, "", False
        self._at = self._arriving = 0
        self._response: Any = None
        self._persist(lambda: self._connect("0-0"))
        if self.ranges:
            self._drop()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self.size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        if 0 <= self.size <= self._at:
            return 0
        data = self._persist(lambda: self._receive(len(buffer)))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def close(self) -> None:
        self._drop()
        super().close()

    def _receive(self, count: int) -> bytes:
        gap = self._at - self._arriving
        if self._response is None or gap < 0 or (self.ranges and gap > SKIP):
            self._connect(f"{self._at}-")
        while True:
            gap = self._at - self._arriving
            data = self._response.read1(min(gap, SKIP) or count)
            if not data and (gap or self.size >= 0):
                raise ConnectionError("the connection closed early")
            self._arriving += len(data)
            if not gap:
                return data

    def _connect(self, span: str) -> None:
        self._drop()
        headers = {"Range": f"bytes={span}", "User-Agent": f"evgram/{version('evgram')}"}
        request = urllib.request.Request(self.url, headers=headers)
        self._response = urllib.request.urlopen(request, timeout=TIMEOUT)
        told = self._response.headers
        part = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", told.get("Content-Range", ""))
        start, size = map(int, part.groups() if part else (0, told.get("Content-Length", -1)))
        now = f"{size} {told.get('ETag') or told.get('Last-Modified')}"
        if self.version not in ("", now) or start > self._at:
            raise FetchError(f"{self.url} changed during the download. Run the command again.")
        self._arriving, self.size, self.version, self.ranges = start, size, now, bool(part)

    def _persist(self, attempt: Any) -> Any:
        for turn in range(TRIES):
            time.sleep(PAUSE * max(turn - 1, 0))
            try:
                return attempt()
            except FetchError:
                raise
            except (OSError, http.client.HTTPException) as error:
                if isinstance(error, urllib.error.HTTPError) and 429 != error.code < 500:
                    raise FetchError(f"{self.url}: {error}.") from error
                self._drop()
                failure = error
        raise FetchError(f"{self.url}: {failure}, in {TRIES} tries. Run again to resume.")

    def _drop(self) -> None:
        if self._response is not None:
            self._response.close()
        self._response = None
