"""Streamed responses, put together again from their `data:` lines.

A stream counts only once its `[DONE]` has come, and is reported at its first line. Concurrent streams are
told apart by id. What is held for unfinished streams is bounded, in number and in size.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from wmledger.intake.completions import Fields, choice_index, read_choice
from wmledger.intake.fields import check_name
from wmledger.intake.rows import parse_row
from wmledger.intake.sources import MAX_ROW_CHARACTERS
from wmledger.model.content import BadRow, Item
from wmledger.model.errors import InputError

MAX_OPEN_STREAMS = 1_000
_CUT_SHORT = "the stream was cut short: it has no `data: [DONE]`"


@dataclass(slots=True)
class _Choice:
    pieces: list[str] = field(default_factory=list)
    token_ids: list[Any] = field(default_factory=list)
    lacks_ids: bool = False
    has_more: bool = False
    finished: bool = False

    def add(self, choice: Fields) -> int:
        """Take one chunk's part. Returns roughly how many bytes that added."""
        text, token_ids, has_more = read_choice(choice, "delta")
        if not isinstance(text, str | None) or not isinstance(token_ids, list | None):
            raise InputError("a chunk's content must be a string, and its token_ids a list")
        if text and self.finished:
            raise InputError("the chunk adds text to a choice that has already finished")
        if text is not None:
            self.pieces.append(text)
        self.token_ids += token_ids or ()
        # Text that a detokenizer held back may come with an empty list, which is not a gap.
        self.lacks_ids |= bool(text) and token_ids is None
        self.has_more |= has_more
        self.finished |= choice.get("finish_reason") is not None
        return 64 + len(text or "") + 8 * len(token_ids or ())

    def whole(self, index: int) -> dict[str, Any]:
        text = "".join(self.pieces)
        # Streams open with an empty piece even when only reasoning or a tool call follows.
        content = text if text or (self.pieces and not self.has_more) else None
        message = {"content": content, "reasoning": self.has_more}
        return {"index": index, "message": message, "token_ids": self.token_ids or None}


@dataclass(slots=True)
class _Stream:
    source: str
    head: dict[str, Any] = field(default_factory=dict)
    choices: dict[int, _Choice] = field(default_factory=dict)
    size: int = 0
    fault: str | None = None

    @property
    def finished(self) -> bool:
        return bool(self.choices) and all(choice.finished for choice in self.choices.values())

    def find_fault(self) -> str | None:
        choices = self.choices.values()
        if self.fault:
            return self.fault
        if not self.finished and any(choice.finished for choice in choices):
            return "the stream was cut short: one of its choices did not finish"
        if any(choice.token_ids and choice.lacks_ids for choice in choices):
            return "the stream's token ids cover only part of its text"
        return None


class Streams:
    """The streams of one file that have begun and not yet ended, least recently heard first."""

    def __init__(self, now: datetime, to_detect: bool) -> None:
        self._now, self._to_detect = now, to_detect
        self._open: dict[str | None, _Stream] = {}
        self._size = 0
        self._given_up: deque[str | None] = deque(maxlen=10 * MAX_OPEN_STREAMS)
        self._lost_start: str | None = None

    def add(self, chunk: object, source: str) -> None:
        """Take a chunk. Raises InputError if it is not one."""
        if not isinstance(chunk, dict) or not isinstance(chunk.get("choices"), list):
            failed = isinstance(chunk, dict) and ("error" in chunk or chunk.get("object") == "error")
            raise InputError("the server sent an error" if failed else "the data is not a completion's chunk")
        name = check_name(chunk.get("id"), "id")
        if not chunk["choices"] and name not in self._open:
            return
        stream = self._open.pop(name) if name in self._open else self._begin(name, source)
        self._open[name] = stream
        for key in ("id", "created", "model"):
            if stream.head.get(key) is None:
                stream.head[key] = chunk.get(key)
        for place, choice in enumerate(chunk["choices"]):
            index = choice_index(choice, place)
            if index not in stream.choices:
                stream.choices[index] = _Choice()
            size = stream.choices[index].add(choice)
            stream.size += size
            self._size += size

    def damage(self, source: str, *, unreadable: bool) -> None:
        """A line was bad, so any unfinished stream may lack a piece. If none is, the next one may."""
        fault = f"the stream is incomplete because of the fault at {source}"
        unfinished = [stream for stream in self._open.values() if not stream.finished]
        for stream in unfinished:
            stream.fault = stream.fault or fault
        if unreadable and not unfinished:
            self._lost_start = fault

    def done(self) -> list[Item | BadRow]:
        """`[DONE]` names no stream, so it ends the latest one that has finished, or else the latest."""
        self._lost_start = None
        if not self._open:
            return []
        finished = (name for name in reversed(self._open) if self._open[name].finished)
        stream = self._take(next(finished, next(reversed(self._open))))
        if fault := stream.find_fault():
            return [BadRow(stream.source, fault)]
        choices = [choice.whole(index) for index, choice in sorted(stream.choices.items())]
        row = {**stream.head, "choices": choices}
        return parse_row(row, stream.source, self._now, to_detect=self._to_detect)

    def overflow(self) -> Iterator[BadRow]:
        """Give up the stalest streams until the rest fit the limits."""
        while len(self._open) > MAX_OPEN_STREAMS or self._size > MAX_ROW_CHARACTERS:
            name = next(iter(self._open))
            stream = self._take(name)
            self._given_up.append(name)
            if not self._open:
                raise InputError(f"{stream.source}: the stream is larger than the limit of 64 MB")
            yield BadRow(stream.source, _CUT_SHORT)

    def leftovers(self) -> list[BadRow]:
        return [BadRow(stream.source, _CUT_SHORT) for stream in self._open.values()]

    def _begin(self, name: str | None, source: str) -> _Stream:
        fault, self._lost_start = self._lost_start, None
        # The tail of a stream that was given up must not pass for a whole one.
        if name in self._given_up:
            fault = "the stream's start was dropped, because too many streams were open at once"
        return _Stream(source, fault=fault)

    def _take(self, name: str | None) -> _Stream:
        stream = self._open.pop(name)
        self._size -= stream.size
        return stream
