"""Makes, checks, seals and unseals keys: all that handles a watermark secret."""

import base64
import hashlib
import math
import os
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import sqlalchemy as sa
from sqlalchemy import Connection

from wmledger.intake.configs import read_config, read_small
from wmledger.intake.models import read_tokenizer, read_vocab_size
from wmledger.intake.rows import as_items
from wmledger.ledger.history import History
from wmledger.ledger.session import Session
from wmledger.model import events
from wmledger.model.content import BadRow
from wmledger.model.errors import InputError, IntegrityError, RefusedError
from wmledger.model.keys import Key, Policy
from wmledger.model.times import EPOCH, When, spell
from wmledger.projections.catalog import Scope
from wmledger.scoring.scan import Detector
from wmledger.scoring.schemes import SCHEMES, scheme_named
from wmledger.scoring.schemes.base import Scheme
from wmledger.scoring.tokenizer import Tokenizer
from wmledger.store import schema
from wmledger.store.statements import insert
from wmledger.verdicts import Question, judge

SAMPLE_ITEMS = 50
MAX_OVERLAP = timedelta(days=36500)


class Draft(NamedTuple):
    """A key before it has a secret."""

    deployment: str
    scheme: type[Scheme[Any]]
    tokenizer: events.TokenizerRef | None
    definition: bytes | None
    """The tokenizer's file, unless the ledger is known to have it."""
    model_fields: dict[str, Any]


def _packed_table(table: Any) -> str:
    if isinstance(table, str | Path):
        with suppress(msgspec.DecodeError, ValueError):
            table = msgspec.json.decode(read_small(table, 4 << 20), type=list[int])
    table = getattr(table, "sampling_table", table)
    bits = table.tolist() if hasattr(table, "tolist") else table
    if not isinstance(bits, list) or not 0 < len(bits) <= 1 << 18 or any(bit not in (0, 1) for bit in bits):
        raise InputError("a sampling table is a JSON list of 0s and 1s, at most 262,144 of them")
    return base64.b64encode(np.packbits(np.array(bits, np.uint8)).tobytes()).decode()


