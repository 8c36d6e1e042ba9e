import io
import random
import traceback

import pytest

from wmledger.intake.configs import read_config, read_small
from wmledger.model.errors import InputError

SECRET = "8675309123"


@pytest.fixture
def read(tmp_path):
    def read(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return read_config(tmp_path / name)

    return read


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.json", '\ufeff{"key": 42, "alpha": 0.1, "key_file": null}'),
        ("generation_config.json", '{"top_k": 5, "watermarking_config": {"key": 42, "alpha": 0.1}}'),
        ("c.YML", "model: m\r\nwatermark_config:\r\n  key: 42\r\n  alpha: 0.1\r\n"),
        ("c.yaml", """watermark-config: '{"key": 42, "alpha": 0.1}'"""),
        ("config", "key: 42 # comment\nalpha: 1.0e-1"),
    ],
)
def test_every_wrapping_gives_the_same_fields(read, name, text):
    assert read(name, text) == {"key": 42, "alpha": 0.1}


def test_stdin(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b'{"key": 42}')))
    assert read_config("-") == {"key": 42}


@pytest.mark.parametrize("key", ["0123", "0x1f", "1e5", "0b11", "1_000", "12:30", "00", "2026-03-04", ".nan"])
def test_yaml_keeps_what_is_not_a_plain_decimal_as_typed(read, key):
    assert read("c.yaml", f"key: {key}") == {"key": key}


def test_yaml_keeps_its_plain_types(read):
    assert read("c.yaml", "a: [-5, '7', !!str 8, true, false, null]") == {"a": [-5, "7", "8", True, False, None]}


def test_key_file_is_sought_in_the_working_directory_then_beside_the_config(read, tmp_path, monkeypatch):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    (tmp_path / "k").write_text(" 0012\n")
    assert read("c.yaml", "key_file: k") == {"key": 12}
    (tmp_path / "cwd" / "k").write_text(str(2**64 - 1))
    assert read("c.yaml", "key_file: k") == {"key": 2**64 - 1}


@pytest.mark.parametrize("content", ["", "0x1f", str(2**64), f"{SECRET} {SECRET}"])
def test_a_bad_key_file_is_refused_unquoted(read, tmp_path, content):
    (tmp_path / "k").write_text(content)
    with pytest.raises(InputError, match="one decimal number") as caught:
        read("c.yaml", "key_file: k")
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.json", '{"key": KEY,\n"key": KEY}', ":2: a field is given twice"),
        ("c.yaml", "key: KEY\n\nkey: KEY", ":3: a field is given twice"),
        ("c.json", '{\n"key": KEY,,}', ":2: not valid JSON"),
        ("c.yaml", "a: 1\nkey: KEY: x", ":2: not valid YAML"),
        ("c.yaml", "a:\n\tkey: KEY", "tabs"),
        ("c.yaml", "key: *KEY", "not valid YAML"),
        ("c.yaml", "key: KEY\nkey_file: k", "not both"),
        ("c.yaml", "key_file: 'KEY'", "readable file"),
        ("c.yaml", "KEY", "mapping"),
        ("c.yaml", "a: &a [KEY, *a]", "nested too deeply"),
        ("c.json", '{"watermarking_config": null}', "not null"),
        ("c.json", '{"watermark_config": {}, "watermark-config": {}}', "keep one"),
    ],
)
def test_faults_are_named_and_no_value_is_echoed(read, name, text, message):
    with pytest.raises(InputError, match=message) as caught:
        read(name, text.replace("KEY", SECRET))
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_config_given_in_place_of_its_path_is_not_echoed():
    with pytest.raises(InputError, match="as a file") as caught:
        read_config(f'{{"key": {SECRET}}}')
    assert SECRET not in str(caught.value)


def test_aliases_cannot_multiply_without_bound(read):
    layers = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    with pytest.raises(InputError, match="alias"):
        read("c.yaml", "\n".join(["a0: &a0 x", *layers]))


def test_small_files_have_a_limit(tmp_path):
    (tmp_path / "f").write_bytes(b"a\r\n")
    assert read_small(tmp_path / "f", 3) == b"a\r\n"
    for path, message in [(tmp_path / "f", "limit"), (tmp_path / "gone", "gone"), (tmp_path, "directory")]:
        with pytest.raises(InputError, match=message):
            read_small(path, 2)


def test_mangled_configs_fail_only_with_our_error_and_keep_the_secret(read):
    rng = random.Random(3)
    samples = [
        ("c.json", f'{{"watermark_config": {{"key": {SECRET}, "keys": [1, 2], "key_file": null}}}}'),
        ("c.yaml", f'watermark-config:\n  key: {SECRET}\n  keys: [1, "2"]\n  alpha: 0.1\n'),
        ("c.yaml", f'key_file: "{SECRET}"\n'),
    ]
    pieces = [*"{}[]:,\"'&*!?|>%#\t\n\0\x01é", "", "!!int ", "!!float ", "\\U99999999", "\\ud800", "\\0", "---\n"]
    for _ in range(1500):
        name, text = rng.choice(samples)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(pieces) + text[at + rng.randrange(3) :]
        try:
            assert isinstance(read(name, text), dict)
        except InputError as error:
            assert SECRET not in str(error)
