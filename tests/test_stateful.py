"""Random histories, against a naive model that works each answer out afresh from a list of events.

The model knows the truth about every content: its p-value under each secret, and which generations hold it.
A restated verdict must be that truth or say `needs_replay`, and a replay must always be that truth.
"""

import itertools
import math
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from ordeals import marked, noise, read_tables, secret
from support import Clock

from wmledger import Ledger, NotFoundError, RefusedError

DAYS = [datetime(2026, 3, 1, tzinfo=UTC) + timedelta(days=number) for number in range(7)]
START = DAYS[4] + timedelta(hours=20)
SECRETS = range(1, 9)
CONTENTS = [
    *(marked(number, number) for number in (1, 2, 3)),
    marked(1, 10) + marked(2, 11),
    *(marked(number, 20 + number, length=17 - 2 * number) + noise(number, 30) for number in (1, 2)),
    noise(0),
]
KEY_KINDS = ("create", "rotate")

any_day, past_day = st.sampled_from(DAYS), st.sampled_from(DAYS[:5])
deployments, contents = st.sampled_from("ab"), st.sampled_from(range(len(CONTENTS)))
picks = st.integers(0, 60)


@pytest.fixture(scope="module")
def strengths(tmp_path_factory):
    """log10 p of each content under each secret alone."""
    folder = tmp_path_factory.mktemp("strengths")
    with Ledger.create(folder / "wmledger.db", master_key_file=folder / "master.key") as ledger:
        for number in SECRETS:
            ledger.import_key(f"d{number}", "uniform", secret(number))
        found = {number: ledger.detect_many(CONTENTS, deployment=f"d{number}", dry_run=True) for number in SECRETS}
    return {number: [each.log10_p for each in detections] for number, detections in found.items()}


class Model:
    """What events 1 to N say."""

    def __init__(self, events):
        self.events = events
        standing = filter(None, map(self.standing, events))
        self.facts = sorted(standing, key=lambda event: (event.valid_at, event.position))

    def standing(self, event):
        for later in self.events[event.position :]:
            if later.target == event.position and later.kind in ("correct", "retract") and self.standing(later):
                if later.kind == "retract":
                    return None
                event = SimpleNamespace(**vars(event) | later.values)
        return event

    def of(self, *kinds, by=DAYS[-1] + timedelta(days=99)):
        return [event for event in self.facts if event.kind in kinds and event.valid_at <= by]

    def is_possible(self):
        born = {event.key: event.valid_at for event in self.of(*KEY_KINDS)}
        first = {event.deployment: event for event in reversed(self.of(*KEY_KINDS))}
        return (
            all(event.kind == "create" for event in first.values())
            and all(event.key in born for event in self.of("retire", "compromise"))
            and all(event.valid_at >= born[event.key] for event in self.of("retire"))
            and all(event.valid_at <= event.recorded_at for event in self.of("generate", "detect"))
        )

    def is_retired(self, key, at):
        keys = self.of(*KEY_KINDS)
        successors = [each for each in keys[keys.index(key) + 1 :] if each.deployment == key.deployment]
        rotated = any(each.kind == "rotate" and each.valid_at + each.overlap <= at for each in successors)
        return rotated or any(event.key == key.key for event in self.of("retire", by=at))

    def is_compromised(self, key, at):
        return any(event.key == key.key for event in self.of("compromise", by=at))

    def states(self, at):
        def state(key):
            if self.is_compromised(key, at):
                return "compromised"
            return "retired" if self.is_retired(key, at) else "active" if key.valid_at <= at else "scheduled"

        return {key.key: state(key) for key in self.of(*KEY_KINDS) if key.valid_at <= at or key.recorded_at <= at}

    def alpha(self, at):
        return [0.001, *(event.alpha for event in self.of("policy", by=at))][-1]

    def verdict(self, detection, strengths):
        at, content = detection.valid_at, detection.content
        if any(event.content == content for event in self.of("generate", by=at)):
            return "matched"
        keys = self.of(*KEY_KINDS, by=at)
        flagged = [
            key for key in keys if strengths[key.secret][content] + math.log10(len(keys)) <= math.log10(self.alpha(at))
        ]
        if flagged:
            return "untrusted" if all(self.is_compromised(key, at) for key in flagged) else "watermarked"
        return "not_detected" if keys else "inconclusive"

    def may_need_replay(self, detection):
        """Not if all that has come since is about retirements, leaks and other detections."""

        def root(event):
            return root(self.events[event.target - 1]) if event.target else event

        since = [root(event) for event in self.events[detection.position :]]
        return any(
            each.kind in (*KEY_KINDS, "generate", "policy") or each.position == detection.position for each in since
        )


