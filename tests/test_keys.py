"""Keys entering and leaving the ledger, and the faults that other systems have had with them."""

import json
import shutil
import stat
import traceback
from pathlib import Path

import numpy as np
import pytest
from rich.pretty import pretty_repr
from support import CONFIGS, marked_ids, outputs, tokenizer_file

from wmledger import Ledger
from wmledger.model.errors import InputError, RefusedError
from wmledger.scoring.schemes import SCHEMES

SECRET = 918273645546372819
HEX = "9f8e7d6c5b4a3921"
LAYERS = [SECRET + 7 * i for i in range(12)]
PUBLISHED = [654, 400, 836, 123, 340, 443, 597, 160, 57]
MODEL = {"device": "cpu", "vocab_size": 2_000}
PARAMS = [(name, {}) for name in SCHEMES] + [
    ("gumbel", {"context_width": 2, "opening_bits": 20}),
    ("vllm", {"algorithm": "dual_key_gumbel", "alpha": 0.3, "deduplicate_contexts_max_history": None}),
    ("trtllm", {"algorithm": "gumbel_dual_key", "context_width": 3}),
    ("sglang", {"mixing_probability": 0.5, "context_window": 2}),
    ("hf-greenlist", {"seeding_scheme": "selfhash", "context_width": 2, "bias": 3.0}),
    ("hf-synthid", {"ngram_len": 3, "sampling_table_seed": 5}),
]
ENGINE_FIELDS = {
    "vllm": {"key", "algorithm", "context_width", "alpha"},
    "trtllm": {"key", "algorithm", "context_width", "alpha"},
    "sglang": {"key", "context_window", "mixing_probability", "default_enabled"},
    "hf-greenlist": {"hashing_key", "greenlist_ratio", "seeding_scheme", "context_width"},
    "hf-synthid": {"keys", "ngram_len", "sampling_table_seed", "sampling_table_size"},
    "sglang-synthid": {"keys", "ngram_len", "default_enabled"},
}


def add(ledger, name, config, **options):
    return ledger.import_key("engine", name, config, tokenizer_file(), **MODEL | options)


def exported(ledger, key):
    path = Path(key.replace("/", "-") + ".json")
    ledger.export_key(key, path)
    return json.loads(path.read_text())


def output_of(name, config, **model):
    """A row of content, marked as by an engine that was given this config."""
    model = {field: value for field, value in (MODEL | model).items() if field in SCHEMES[name].model_fields}
    scheme = SCHEMES[name].parse(config | model)
    if scheme.kind == "series":
        return {"values": scheme.series(1, 100, np.random.default_rng(0))[0].tolist()}
    return {"token_ids": marked_ids(scheme, 150, vocabulary=MODEL["vocab_size"])}


def key_found(ledger, content):
    return ledger.detect(content, dry_run=True).key


def head(ledger):
    return ledger.point().known_position


@pytest.mark.parametrize(("name", "params"), PARAMS)
def test_create_export_rotate_and_import_round_trip(name, params):
    with Ledger.create("first.db") as ledger:
        first = ledger.create_key("engine", name, tokenizer_file(), params=params, **MODEL)
        second = ledger.rotate_key("engine")
        old, new = exported(ledger, first.key), exported(ledger, second.key)
        assert [key.state for key in ledger.keys("engine")] == ["retired", "active"]
        assert [key_found(ledger, output_of(name, config)) for config in (old, new)] == ["engine/1", "engine/2"]
    assert (second.params, second.tokenizer) == (first.params, first.tokenizer)
    assert params.items() <= new.items()
    assert {field for field in old | new if old[field] != new[field]} == old.keys() & set(SCHEMES[name].secret_fields)
    assert ("key_b" in new) == ("mixing_probability" in params)
    if name in ENGINE_FIELDS:
        assert new.keys() - {"key_b"} == ENGINE_FIELDS[name] | params.keys()
    with Ledger.create("second.db") as ledger:
        assert add(ledger, name, "engine-2.json", sample=[output_of(name, new)]).params == first.params


def test_an_export_is_private_recorded_and_never_overwrites(ledger):
    event = ledger.export_key("chat/1", "key.json")
    assert stat.S_IMODE(Path("key.json").stat().st_mode) == 0o600
    assert (event.position, event.key) == (head(ledger), "chat/1")
    with pytest.raises((InputError, RefusedError), match=r"key\.json"):
        ledger.export_key("chat/1", "key.json")
    assert head(ledger) == event.position
    ledger.destroy_key("chat/1")
    with pytest.raises(RefusedError, match="destroyed"):
        ledger.export_key("chat/1", "other.json")
    assert not Path("other.json").exists()


