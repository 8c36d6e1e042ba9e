"""Both time axes: periods, scheduling, corrections, restating and replay."""

from datetime import timedelta

import pytest
from msgspec.structs import replace
from ordeals import marked, noise, secret, series_ledger
from support import Clock

from wmledger import InputError, RefusedError
from wmledger.model.events import EventRetracted
from wmledger.model.times import spell
from wmledger.projections.revisions import revise


@pytest.fixture
def clock():
    return Clock("2026-06-01")


@pytest.fixture
def ledger(clock):
    with series_ledger("wmledger.db", clock=clock) as ledger:
        yield ledger


def states(ledger, valid_at=None, known_at=None):
    return [key.state for key in ledger.keys(valid_at=valid_at, known_at=known_at)]


def verdicts(ledger, **point):
    return [(row.verdict, row.needs_replay) for row in ledger.verdicts(**point)]


def test_a_shorter_period_replaces_the_longer_until_it_is_retracted(ledger, clock):
    clock.set("2026-08-01")
    ledger.create_key("web", "uniform")
    clock.set("2026-10-10")
    ending = ledger.retire_key("web/1", valid_at="2026-09-15")
    clock.set("2026-10-20")
    ledger.retract(ending.position, "it was another key")
    answers = [states(ledger, "2026-09-20", known)[1] for known in ("2026-10-01", "2026-10-11", "2026-10-20")]
    assert answers == ["active", "retired", "active"]


def test_a_later_rotation_does_not_mask_an_earlier_leak(ledger, clock):
    ledger.rotate_key("rng", valid_at="2026-04-01")
    ledger.detect(marked(1), valid_at="2026-02-01")
    may = ledger.detect(marked(1, 1), valid_at="2026-05-01")
    clock.set("2026-06-10")
    ledger.compromise_key("rng/1", "leaked", valid_at="2026-03-01")
    assert verdicts(ledger) == [("watermarked", False), ("untrusted", False)]
    assert verdicts(ledger, known_at="2026-06-09") == [("watermarked", False)] * 2
    assert verdicts(ledger, valid_at="2026-04-30") == [("watermarked", False)]
    assert states(ledger) == ["compromised", "active"]
    [row] = ledger.changes("2026-06-09")
    assert (row.position, row.previous_verdict, row.verdict) == (may.position, "watermarked", "untrusted")
    assert list(ledger.changes("2026-06-10")) == []
    assert [(each.outcome, each.verdict) for each in ledger.replay()] == [("same", "watermarked")] * 2
    assert ledger.detect(marked(1, 1), valid_at="2026-05-01").verdict == "untrusted"


def test_periods_are_half_open_and_a_date_alone_is_its_end_in_a_question(ledger):
    ledger.retire_key("rng/1", valid_at="2026-03-01T12:00")
    ledger.compromise_key("rng/1", "leaked", valid_at="2026-04-01")
    times = ("2025-12-31", "2026-01-01T00:00", "2026-03-01T11:59:59.999999", "2026-03-01T12:00", "2026-03-01")
    assert [states(ledger, time) for time in times] == [[], ["active"], ["active"], ["retired"], ["retired"]]
    times = ("2025-12-31", "2026-03-31", "2026-04-01T00:00")
    found = [ledger.detect(marked(1), valid_at=time).verdict for time in times]
    assert found == ["inconclusive", "watermarked", "untrusted"]


def test_a_scheduled_rotation_overlaps_then_retires(ledger, clock):
    ledger.rotate_key("rng", valid_at="2026-07-01", overlap="2d")
    expected = {
        "2026-06-30": (["active", "scheduled"], "rng/1"),
        "2026-07-01": (["active", "active"], "rng/2"),
        "2026-07-03": (["retired", "active"], "rng/2"),
    }
    assert [states(ledger, f"{day}T00:00") for day in expected] == [each for each, _ in expected.values()]
    for day, (_, key) in expected.items():
        clock.set(day)
        assert ledger.generate_series("rng", 60)[0].key == key


def test_only_keys_and_policy_lie_in_the_future(ledger):
    ledger.record("rng", [marked(1)])
    ledger.set_policy(alpha=0.01, valid_at="2026-07-01")
    assert (ledger.policy().alpha, ledger.policy(valid_at="2026-07-01").alpha) == (0.001, 0.01)
    for ahead in (
        lambda **when: ledger.detect(noise(0), **when),
        lambda **when: ledger.record("rng", [noise(0)], **when),
        lambda **when: ledger.generate_series("rng", 50, **when),
        lambda **when: ledger.edit(3, noise(0), **when),
    ):
        with pytest.raises(RefusedError, match="future"):
            ahead(valid_at="2026-06-02")