class Histories(RuleBasedStateMachine):
    def __init__(self, location, strengths):
        super().__init__()
        self.location, self.strengths, self.clock, self.answers = location, strengths, Clock(START.isoformat()), {}
        self.ledger = Ledger.create(location, clock=self.clock)
        self.events = [SimpleNamespace(kind="ledger", position=1, valid_at=START, recorded_at=START, target=None)]

    @property
    def model(self):
        return Model(self.events)

    def draft(self, kind, valid_at=None, target=None, **fields):
        now, position = max(self.clock.time, self.events[-1].recorded_at), len(self.events) + 1
        envelope = {"kind": kind, "position": position, "valid_at": valid_at or now, "recorded_at": now}
        return SimpleNamespace(**envelope, target=target, **fields)

    def attempt(self, command, event, *, allowed=True):
        if allowed and Model([*self.events, event]).is_possible():
            assert command().position == event.position
            self.events.append(event)
            self.clock.time += timedelta(hours=[2, 0, 3, -1][event.position % 4])
        else:
            with pytest.raises((RefusedError, NotFoundError)):
                command()

    def pick(self, number, *kinds):
        """Counting back from the newest, so that chains of amendments are common."""
        found = [event for event in reversed(self.events) if event.kind in kinds]
        return found[number % len(found)] if found else None

    @initialize(day=past_day, content=contents)
    def begin(self, day, content):
        self.add_key("a", DAYS[1], None)
        self.detect(content, day)

    @rule(deployment=deployments, day=any_day, overlap=st.sampled_from([None, timedelta(0), timedelta(days=2)]))
    def add_key(self, deployment, day, overlap):
        keys = [event for event in self.events if event.kind in KEY_KINDS]
        if (number := len(keys) + 1) not in SECRETS:
            return
        name = f"{deployment}/{1 + sum(key.deployment == deployment for key in keys)}"
        kind = "create" if overlap is None else "rotate"
        event = self.draft(kind, day, key=name, deployment=deployment, secret=number, overlap=overlap)
        if overlap is None:
            self.attempt(lambda: self.ledger.import_key(deployment, "uniform", secret(number), valid_at=day), event)
        else:
            options = {"config": secret(number), "overlap": overlap, "valid_at": day}
            self.attempt(lambda: self.ledger.rotate_key(deployment, **options), event)

    @rule(number=picks, day=any_day)
    def retire(self, number, day):
        name, model = self.pick(number, *KEY_KINDS).key, self.model
        allowed = not any(key.key == name and model.is_retired(key, day) for key in model.of(*KEY_KINDS))
        event = self.draft("retire", day, key=name)
        self.attempt(lambda: self.ledger.retire_key(name, valid_at=day), event, allowed=allowed)

    @rule(number=picks, day=any_day)
    def compromise(self, number, day):
        event = self.draft("compromise", day, key=self.pick(number, *KEY_KINDS).key)
        self.attempt(lambda: self.ledger.compromise_key(event.key, "leaked", valid_at=day), event)

    @rule(alpha=st.sampled_from([0.5, 0.02, 1e-4, 1e-7]), day=any_day)
    def set_policy(self, alpha, day):
        self.attempt(lambda: self.ledger.set_policy(alpha=alpha, valid_at=day), self.draft("policy", day, alpha=alpha))

    @rule(content=contents, day=past_day)
    def generate(self, content, day):
        event = self.draft("generate", day, content=content)
        row = {"id": str(event.position), "values": CONTENTS[content]}
        allowed = any(key.deployment == "a" for key in self.model.of(*KEY_KINDS))
        self.attempt(lambda: self.ledger.record("a", [row], valid_at=day)[0], event, allowed=allowed)

    @rule(content=contents, day=past_day)
    def detect(self, content, day):
        event = self.draft("detect", day, content=content)
        self.attempt(lambda: self.ledger.detect(CONTENTS[content], valid_at=day), event)

    def amend(self, command, kind, target, allowed=True, **fields):
        allowed = allowed and self.model.standing(target) is not None
        self.attempt(command, self.draft(kind, target=target.position, **fields), allowed=allowed)

    @rule(number=picks, day=any_day)
    def correct_a_date(self, number, day):
        target = self.pick(number, *KEY_KINDS, "retire", "compromise", "policy", "generate", "detect")
        values = {"valid_at": day}
        self.amend(lambda: self.ledger.correct(target.position, "wrong", **values), "correct", target, values=values)

    @rule(number=picks, other=picks)
    def correct_a_key(self, number, other):
        if target := self.pick(number, "retire", "compromise"):
            values = {"key": self.pick(other, *KEY_KINDS).key}
            self.amend(
                lambda: self.ledger.correct(target.position, "wrong", **values), "correct", target, values=values
            )

    @rule(number=picks, amendments=st.booleans())
    def retract(self, number, amendments):
        kinds = (
            ("correct", "retract")
            if amendments
            else (*KEY_KINDS, "retire", "compromise", "policy", "generate", "detect")
        )
        if target := self.pick(number, *kinds):
            self.amend(lambda: self.ledger.retract(target.position, "never so"), "retract", target)

    @rule()
    def record_replays(self):
        for replayed in self.ledger.replay(known_at=len(self.events), record=True):
            if replayed.recorded_position:
                self.events.append(self.draft("rescore", target=replayed.position))
        assert not any(row.needs_replay for row in self.ledger.verdicts())

    def ask(self, ledger, known):
        keys = [list(ledger.keys(valid_at=day, known_at=known)) for day in DAYS]
        alphas = [ledger.policy(valid_at=day, known_at=known).alpha for day in DAYS]
        return keys, alphas, [list(ledger.verdicts(valid_at=day, known_at=known)) for day in DAYS]

    @invariant()
    def every_answer_agrees(self):
        model, known = self.model, len(self.events)
        if known in self.answers:
            return
        self.answers[known] = self.ask(self.ledger, known)
        truth = {event.position: model.verdict(event, self.strengths) for event in model.of("detect")}
        for day, keys, alpha, rows in zip(DAYS, *self.answers[known], strict=True):
            assert ({key.key: key.state for key in keys}, alpha) == (model.states(day), model.alpha(day))
            assert [row.position for row in rows] == sorted(event.position for event in model.of("detect", by=day))
            for row in rows:
                if row.needs_replay:
                    assert model.may_need_replay(self.events[row.position - 1])
                else:
                    assert row.verdict == truth[row.position]
        assert {each.position: each.verdict for each in self.ledger.replay(known_at=known)} == truth

    def teardown(self):
        with self.ledger, Ledger(self.location, clock=self.clock) as fresh:
            assert [event.recorded_at for event in fresh.log()] == [event.recorded_at for event in self.events]
            for event in self.events:
                last = max(each.position for each in self.events if each.recorded_at <= event.recorded_at)
                assert fresh.point(known_at=event.recorded_at).known_position == last
            assert {known: self.ask(fresh, known) for known in self.answers} == self.answers
            assert {each.outcome for each in fresh.replay()} <= {"same"}
            live = read_tables(self.location)
            fresh.rebuild()
            assert read_tables(self.location) == live
            fresh.verify()


def run_histories(new_location, strengths, examples):
    limits = settings(max_examples=examples, stateful_step_count=30)
    run_state_machine_as_test(lambda: Histories(new_location(), strengths), settings=limits)


def test_random_histories_on_sqlite(strengths):
    names = (f"{number}.db" for number in itertools.count())
    run_histories(lambda: next(names), strengths, 14)


def test_random_histories_on_postgresql(strengths, postgres):
    run_histories(postgres.new_database, strengths, 4)


def test_the_contents_include_some_whose_verdict_turns_on_alpha(strengths):
    assert sum(-7 < log10_p < -2 for row in strengths.values() for log10_p in row) >= 2