def test_rotation_keeps_the_number_of_layers(ledger):
    add(ledger, "sglang-synthid", {"keys": LAYERS, "ngram_len": 3})
    config = exported(ledger, ledger.rotate_key("engine").key)
    assert (len(config["keys"]), config["ngram_len"], set(config["keys"]) & set(LAYERS)) == (12, 3, set())


def test_rotating_to_a_bare_secret_keeps_the_profile(ledger):
    first = add(ledger, "vllm", {"key": 1, "context_width": 2})
    assert ledger.rotate_key("engine", config={"key": SECRET}).params == first.params
    with pytest.raises(RefusedError, match="twin of engine/1"):
        ledger.rotate_key("engine", config={"key": 1, "context_width": 3})
    with pytest.raises(InputError, match="--config"):
        ledger.rotate_key("engine", sample=outputs()[:1])


@pytest.mark.parametrize(
    ("name", "file", "text", "config"),
    [
        ("vllm", "c.json", f'{{"algorithm": "gumbel", "key": "{SECRET}"}}', {"key": SECRET}),
        ("vllm", "c.json", '{"key_file": "secret.txt", "context_width": 2}', {"key": SECRET, "context_width": 2}),
        ("vllm", "c.yaml", f"model: m\nwatermark-config: '{{\"key\": {2**64 - 1}}}'", {"key": 2**64 - 1}),
        ("trtllm", "c.yml", f"max_batch_size: 8\nwatermark_config:\n  key: {SECRET}\n", {"key": SECRET}),
        ("sglang", "c.json", f'{{"key": "0X{HEX.upper()}", "key_b": null, "context_window": null}}', {"key": HEX}),
        (
            "hf-greenlist",
            "generation_config.json",
            json.dumps({"do_sample": True, "watermarking_config": {"hashing_key": -SECRET, "bias": 3}}),
            {"hashing_key": -SECRET},
        ),
    ],
)
def test_configs_are_read_as_users_have_them(ledger, name, file, text, config):
    Path("secret.txt").write_text(f"{SECRET}\n")
    Path(file).write_text(text)
    assert add(ledger, name, file).key == key_found(ledger, output_of(name, config))


def test_vocabulary_size_comes_from_the_models_config(ledger):
    Path("model").mkdir()
    shutil.copy(tokenizer_file(), "model/tokenizer.json")
    with pytest.raises(InputError, match="--vocab-size"):
        ledger.create_key("a", "hf-greenlist", "model", device="cpu")
    Path("model/config.json").write_text('{"text_config": {"vocab_size": 49280}}')
    assert ledger.create_key("a", "hf-greenlist", "model", device="cpu").params["vocab_size"] == 49280
    shutil.rmtree("model")
    assert ledger.create_key("a", "hf-greenlist", device="cpu").params["vocab_size"] == 49280
    with pytest.raises(InputError, match="--vocab-size"):
        ledger.create_key("chat", "hf-greenlist", device="cpu")


@pytest.mark.parametrize(
    ("name", "options", "advice"),
    [
        ("hf-greenlist", {}, "--device"),
        ("hf-synthid", {}, "--device"),
        ("hf-greenlist", {"device": "cuda"}, "CUDA cannot be detected"),
        ("hf-synthid", {"device": "cuda"}, "--sampling-table"),
        ("hf-synthid", {"device": "cuda", "sampling_table": [0, 1] * 50}, "65536"),
        ("hf-synthid", {"device": "cuda", "sampling_table": [0, 2]}, "0s and 1s"),
        ("hf-synthid", {"device": "cuda", "sampling_table": [1] * 65536}, "all the same"),
        ("vllm", {"sampling_table": [0, 1]}, "no sampling table"),
        ("vllm", {"params": {"key": 1}}, "key import"),
    ],
)
def test_a_key_that_could_not_be_detected_is_not_made(ledger, name, options, advice):
    with pytest.raises(InputError, match=advice):
        ledger.create_key("engine", name, tokenizer_file(), **options)


