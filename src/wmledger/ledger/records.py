"""Generations and their edits: making them, and recording those made elsewhere."""

import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wmledger.intake.files import read_items
from wmledger.intake.rows import as_items
from wmledger.ledger.keys import Keys
from wmledger.ledger.session import checked_label
from wmledger.ledger.staging import CHUNK_ITEMS, OnBadRow, staged
from wmledger.ledger.workers import ahead
from wmledger.model.content import MAX_NUMBERS, BadRow, Content, Item
from wmledger.model.errors import InputError, RefusedError, needs_extra
from wmledger.model.events import RECORD_TYPES, EditRecorded
from wmledger.model.results import Generation, Recorded
from wmledger.model.times import When, spell
from wmledger.store.vault import Kept

if TYPE_CHECKING:
    from wmledger.generation.marking import Marking
    from wmledger.generation.models import LanguageModel


class Records(Keys):
    def read(self, *paths: str | Path, encoding: str = "utf-8-sig", to_detect: bool = False) -> Iterator[Item | BadRow]:
        """The items in files and folders. With `to_detect`, a date alone means the end of that day."""
        return read_items(paths, self.now(), encoding=encoding, to_detect=to_detect)

    def _one_item(self, content: Any, *, to_detect: bool = False) -> Item:
        items = list(as_items([content], self.now(), to_detect=to_detect))
        if len(items) != 1 or isinstance(items[0], BadRow):
            raise InputError(items[0].reason if isinstance(items[0], BadRow) else "expected one content, not several")
        return items[0]

    def record_stream(
        self, deployment: str, inputs: Iterable[Any], *, valid_at: When = None, on_bad_row: OnBadRow = None
    ) -> Iterator[Recorded]:
        """Like `record`, in flat memory: rows are committed in chunks as the result is iterated."""
        from wmledger.ledger.recorder import Recorder

        now = self.now()
        recorder = Recorder(self, deployment, self._past(valid_at, now))
        with staged(
            as_items(inputs, now), recorder.check, on_bad_row, self._progress, "Recording", CHUNK_ITEMS
        ) as chunks:
            for _, prepared in ahead(recorder.prepare, chunks):
                yield from recorder.commit(prepared)

    def record(
        self, deployment: str, inputs: Iterable[Any], *, valid_at: When = None, on_bad_row: OnBadRow = None
    ) -> list[Recorded]:
        """Record outputs: texts, series, rows, engine responses, or what `read` gives.

        A row that is already recorded is left alone. `valid_at` dates the rows that have no date.
        """
        return list(self.record_stream(deployment, inputs, valid_at=valid_at, on_bad_row=on_bad_row))

    def _language_model(self, name: str) -> "LanguageModel":
        with needs_extra("generate"):
            from wmledger.generation.models import LanguageModel
        with self._caches.loading:
            if name not in self._caches.models:
                self._caches.models[name] = LanguageModel(name)
        model: LanguageModel = self._caches.models[name]
        return model

    def marking(self, deployment: str, *, seed: int | None = None, valid_at: When = None) -> "Marking":
        """The active key, for `model.generate(..., do_sample=True, watermarking_config=marking)`."""
        with needs_extra("generate"):
            from wmledger.generation.marking import Marking
        key, scheme = self._marking_scheme(deployment, valid_at, "text")
        return Marking(key, scheme, seed)

    def _marking_scheme(self, deployment: str, valid_at: When, kind: str) -> tuple[str, Any]:
        point = self.point()
        key = self._catalog(point.known_position).marking_key(deployment, self._past(valid_at, point.valid_at))
        if key.kind != kind:
            needs = "--model and --prompt" if key.kind == "text" else "--length"
            raise InputError(f"{key.key} is a {key.scheme} key, which marks {key.kind}; it needs {needs}")
        return key.key, self._keysmith().detectors([key.key])[key.key].scheme

    def generate(
        self,
        deployment: str,
        model: str,
        prompts: str | Sequence[str],
        *,
        seed: int | None = None,
        valid_at: When = None,
        **sampling: Any,
    ) -> list[Generation]:
        """Sample and record a marked answer to each prompt. Prompts are never stored.

        `sampling` takes max_tokens (200), min_tokens, temperature (0.7), top_k (50) and top_p.
        """
        prompts = [prompts] if isinstance(prompts, str) else prompts
        marking = self.marking(deployment, seed=seed, valid_at=valid_at)
        language_model = self._language_model(model)
        tokenizer, probe = (self._keysmith().detectors([marking.key])[marking.key].tokenizer, "Is it ours? Née 1,024.")
        if tokenizer and tokenizer.encode([probe])[0].tolist() != language_model.tokenizer.encode(
            probe, add_special_tokens=False
        ):
            raise RefusedError(f"{model} has another tokenizer than {marking.key}, so its mark could not be detected")
        contents: list[Content] = []
        self._progress("Generating", 0, len(prompts))
        for content in language_model.sample(prompts, marking, seed=seed, **sampling):
            contents.append(content)
            self._progress("Generating", len(contents), len(prompts))
        return self._record_generated(deployment, marking.key, contents, model, valid_at)

    def generate_series(
        self, deployment: str, length: int, count: int = 1, *, seed: int | None = None, valid_at: When = None
    ) -> list[Generation]:
        """Draw and record marked series of Uniform(0, 1) values."""
        import numpy as np

        if length < 1 or count < 1 or length * count > MAX_NUMBERS:
            raise InputError(f"length and count must be at least 1, and give at most {MAX_NUMBERS:,} values in all")
        key, scheme = self._marking_scheme(deployment, valid_at, "series")
        series = scheme.series(count, length, np.random.default_rng(seed)).tolist()
        return self._record_generated(deployment, key, [Content(values=values) for values in series], None, valid_at)

    def _record_generated(
        self, deployment: str, key: str, contents: list[Content], model: str | None, valid_at: When
    ) -> list[Generation]:
        from wmledger.ledger.recorder import Recorder

        items = [Item(content, uuid.uuid4().hex, model=model) for content in contents]
        recorder = Recorder(self, deployment, self._past(valid_at, self.now()))
        results = recorder.commit(recorder.prepare(items, key))
        return [
            Generation(result.position, key, result.key == key, content.text, content.values)
            for result, content in zip(results, contents, strict=True)
        ]

    def edit(
        self,
        position: int,
        content: Any,
        *,
        editor: str | None = None,
        reason: str | None = None,
        valid_at: When = None,
    ) -> EditRecorded:
        """Record a new version of a generation or an edit. `editor` is who or what made it."""
        from wmledger.ledger.examiner import Case, Examiner, index
        from wmledger.scoring.alignment import align
        from wmledger.scoring.words import words_of

        item, point = self._one_item(content), self.point()
        time = self._past(item.valid_at if valid_at is None else valid_at, point.valid_at)
        with self._database.connect() as connection:
            parent, before = self._editable(connection, position, point.known_position, time)
        if item.content.kind != before.kind or (item.content.text is None and item.content.values is None):
            raise InputError(
                f"position {position} holds {before.kind}, so its new version must be given as {before.kind}"
            )
        examiner = Examiner(self, point.known_position)
        [answer] = examiner.score([Case(item.content, time, parent.deployment)])
        old, new = words_of([before, item.content])
        same, salt = sum(run.size for run in align(old, new)), os.urandom(16)
        draft = EditRecorded(
            valid_at=time,
            deployment=parent.deployment,
            target=position,
            commitments=item.content.commit(salt),
            finding=answer.finding,
            editor=checked_label("editor", self.actor if editor is None else editor),
            words_added=len(new) - same,
            words_removed=len(old) - same,
            reason=reason and checked_label("reason", reason),
        )
        with self._writing() as (writer, history):
            self._editable(writer.connection, position, writer.head.size, time)
            [event] = writer.append([draft])
            kept = [(event.position, Kept(salt, item.content))]
            self._vault(history).keep(writer.connection, history.content_key(event.position), kept)
            index(writer.connection, examiner.prints([item.content]), [event])
        return event

    def _editable(self, connection: Any, position: int, known: int, time: Any) -> tuple[Any, Content]:
        event, parent = self._entry(connection, position, known)
        if not isinstance(event, RECORD_TYPES):
            raise RefusedError(f"position {position} is a {event.type}; only a generation or an edit can be edited")
        kept = self._kept(connection, [position]).get(position)
        if parent is None or kept is None or kept.content is None:
            raise RefusedError(f"position {position} is {'retracted' if parent is None else 'erased'}")
        if time < parent.valid_at:
            raise RefusedError(
                f"an edit ({spell(time)}) cannot be earlier than its original ({spell(parent.valid_at)})"
            )
        return parent, kept.content
