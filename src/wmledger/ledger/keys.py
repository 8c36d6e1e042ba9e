"""The life cycle of keys, and the policy."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from wmledger.intake.dates import parse_duration
from wmledger.ledger.session import Session, checked_label, checked_name
from wmledger.model import events
from wmledger.model.errors import InputError, RefusedError
from wmledger.model.keys import Key, Policy
from wmledger.model.results import Listing
from wmledger.model.times import Known, When, spell
from wmledger.store import schema
from wmledger.store.keyring import private_file

if TYPE_CHECKING:
    from wmledger.ledger.keysmith import Keysmith

K = TypeVar("K", events.KeyRetired, events.KeyCompromised, events.KeyExported, events.KeyDestroyed)
Config = Mapping[str, Any] | str | Path
"""An engine's config: its fields, or the JSON or YAML file that holds them."""


class Keys(Session):
    def _keysmith(self) -> "Keysmith":
        # Imported here so that commands which only read start without numpy.
        from wmledger.ledger.keysmith import Keysmith

        return Keysmith(self)

    def create_key(
        self,
        deployment: str,
        scheme: str = "gumbel",
        tokenizer: str | Path | None = None,
        *,
        params: Mapping[str, Any] | None = None,
        device: str | None = None,
        vocab_size: int | None = None,
        sampling_table: Any = None,
        valid_at: When = None,
    ) -> Key:
        """Add a key with a fresh secret. `params` are the scheme's fields other than the secret."""
        smith = self._keysmith()
        draft = smith.draft(
            checked_name("deployment", deployment), scheme, tokenizer, device, vocab_size, sampling_table
        )
        return smith.store(draft, smith.fresh(draft, params or {}), valid_at)

    def import_key(
        self,
        deployment: str,
        scheme: str,
        config: Config,
        tokenizer: str | Path | None = None,
        *,
        device: str | None = None,
        vocab_size: int | None = None,
        sampling_table: Any = None,
        sample: Iterable[Any] | None = None,
        valid_at: When = None,
    ) -> Key:
        """Add an existing key. With `sample`, real output of it, the profile is checked first.

        `sampling_table` is the one of a live SynthID processor (or the processor, or a JSON file).
        """
        smith = self._keysmith()
        draft = smith.draft(
            checked_name("deployment", deployment), scheme, tokenizer, device, vocab_size, sampling_table
        )
        return smith.store(draft, smith.configured(draft, config, sample), valid_at, imported=True)

    def rotate_key(
        self,
        deployment: str,
        *,
        config: Config | None = None,
        overlap: str | timedelta | float = 0,
        sample: Iterable[Any] | None = None,
        valid_at: When = None,
    ) -> Key:
        """Add a key with the newest key's profile, and retire the earlier ones `overlap` later."""
        if config is None and sample is not None:
            raise InputError("a fresh secret has marked nothing yet; --sample goes with --config")
        smith, period = self._keysmith(), parse_duration(overlap)
        draft, fields = smith.successor(deployment, valid_at)
        scheme = (
            smith.fresh(draft, fields, rotating=True)
            if config is None
            else smith.configured(draft, config, sample, fields)
        )
        return smith.store(draft, scheme, valid_at, imported=config is not None, overlap=period)

    def _about_key(self, kind: type[K], key: str, valid_at: When, **fields: Any) -> K:
        if fields.get("reason") is not None:
            checked_label("reason", fields["reason"])
        with self._writing() as (writer, history):
            time = self._time("valid_at", valid_at, writer.now)
            found = history.at(writer.head.size).key(key)
            if kind is events.KeyRetired and found.retired_from and found.retired_from <= time:
                raise RefusedError(
                    f"{key} is already retired from {spell(found.retired_from)}; `correct` changes a date"
                )
            return writer.append([kind(valid_at=time, deployment=found.deployment, key=key, **fields)])[0]

    def retire_key(self, key: str, *, reason: str | None = None, valid_at: When = None) -> events.KeyRetired:
        """From `valid_at` the key no longer marks. It still detects."""
        return self._about_key(events.KeyRetired, key, valid_at, reason=reason)

    def compromise_key(self, key: str, reason: str, *, valid_at: When = None) -> events.KeyCompromised:
        """From `valid_at`, usually in the past, anyone could have made this key's mark."""
        return self._about_key(events.KeyCompromised, key, valid_at, reason=reason)

    def export_key(self, key: str, path: str | Path, *, valid_at: When = None) -> events.KeyExported:
        """Write the config that the engine accepts to a new 0600 file. The export is recorded first."""
        point = self.point()
        if self._catalog(point.known_position).key(key).state == "destroyed":
            raise RefusedError(f"{key} is destroyed; its secret is gone")
        config = self._keysmith().detectors([key])[key].scheme.export()
        with private_file(Path(path)) as file:
            event = self._about_key(events.KeyExported, key, self._past(valid_at, point.valid_at))
            file.write(msgspec.json.format(msgspec.json.encode(config)) + b"\n")
        return event

    def destroy_key(self, key: str, *, reason: str | None = None, valid_at: When = None) -> events.KeyDestroyed:
        """Delete the secret for good. Text marked with it can never be tested again."""
        with self._writing() as (writer, history):
            # A retracted key is in no catalog, and its secret can still be destroyed.
            created = history.created().get(key) or history.at(writer.head.size).key(key)
            if key in history.destroyed:
                event: events.KeyDestroyed = self._entry(
                    writer.connection, history.destroyed[key], writer.head.size
                ).event
            else:
                reason = reason and checked_label("reason", reason)
                time = self._past(valid_at, writer.now)
                draft = events.KeyDestroyed(valid_at=time, deployment=created.deployment, key=key, reason=reason)
                [event] = writer.append([draft])
                self._vault(history).remove_secret(writer.connection, f"key {key}")
        self._caches.detectors.pop(key, None)
        self._database.scrub(schema.secrets)
        return event

    def keys(self, deployment: str | None = None, *, valid_at: When = None, known_at: Known = None) -> Listing[Key]:
        point = self.point(valid_at, known_at)
        self._check_deployment(deployment)
        keys = self._catalog(point.known_position).keys(point.valid_at, deployment)
        return Listing(point, iter(sorted(keys, key=lambda key: key.deployment)))

    def policy(self, *, valid_at: When = None, known_at: Known = None) -> Policy:
        point = self.point(valid_at, known_at)
        return self._catalog(point.known_position).policy(point.valid_at)

    def set_policy(
        self,
        *,
        alpha: float | None = None,
        min_tokens: int | None = None,
        reason: str | None = None,
        valid_at: When = None,
    ) -> events.PolicySet:
        if alpha is None and min_tokens is None:
            raise InputError("give alpha, min_tokens or both")
        if alpha is not None and not 1e-300 <= alpha <= 0.5:
            raise InputError(f"alpha is a false-positive rate above 0 and at most 0.5, not {alpha}")
        if min_tokens is not None and not 0 <= min_tokens < 2**31:
            raise InputError(f"min_tokens is a length, not {min_tokens}")
        time, reason = (self._time("valid_at", valid_at, self.now()), reason and checked_label("reason", reason))
        return self._append(events.PolicySet(valid_at=time, alpha=alpha, min_tokens=min_tokens, reason=reason))