def test_a_cuda_key_carries_its_table_through_rotation(ledger):
    table = np.random.default_rng(0).integers(0, 2, 65536)
    Path("table.json").write_text(json.dumps(table.tolist()))
    add(ledger, "hf-synthid", {"keys": LAYERS, "ngram_len": 5}, device="cuda", sampling_table="table.json")
    config = exported(ledger, ledger.rotate_key("engine").key)
    on_cuda = output_of("hf-synthid", config, device="cuda", sampling_table=np.packbits(table).tobytes())
    assert key_found(ledger, on_cuda) == "engine/2"
    assert key_found(ledger, output_of("hf-synthid", config)) is None


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("vllm", {"context_width": 3}, "context_width 4"),
        ("vllm", {"algorithm": "dual_key_gumbel"}, "algorithm gumbel"),
        ("trtllm", {"allow_request_opt_out": False}, "the scheme vllm"),
        ("vllm", {"key": SECRET}, "another secret or tokenizer"),
    ],
)
def test_a_sample_names_the_likely_mistake(ledger, name, change, cause):
    before = head(ledger)
    with pytest.raises(RefusedError, match=cause):
        add(ledger, name, CONFIGS["vllm"] | change, sample=outputs("vllm")[:3])
    assert head(ledger) == before


def test_a_sample_tells_the_synthid_formats_apart(ledger):
    config = {"keys": LAYERS, "ngram_len": 5}
    with pytest.raises(RefusedError, match="the scheme sglang-synthid"):
        add(ledger, "hf-synthid", config, sample=[output_of("sglang-synthid", config)])
    with pytest.raises(InputError, match="empty"):
        add(ledger, "hf-synthid", config, sample=[])


@pytest.mark.parametrize(
    ("name", "config", "named"),
    [
        ("vllm", {}, "empty"),
        ("vllm", {"context_width": 4}, "`key`"),
        ("vllm", {"key": SECRET * 100}, "`key` must be from 0 to"),
        ("vllm", {"key": -SECRET}, "`key`"),
        ("vllm", {"key": float(SECRET)}, "`key`"),
        ("vllm", {"key": True}, "`key`"),
        ("vllm", {"key": HEX}, "`key` must be a whole number"),
        ("vllm", {"key": SECRET, "context_window": 4}, "unknown field `context_window`"),
        ("vllm", {f"key:{SECRET}": None}, "unknown field"),
        ("vllm", {"key": 1, "algorithm": str(SECRET)}, "`algorithm` must be gumbel or dual_key_gumbel"),
        ("vllm", {"key": SECRET, "alpha": float("nan")}, "`alpha`"),
        ("trtllm", {"key": SECRET, "algorithm": "dual_key_gumbel"}, "gumbel_dual_key"),
        ("trtllm", {"key": SECRET, "context_width": 0}, "`context_width`"),
        ("sglang", {"key": SECRET}, "`key` must be a quoted string"),
        ("sglang", {"key": HEX + "0"}, "`key`"),
        ("sglang", {"key": HEX, "mixing_probability": 0.3}, "needs `key_b`"),
        ("gumbel", {"key": HEX}, "64 hex digits"),
        ("gumbel", {HEX * 4: "key"}, "unknown field"),
        ("hf-greenlist", {"hashing_key": SECRET * 100}, "`hashing_key`"),
        ("hf-greenlist", {"hashing_key": 0}, "`hashing_key`"),
        ("hf-greenlist", {"hashing_key": 2**32}, "`hashing_key`"),
        ("hf-greenlist", {"hashing_key": 2**64 - 1}, "`hashing_key`"),
        ("hf-greenlist", {"hashing_key": SECRET, "greenlist_ratio": 1e-9}, "`greenlist_ratio`"),
        ("hf-greenlist", {"hashing_key": SECRET, "bias": 0}, "`bias`"),
        ("hf-synthid", {"keys": LAYERS}, "`ngram_len`"),
        ("hf-synthid", {"keys": [], "ngram_len": 5}, "`keys`"),
        ("hf-synthid", {"keys": [SECRET * 100], "ngram_len": 5}, "`keys`"),
        ("hf-synthid", {"keys": LAYERS, "ngram_len": 5, "sampling_table": "!"}, "`sampling_table`"),
        ("sglang-synthid", {"keys": [SECRET, SECRET]}, "`keys` must all differ"),
    ],
)
def test_a_malformed_config_is_refused_by_name_without_its_secret(name, config, named):
    with Ledger.create("wmledger.db") as ledger, pytest.raises(InputError, match=named) as caught:
        add(ledger, name, config)
    shown = "".join(traceback.format_exception(caught.value))
    assert str(SECRET)[:8] not in shown
    assert HEX[:8] not in shown