def test_corrections_can_be_corrected_and_retracted(ledger):
    def leak_date(known=None):
        [key] = ledger.keys(known_at=known)
        return key.compromised_from and spell(key.compromised_from)

    leak = ledger.compromise_key("rng/1", "leaked", valid_at="2026-03-01").position
    first = ledger.correct(leak, "earlier", valid_at="2026-02-01").position
    second = ledger.correct(leak, "earlier still", valid_at="2026-01-15").position
    ledger.correct(first, "a typo", new_reason="the access log")
    undo = ledger.retract(second, "misread").position
    ledger.retract(first, "misread too")
    ledger.retract(undo, "it was right")
    gone = ledger.retract(leak, "no leak").position
    with pytest.raises(RefusedError, match="retract its retraction"):
        ledger.correct(leak, "later", valid_at="2026-05-01")
    ledger.retract(gone, "a leak after all")
    days = ["03-01", "02-01", "01-15", "01-15", "02-01", "03-01", "01-15", None, "01-15"]
    assert [leak_date(known) for known in range(3, 12)] == [day and f"2026-{day}" for day in days]
    assert ledger.show(first, known_at=6).standing.reason == "the access log"
    assert ledger.verify().position == 11


def test_a_chain_of_retractions_can_be_any_length(ledger):
    original = ledger.show(2).event
    first = EventRetracted(valid_at=original.valid_at, reason="undo")
    chain = [replace(first, position=position, target=position - 1) for position in range(3, 3003)]
    assert (revise(original, chain), revise(original, chain[:-1])) == (original, None)


def test_impossible_history_is_refused(ledger):
    retirement = ledger.retire_key("rng/1", valid_at="2026-05-01").position
    [generation] = ledger.record("rng", [marked(1)], valid_at="2026-02-01")
    edit = ledger.edit(generation.position, marked(1)[:50], valid_at="2026-03-01").position
    rotation = ledger.rotate_key("rng", valid_at="2026-04-01").position
    for position, day in [
        *((retirement, "2025-12-01"), (2, "2026-05-02"), (rotation, "2025-12-01")),
        *((edit, "2026-01-15"), (generation.position, "2026-03-02"), (edit, "2026-06-02")),
    ]:
        with pytest.raises(RefusedError, match="impossible"):
            ledger.correct(position, "a mistake", valid_at=day)
    for position in (1, 2, generation.position):
        with pytest.raises(RefusedError):
            ledger.retract(position, "a mistake")
    for values in ({}, {"finding": "watermarked"}, {"deployment": None}):
        with pytest.raises(InputError):
            ledger.correct(generation.position, "a mistake", **values)
    assert ledger.status().position == rotation


def test_a_detection_can_be_corrected_to_the_day_that_it_was_recorded(ledger, clock):
    clock.set("2026-06-02T10:00")
    position = ledger.detect(marked(1), valid_at="2026-05-01").position
    clock.set("2026-06-05")
    ledger.correct(position, "it arrived that day", valid_at="2026-06-02")
    assert spell(ledger.show(position).standing.valid_at) == "2026-06-02 10:00:00"


def test_an_event_recorded_as_the_clock_stepped_back_can_be_corrected(ledger, clock):
    clock.set("2026-06-02")
    clock.tick = timedelta(seconds=-1)
    [generation] = ledger.record("rng", [marked(1)])
    ledger.correct(generation.position, "wrong model", model="other")
    assert ledger.show(generation.position).standing.model == "other"


def test_changes_lists_redated_retracted_and_restored_detections(ledger):
    ledger.compromise_key("rng/1", "leaked", valid_at="2026-03-01")
    a, b, _ = (each.position for each in ledger.detect_many([marked(1, n) for n in range(3)], valid_at="2026-04-01"))
    ledger.correct(a, "an archive has it earlier", valid_at="2026-02-01")
    retraction = ledger.retract(b, "a test").position
    rows = [(row.position, row.verdict, row.retracted) for row in ledger.changes("@6")]
    assert rows == [(a, "watermarked", False), (b, "untrusted", True)]
    ledger.retract(retraction, "it was real")
    assert [(row.position, row.previous_verdict) for row in ledger.changes(retraction)] == [(b, None)]
    with pytest.raises(InputError, match="later than"):
        ledger.changes("@7", known_at="@6")