class Keysmith:
    def __init__(self, session: Session) -> None:
        self._session = session

    def draft(
        self,
        deployment: str,
        name: str,
        tokenizer: str | Path | None,
        device: str | None,
        vocab_size: int | None,
        table: Any,
    ) -> Draft:
        scheme = scheme_named(name)
        given = {
            "device": device,
            "vocab_size": vocab_size,
            "sampling_table": None if table is None else _packed_table(table),
        }
        fields = {field: value for field, value in given.items() if value is not None and field in scheme.model_fields}
        if table is not None and "sampling_table" not in fields:
            raise InputError(f"a {name} key has no sampling table")
        if "device" in scheme.model_fields and device is None:
            raise InputError(f"{name} depends on the device that generates; give --device cpu or --device cuda")
        if scheme.kind != "text":
            return Draft(deployment, scheme, None, None, fields)
        if tokenizer is None:
            earlier = [key for key in self._session._catalog(2**62).keys(deployment=deployment) if key.tokenizer]
            if not earlier:
                raise InputError(f"a {name} key needs its model's tokenizer; give --tokenizer HUB_NAME_OR_FILE")
            reference, definition = earlier[-1].tokenizer, None
            # The stored name of a local tokenizer says nothing about where its model's config is.
            sizes = [key.params.get("vocab_size") for key in earlier if key.tokenizer == reference]
            vocab_size = next(filter(None, reversed(sizes)), None) if vocab_size is None else vocab_size
        else:
            definition = read_tokenizer(str(tokenizer))
            local = Path(tokenizer).expanduser().exists()
            reference = events.TokenizerRef(
                Path(tokenizer).name if local else str(tokenizer), hashlib.sha256(definition).hexdigest()
            )
            if reference.digest not in (cache := self._session._caches.tokenizers):
                cache.setdefault(reference.digest, Tokenizer(definition))
        if "vocab_size" in scheme.model_fields:
            if vocab_size is None and tokenizer is None:
                raise InputError(f"{name} needs the model's vocabulary size; give --tokenizer or --vocab-size")
            fields["vocab_size"] = read_vocab_size(str(tokenizer)) if vocab_size is None else vocab_size
        return Draft(deployment, scheme, reference, definition, fields)

    def successor(self, deployment: str, valid_at: When) -> tuple[Draft, dict[str, Any]]:
        """The draft and fields of a key like the deployment's newest at that time."""
        session = self._session
        point = session.point()
        catalog, time = (session._catalog(point.known_position), session._time("valid_at", valid_at, point.valid_at))
        catalog.check_deployment(deployment)
        earlier = [each for each in catalog.created.values() if each.deployment == deployment and each.valid_at <= time]
        if not earlier:
            raise RefusedError(f"{deployment} had no key to rotate at {spell(time)}")
        last = earlier[-1]
        scheme, fields = scheme_named(last.scheme), {**last.params, **last.options}
        model_fields = {name: fields[name] for name in scheme.model_fields}
        return Draft(deployment, scheme, last.tokenizer, None, model_fields), fields

    def fresh(self, draft: Draft, fields: Mapping[str, Any], *, rotating: bool = False) -> Scheme[Any]:
        if not rotating and (named := [name for name in draft.scheme.secret_fields if name in fields]):
            raise InputError(f"`{named[0]}` is the secret; to bring your own, use `key import`")
        return draft.scheme.parse({**fields, **draft.scheme.fresh_secret(fields), **draft.model_fields})

    def configured(
        self, draft: Draft, config: Any, sample: Iterable[Any] | None, inherited: Mapping[str, Any] | None = None
    ) -> Scheme[Any]:
        fields = dict(config) if isinstance(config, Mapping) else read_config(config)
        if not fields:
            raise InputError("the config is empty")
        # A config that holds only a secret changes nothing else; any other is read as the engine reads it.
        if inherited and fields.keys() <= set(draft.scheme.secret_fields):
            fields |= {name: inherited[name] for name in inherited.keys() - set(draft.scheme.secret_fields)}
        fields |= draft.model_fields
        scheme = draft.scheme.parse(fields)
        if sample is not None:
            self._check_sample(draft, scheme, fields, sample)
        return scheme

    def _check_sample(self, draft: Draft, scheme: Scheme[Any], fields: dict[str, Any], sample: Iterable[Any]) -> None:
        session, questions = self._session, []
        for item in islice(as_items(sample, session.now()), SAMPLE_ITEMS):
            if isinstance(item, BadRow):
                raise InputError(str(item))
            keys = ("sample",) if item.content.kind == scheme.kind else ()
            questions.append(Question(item.content, EPOCH, Scope(keys, frozenset(), Policy().alpha)))
        if not questions:
            raise InputError("the sample is empty")
        with session._database.connect() as connection:
            tokenizer = self._tokenizer(connection, draft.tokenizer)

        def strength(candidate: Scheme[Any]) -> float:
            answers = judge(questions, {"sample": Detector(candidate, tokenizer)}, 0)
            return min((answer.finding.log10_p for answer in answers), default=0) + math.log10(len(questions) or 1)

        if strength(scheme) <= math.log10(Policy().alpha):
            return
        cause = "the likely causes are another secret or tokenizer, or a sample that is short, greedy or opted out"
        rivals = [o for o in SCHEMES.values() if o.kind == scheme.kind and o.secret_fields[0] in fields]
        others = [(type(scheme), change) for change in scheme.neighbours()]
        for other, change in [*others, *((other, {}) for other in rivals)]:
            known = other.config_type.__struct_fields__
            shared = {name: value for name, value in ({"device": "cpu"} | fields).items() if name in known}
            with suppress(InputError):
                if strength(other.parse(shared | change)) <= -5:
                    spelled = ", ".join(f"{name} {value}" for name, value in change.items())
                    cause = f"it is marked with {spelled or f'the scheme {other.name}'}"
                    break
        raise RefusedError(f"the sample shows no mark under this key, so nothing was recorded: {cause}")

    def store(
        self,
        draft: Draft,
        scheme: Scheme[Any],
        valid_at: When,
        *,
        imported: bool = False,
        overlap: timedelta | None = None,
    ) -> Key:
        session = self._session
        if overlap is not None and overlap > MAX_OVERLAP:
            raise InputError("the overlap is more than 100 years")
        secret, params, options = scheme.split()
        sealed = os.urandom(16) + msgspec.json.encode(secret)
        with session._writing() as (writer, history):
            connection, time = writer.connection, session._time("valid_at", valid_at, writer.now)
            number = 1 + sum(each.deployment == draft.deployment for each in history.created().values())
            name = f"{draft.deployment}/{number}"
            sibling = self._sibling(connection, history, draft, scheme, rotating=overlap is not None)
            fields: dict[str, Any] = {
                **{"valid_at": time, "deployment": draft.deployment, "key": name, "scheme": scheme.name},
                **{"kind": scheme.kind, "params": params, "options": {**options, **scheme.secret_shape()}},
                **{"tokenizer": draft.tokenizer, "imported": imported, "sibling": sibling},
                "commitment": hashlib.sha256(sealed).hexdigest(),
            }
            created = events.KeyCreated(**fields)
            writer.append(
                [created if overlap is None else events.KeyRotated(**fields, overlap_seconds=overlap.total_seconds())]
            )
            if scheme.is_public():
                reason = "the secret is a published default"
                writer.append(
                    [events.KeyCompromised(valid_at=time, deployment=draft.deployment, key=name, reason=reason)]
                )
            session._vault(history).add_secrets(connection, {f"key {name}": sealed})
            if draft.tokenizer and draft.definition and not self._definition(connection, draft.tokenizer.digest):
                insert(connection, schema.tokenizers, [(draft.tokenizer.digest, zlib.compress(draft.definition, 1))])
        return session._catalog(writer.head.size).key(name, writer.now)

    def _sibling(
        self, connection: Connection, history: History, draft: Draft, scheme: Scheme[Any], rotating: bool
    ) -> str | None:
        """The earlier key that has this secret under another profile. A twin is refused."""
        sibling = None
        for created in history.at(history.position).created.values():
            if created.key in history.destroyed:
                continue
            other = self._scheme(connection, history, created)
            if not other.identities() & scheme.identities():
                continue
            digests = [each and each.digest for each in (created.tokenizer, draft.tokenizer)]
            if rotating or (other.name, other.stream(), digests[0]) == (scheme.name, scheme.stream(), digests[1]):
                raise RefusedError(f"this secret is a twin of {created.key}: as the scheme uses them, they are one")
            sibling = created.sibling or created.key
        return sibling

    def _scheme(self, connection: Connection, history: History, created: events.KeyCreated) -> Scheme[Any]:
        sealed = self._session._vault(history).secret(connection, f"key {created.key}")
        return scheme_named(created.scheme).parse(
            {**created.params, **created.options, **msgspec.json.decode(sealed[16:])}
        )

    def _definition(self, connection: Connection, digest: str) -> bytes | None:
        table = schema.tokenizers
        packed: bytes | None = connection.scalar(sa.select(table.c.definition).where(table.c.digest == digest))
        return packed

    def stored_tokenizer(self, connection: Connection, digest: str) -> bytes:
        with suppress(zlib.error, TypeError):
            definition = zlib.decompress(self._definition(connection, digest) or b"")
            if hashlib.sha256(definition).hexdigest() == digest:
                return definition
        raise IntegrityError(f"the stored tokenizer {digest[:12]} is missing or damaged")

    def _tokenizer(self, connection: Connection, reference: events.TokenizerRef | None) -> Tokenizer | None:
        if reference is None:
            return None
        cache: dict[str, Tokenizer] = self._session._caches.tokenizers
        if reference.digest not in cache:
            cache.setdefault(reference.digest, Tokenizer(self.stored_tokenizer(connection, reference.digest)))
        return cache[reference.digest]

    def detectors(self, keys: Iterable[str]) -> dict[str, Detector]:
        cache: dict[str, Detector] = self._session._caches.detectors
        if missing := [key for key in keys if key not in cache]:
            with self._session._database.connect() as connection:
                history = self._session._history(connection)
                known = history.created()
                for created in (known[key] for key in missing):
                    scheme = self._scheme(connection, history, created)
                    cache[created.key] = Detector(scheme, self._tokenizer(connection, created.tokenizer))
        return cache

    def tokenizers(self, deployment: str | None, known: int) -> list[Tokenizer]:
        """Of the keys known by then, newest first."""
        keys = self._session._catalog(known).keys(deployment=deployment)
        references = {key.tokenizer.digest: key.tokenizer for key in reversed(keys) if key.tokenizer}
        with self._session._database.connect() as connection:
            return [found for each in references.values() if (found := self._tokenizer(connection, each))]