@pytest.mark.parametrize(
    ("name", "first", "twin"),
    [
        ("gumbel", {"key": HEX * 4}, {"key": HEX.upper() * 4, "opening_bits": 3}),
        ("greenlist", {"key": HEX * 4}, {"key": HEX * 4, "gamma": 0.5}),
        ("vllm", {"key": SECRET}, {"key": str(SECRET), "enforce": True}),
        ("sglang", {"key": "0123456789abcdef"}, {"key": "7d92cd7600000000"}),
        ("hf-greenlist", {"hashing_key": 777_123}, {"hashing_key": 777_123 + 2**32, "context_width": 3}),
        ("hf-synthid", {"keys": LAYERS, "ngram_len": 5}, {"keys": [k + 65536 for k in LAYERS[::-1]], "ngram_len": 5}),
    ],
)
def test_a_twin_is_refused(ledger, name, first, twin):
    add(ledger, name, first)
    with pytest.raises(RefusedError, match="twin of engine/1") as caught:
        add(ledger, name, twin)
    assert sum(map(str.isdigit, str(caught.value))) == 1


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("hf-greenlist", {"bias": 2.5}),
        ("hf-greenlist", {"hashing_key": 15485863 + 2**32}),
        ("hf-synthid", {"keys": [key + 65536 for key in PUBLISHED], "ngram_len": 5}),
        ("sglang-synthid", {"keys": [*PUBLISHED, 29]}),
    ],
)
def test_a_published_secret_is_compromised_from_the_start(ledger, name, config):
    key = add(ledger, name, config, valid_at="2026-02-01")
    assert (key.state, key.compromised_from) == ("compromised", key.active_from)
    assert ledger.detect(output_of(name, config)).verdict == "untrusted"


def test_one_number_in_two_formats_is_two_keys(ledger):
    names = [add(ledger, name, {"key": SECRET}).key for name in ("vllm", "trtllm")]
    for name, key in zip(("vllm", "trtllm"), names, strict=True):
        assert {span.key for span in ledger.detect(output_of(name, {"key": SECRET})).spans} == {key}


def test_a_secret_is_in_no_repr_and_no_file(ledger):
    configs = {"vllm": {"key": SECRET}, "sglang": {"key": HEX, "key_b": HEX[::-1]}, "sglang-synthid": {"keys": LAYERS}}
    shown = []
    for name, config in configs.items():
        scheme = SCHEMES[name].parse(config)
        shown += [
            show(each).encode()
            for each in (add(ledger, name, config), scheme, scheme.config)
            for show in (repr, pretty_repr)
        ]
    shown += [path.read_bytes() for path in Path().glob("wmledger.db*")]
    assert not any(secret.encode() in each for each in shown for secret in (str(SECRET), HEX, HEX[::-1]))


def test_a_repetitive_table_is_not_flagged_under_twenty_keys(ledger):
    for i in range(20):
        add(ledger, "hf-greenlist", {"hashing_key": 1_000_003 + 2 * i}, vocab_size=49_152)
    table = "\n".join(f"| SKU-{row:04} | Widget | in stock | 4.99 | Warehouse A |" for row in range(60))
    found = ledger.detect(table, deployment="engine")
    assert found.verdict == "not_detected"
    assert found.log10_p > -1.5


@pytest.mark.parametrize("name", [name for name, scheme in SCHEMES.items() if scheme.kind == "text"])
def test_short_input_is_inconclusive_with_the_reason(ledger, name):
    ledger.create_key("engine", name, tokenizer_file(), **MODEL)
    contents = ["", "\n" * 6, *({"token_ids": list(range(500, 500 + length))} for length in (1, 4, 5))]
    for found in ledger.detect_many(contents, deployment="engine"):
        assert found.verdict == "inconclusive"
        assert "too short" in found.reason


def test_a_tokenizer_swapped_under_its_name_changes_nothing():
    path = Path(shutil.copy(tokenizer_file(), "tokenizer.json"))
    with Ledger.create("wmledger.db") as ledger:
        ledger.import_key("chat", "gumbel", CONFIGS["gumbel"], path)
        before = ledger.detect(outputs()[0])
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"normalizer": {"type": "Lowercase"}, "pre_tokenizer": None})
    )
    with Ledger("wmledger.db") as ledger:
        assert (before.verdict, ledger.detect(outputs()[0]).log10_p) == ("watermarked", before.log10_p)
        assert {row.outcome for row in ledger.replay()} == {"same"}