def test_a_back_dated_alpha_restates_without_a_replay(ledger):
    found = ledger.detect(marked(1, length=20), valid_at="2026-03-01")
    ledger.set_policy(alpha=10 ** (found.log10_p - 1), valid_at="2026-02-01")
    assert (found.verdict, verdicts(ledger)) == ("watermarked", [("not_detected", False)])


def settle(ledger, verdict):
    """The one detection needs a replay, which gives `verdict`, and recording that settles it."""
    [row], known = list(ledger.verdicts()), ledger.status().position
    assert row.needs_replay and [each.position for each in ledger.changes("now")] == [row.position]
    assert [each.outcome for each in ledger.replay()] == ["same"]
    assert [(each.outcome, each.verdict) for each in ledger.replay(known_at="now")] == [("changed", verdict)]
    assert [each.recorded_position for each in ledger.replay(known_at="now", record=True)] == [known + 1]
    assert [each.recorded_position for each in ledger.replay(known_at="now", record=True)] == [None]
    assert ledger.show(known + 1).event.target == row.position
    assert verdicts(ledger) == [(verdict, False)]
    assert list(ledger.verdicts(known_at=known)) == [row]
    assert [each.original_verdict for each in ledger.verdicts()] == [row.original_verdict]


def test_a_late_key_needs_a_replay(ledger):
    ledger.set_policy(alpha=1e-9, valid_at="2026-01-01")
    ledger.detect(marked(2), valid_at="2026-03-01")
    ledger.import_key("later", "uniform", secret(3), valid_at="2026-04-01")
    assert verdicts(ledger) == [("not_detected", False)]
    ledger.import_key("forgotten", "uniform", secret(2), valid_at="2026-02-01")
    settle(ledger, "watermarked")


def test_a_late_generation_needs_a_replay_even_blocks_later(ledger):
    ledger.detect(marked(1), valid_at="2026-03-01")
    ledger.record("rng", [noise(seed, 3) for seed in range(1100)], valid_at="2026-04-01")
    assert verdicts(ledger) == [("watermarked", False)]
    ledger.record("rng", [marked(1)], valid_at="2026-02-01")
    ledger.record("rng", [noise(seed, 4) for seed in range(1100)], valid_at="2026-04-01")
    assert verdicts(ledger, known_at=1103) == [("watermarked", False)]
    settle(ledger, "matched")


def test_a_generation_corrected_to_an_earlier_date_needs_a_replay(ledger):
    ledger.record("rng", [marked(1)], valid_at="2026-04-01")
    ledger.detect(marked(1), valid_at="2026-03-01")
    ledger.correct(3, "the import's date was used", valid_at="2026-02-01")
    settle(ledger, "matched")


def test_a_retracted_match_needs_a_replay(ledger):
    ledger.record("rng", [marked(1)], valid_at="2026-02-01")
    ledger.detect(marked(1), valid_at="2026-03-01")
    ledger.retract(3, "never served")
    settle(ledger, "watermarked")


def test_a_generation_moved_to_another_deployment_is_rescored_there(ledger):
    ledger.import_key("web", "uniform", secret(2), valid_at="2026-01-01")
    [generation] = ledger.record("rng", [marked(2)])
    ledger.correct(generation.position, "the wrong log", deployment="web")
    assert ledger.show(generation.position).verdict.needs_replay
    assert ledger.replay(known_at="now") == []
    assert [each.key for each in ledger.replay(known_at="now", generations=True, record=True)] == ["web/1"]
    row = ledger.show(generation.position).verdict
    assert (row.verdict, row.key, row.needs_replay) == ("watermarked", "web/1", False)


def test_content_that_was_not_kept_is_replayed_if_it_meets_the_commitment(ledger):
    ledger.detect(marked(1), retain=False)
    supplies = ([], [marked(1)[:-1]], [noise(0), marked(1)])
    assert [ledger.replay(content=each)[0].outcome for each in supplies] == ["not_rescored", "not_rescored", "same"]
    with pytest.raises(InputError, match="--known-at"):
        ledger.replay(record=True)


def test_replay_exits_1_if_a_recorded_finding_does_not_follow(ledger, cli):
    honest = ledger.show(ledger.detect(marked(1)).position)
    assert [row["outcome"] for row in cli("replay", "--json").rows] == ["same"]
    with ledger._writing() as (writer, history):
        [forged] = writer.append([replace(honest.event, finding=replace(honest.event.finding, log10_p=-4.0))])
        kept = ledger._kept(writer.connection, [3])[3]
        ledger._vault(history).keep(writer.connection, history.content_key(4), [(forged.position, kept)])
    assert [row["outcome"] for row in cli("replay", "--json", code=1).rows] == ["same", "changed"]
