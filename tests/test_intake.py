import gzip
import io
import json
import random
import subprocess
import sys
import tracemalloc
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from wmledger.intake import files, streams
from wmledger.intake.files import read_items
from wmledger.intake.rows import as_items, parse_row
from wmledger.model.content import MAX_NUMBERS, MAX_TEXT_CHARACTERS, BadRow, Content, Item
from wmledger.model.errors import InputError

NOW = datetime(2026, 6, 1, 12, tzinfo=UTC)
DAY = datetime(2026, 3, 25, tzinfo=UTC)
SECRET = "5ec2e7c0ffee"
DONE = "data: [DONE]\n\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(name, data, **options):
        data = data.encode() if isinstance(data, str) else data
        if name == "-":
            monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
        else:
            Path(name).write_bytes(data)
        return list(read_items([name], NOW, **options))

    return read


def outline(items):
    return [f"bad {item.source}" if isinstance(item, BadRow) else item.content.text for item in items]


def chat(*contents, **extra):
    choices = [{"index": n, "message": {"content": text}, **extra} for n, text in enumerate(contents)]
    return {"id": "c1", "created": int(DAY.timestamp()), "model": "m", "choices": choices}


def chunk(text, name="s1", index=0, finish=None, **extra):
    choice = {"index": index, "delta": {"content": text}, "finish_reason": finish, **extra}
    return f"data: {json.dumps({'id': name, 'created': int(DAY.timestamp()), 'choices': [choice]})}\n\n"


ROW = '{"id": 7, "text": "Café, \\"so\\"", "valid_at": "2026-03-25"}'
SAME_ROW = [
    ("a.jsonl", ROW, 1),
    ("a.NDJSON", f"\ufeff\r\n{ROW}\r\n\r\n", 2),
    ("a.jsonl", '{"ID": 7.0, "Text": "Café, \\"so\\"", "validAt": "25 March 2026", "x": -Infinity}', 1),
    ("a.jsonl", f"[\n{ROW}\n]", 2),
    ("a.jsonl.GZ", gzip.compress(ROW.encode(), mtime=0), 1),
    ("a.json", f"[\n\n  {ROW}\n]", 3),
    ("a.json", json.dumps(json.loads(ROW), indent=2), 1),
    ("a.log", ROW, 1),
    ("-", f"\n{ROW}\n", 2),
    ("a.csv", 'id,text,valid_at\n7,"Café, ""so""",2026-03-25\n', 2),
    ("a.csv", 'id, text, valid_at\n7, "Café, ""so""", 2026-03-25\nid, text, valid_at\n', 2),
    ("a.CSV", 'sep=;\r\nExport, May;;\r\n;;\r\nID;Text;Valid At\r\n\r\n7;"Café, ""so""";25.03.2026;\r\n', 6),
    ("a.csv", ',Values,\nid,text,valid_at\n7,"Café, ""so""",2026-03-25\n', 3),
    ("a.tsv.gz", gzip.compress('note\tid\ttext\tvalid_at\rx\t7\tCafé, "so"\t20260325'.encode(), mtime=0), 2),
]


@pytest.mark.parametrize(("name", "data", "line"), SAME_ROW)
def test_every_format_gives_the_same_item(read, name, data, line):
    source = f"{'stdin' if name == '-' else name}:{line}"
    assert read(name, data) == [Item(Content('Café, "so"'), "7", DAY, source)]


def test_optional_fields(read):
    text = "text,model,exempt,label,valid_at\na,m,code,YES,2026-03-25\n,m,no,0,\n"
    first, second = read("a.csv", text, to_detect=True)
    assert (first.model, first.exempt, first.label, first.valid_at.hour) == ("m", "code", True, 23)
    assert second == Item(Content(""), source="a.csv:3", model="m", label=False)


@pytest.mark.parametrize("name", ["a.txt", "a", "a.log", "-"])
@pytest.mark.parametrize("text", ["", " \n\n", "one\r\ntwo\rthree\n", "data: it shows\n", '{"response": "hi"}\n'])
def test_anything_else_is_one_text_kept_exactly(read, name, text):
    assert read(name, text) == [Item(Content(text), source="stdin" if name == "-" else name)]
    assert name != "-" or not sys.stdin.closed


@pytest.mark.parametrize(("name", "text"), [("a.jsonl", "\n"), ("a.csv", ""), ("a.csv", "text"), ("a.json", "[]")])
def test_a_file_without_rows_yields_nothing(read, name, text):
    assert read(name, text) == []


def test_a_folder_is_its_visible_files_in_order(tmp_path):
    for name in ["b.txt", "a/z.txt", ".hidden", ".git/x", "c.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert outline(read_items([tmp_path], NOW)) == ["a/z.txt", "b.txt", "c.txt"]


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_must_be_named(read, name, encoding):
    data = "text\nCafé au lait".encode(encoding)
    with pytest.raises(InputError, match=f"{name}.*--encoding"):
        read(name, data)
    assert read(name, data, encoding=encoding)[0].content.text.endswith("Café au lait")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.txt", "a\0b", "NUL.*--encoding"),
        ("a.jsonl.gz", ROW, "not a gzip"),
        ("a.jsonl.gz", gzip.compress(ROW.encode(), mtime=0)[:-9], "cut short"),
        ("a.csv", "id,answer\n1,x\n", "no header"),
        ("a.csv", "text,TEXT\n1,x\n", "a.csv:1: .*two text columns"),
        ("a.csv", 'id,text\n1,a\n2,"open\n3,c\n', "a.csv:3: .*not closed"),
        ("a.json", f"[\n{ROW}\n{ROW}]", "a.json:3: not valid JSON"),
        pytest.param("a.json", "[" * 2_000_000, "nested", id="nested"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_trusted_stops_the_read(read, name, data, message):
    with pytest.raises(InputError, match=message):
        read(name, data)


def test_missing_files_and_unknown_encodings(read):
    with pytest.raises(InputError, match="cannot read gone"):
        list(read_items(["gone"], NOW))
    with pytest.raises(InputError, match="unknown encoding"):
        read("a.txt", "x", encoding="hex")


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"text": None}, "null"),
        ({"text": 5}, "string"),
        ({"text": SECRET + "\ud800"}, "surrogate"),
        ({"text": SECRET, "Text": "b"}, "twice"),
        ({"text": SECRET, "values": [0.5]}, "not both"),
        ({"text": SECRET, "token_ids": []}, "empty"),
        ({"text": "a", "valid_at": SECRET}, "valid_at"),
        ({"text": "a", "valid_at": "03/04/2026"}, "ambiguous"),
        ({"text": "a", "id": SECRET * 100}, "limit"),
        ({"text": "a", "id": True}, "id must"),
        ({"text": "a", "exempt": True}, "reason"),
        ({"text": "a", "label": SECRET}, "label"),
        *[({"values": [0.5, bad]}, "values") for bad in [float("nan"), 1.5, -0.1, 10**400, True, SECRET, [1]]],
        *[({"token_ids": [1, bad]}, "token_ids") for bad in [-1, 2**32, 1.5, True, None]],
        ([SECRET], "JSON object"),
        ({"prompt": SECRET}, "no text"),
        (chat(None), "null"),
        ({"choices": []}, "no choices"),
        ({"object": "chat.completion.chunk", "choices": [{"delta": {}}]}, "chunk"),
        ({"custom_id": "r", "response": None, "error": {"message": SECRET}}, "failed"),
        ({"custom_id": "r", "response": {"status_code": 500, "body": chat(SECRET)}}, "500"),
    ],
)
def test_a_bad_row_is_named_by_line_unquoted_and_the_rest_is_read(read, row, reason):
    _, bad, last = read("a.jsonl", f"{ROW}\n{json.dumps(row)}\n{ROW}\n")
    assert (bad.source, last.source) == ("a.jsonl:2", "a.jsonl:3")
    assert reason in bad.reason
    assert SECRET not in bad.reason


def test_table_rows_are_numbered_by_their_first_line_and_must_line_up(read):
    items = read("a.csv", f'id,text\n1,"a\r\nb"\n2,un,quoted\n3\n4,{"x" * 200_000}\n')
    assert outline(items) == ["a\r\nb", "bad a.csv:4", "bad a.csv:5", "x" * 200_000]


def test_a_table_of_one_column_has_no_delimiter(read):
    assert outline(read("a.csv", 'text\none, two; three\n"a, b"\n')) == ["one, two; three", "a, b"]


@pytest.mark.parametrize(
    "cell",
    ["[0.5, 0.25, 1]", "[0.5 0.25 1.]", "0.5 0.25 1", "0.5;0.25;1", "0.5,0.25,1", "0,5 0,25 1", "0,5; 0,25; 1,0"],
)
def test_series_in_a_cell(read, cell):
    assert read("a.csv", f'id;values\n1;"{cell}"\n')[0].content == Content(values=[0.5, 0.25, 1.0])


@pytest.mark.parametrize("cell", ["[1,20,3]", "1 20 3", "1;20;3", "1,20,3", "1, 20, 3"])
def test_token_ids_in_a_cell(read, cell):
    assert read("a.csv", f'text,token_ids\n,"{cell}"\n')[0].content == Content(token_ids=[1, 20, 3])


@pytest.mark.parametrize(
    ("field", "cell", "reason"),
    [
        ("values", "0,1", "ambiguous"),
        ("values", "0,1 0.5", "ambiguous"),
        ("token_ids", "1,234 5", "ambiguous"),
        ("values", "0.1;;0.2", "numbers"),
        ("values", "[0.1 ... 0.2]", "numbers"),
        ("token_ids", "1_0", "numbers"),
    ],
)
def test_doubtful_lists_are_not_guessed(read, field, cell, reason):
    assert reason in read("a.csv", f'id,{field}\n1,"{cell}"\n')[0].reason


@pytest.mark.parametrize(
    "row",
    [
        chat("Hi"),
        {**chat(), "choices": [{"text": "Hi"}]},
        {"id": "b", "custom_id": "r", "response": {"status_code": 200, "body": chat("Hi")}, "error": None},
        {"request": {"prompt": SECRET, "watermark": {"key": SECRET}}, "response": chat("Hi")},
    ],
)
def test_engine_shapes_give_the_response_and_nothing_of_the_request(row):
    assert parse_row(row, "s", NOW) == [Item(Content("Hi"), "c1", DAY, "s", model="m")]


def test_each_choice_stands_alone():
    first, bad, third = parse_row(chat("a", None, "c"), "s", NOW)
    assert (first.choice, third.choice, third.id) == (0, 2, "c1")
    assert bad.reason.startswith("choice 1:")


@pytest.mark.parametrize(("ids", "thought"), [("token_ids", "reasoning"), ("response_token_ids", "reasoning_content")])
def test_token_ids_that_cover_reasoning_say_so(ids, thought):
    row = chat("Hi", **{ids: [1, 2, 3]})
    assert not parse_row(row, "s", NOW)[0].has_reasoning
    row["choices"][0]["message"][thought] = "hmm"
    (item,) = parse_row(row, "s", NOW)
    assert (item.content, item.has_reasoning) == (Content("Hi", [1, 2, 3]), True)


@pytest.mark.parametrize("name", ["a.jsonl", "a.sse", "a.log", "-"])
def test_a_stream_is_put_together(read, name):
    usage = 'data: {"id": "s1", "choices": [], "usage": {}}\n\n: ping\n\n'
    text = chunk("") + chunk("Hel", token_ids=[1]) + chunk("lo", finish="stop", token_ids=[2]) + usage + DONE
    (item,) = read(name, text)
    assert (item.content, item.id, item.valid_at) == (Content("Hello", [1, 2]), "s1", DAY)


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([chunk("a"), chunk("x", index=1), chunk("b"), DONE], ["ab", "x"]),
        ([chunk("a"), chunk("x", "s2"), chunk("b", finish="stop"), chunk("y", "s2"), DONE, DONE], ["ab", "xy"]),
        ([chunk("a"), chunk("b")], [1]),
        ([chunk("a"), chunk("x", "s2", finish="stop"), DONE], ["x", 1]),
        ([chunk("a", finish="stop"), chunk("x", index=1), DONE], [1]),
        ([chunk("a", token_ids=[1]), chunk("b"), DONE], [1]),
        ([chunk(None), DONE], [1]),
        ([chunk("a"), 'data: {"error": {}}\n\n', DONE], [3, 1]),
        ([chunk("a"), "data: {torn\n\n", chunk("c", finish="stop"), DONE], [3, 1]),
        (["data: {torn\n\n", chunk("b"), DONE, chunk("x", "s2"), DONE], [1, 3, "x"]),
        (["INFO started\n", chunk("a"), DONE], [1, "a"]),
    ],
)
def test_only_whole_streams_count(read, parts, expected):
    wanted = [f"bad a.log:{part}" if isinstance(part, int) else part for part in expected]
    assert outline(read("a.log", "".join(parts))) == wanted


def test_the_tail_of_a_dropped_stream_is_not_taken_for_a_whole_one(read, monkeypatch):
    monkeypatch.setattr(streams, "MAX_OPEN_STREAMS", 1)
    items = read("a.sse", chunk("a") + chunk("x", "s2") + DONE + chunk("b", finish="stop") + DONE)
    assert outline(items) == ["bad a.sse:1", "x", "bad a.sse:7"]


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.csv.gz", "a.json.gz"])
def test_a_gzip_bomb_is_refused_before_its_end(read, name):
    # Reading on to the damaged end would give another message.
    with pytest.raises(InputError, match="64 MB"):
        read(name, gzip.compress(b"x" * 1_000_000) * 80 + b"damaged")


def test_texts_and_series_have_limits(read):
    (bad,) = read("a.txt.gz", gzip.compress(b"x" * 1_000_000) * 40 + b"damaged")
    assert f"{MAX_TEXT_CHARACTERS:,}" in bad.reason
    assert "limit" in next(as_items([range(MAX_NUMBERS + 1)], NOW)).reason


def test_memory_does_not_grow_with_the_file(tmp_path):
    (tmp_path / "a.jsonl").write_text((json.dumps({"text": "x" * 1000}) + "\n") * 5000)
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_items([tmp_path / "a.jsonl"], NOW)) == 5000
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def test_python_values():
    naive = Item(Content("e"), valid_at=DAY.replace(tzinfo=None), choice=2)
    inputs = ["a", Content(token_ids=[1]), {"text": "c"}, (0, 1), np.float32([0.5]), naive, BadRow("f:1", "r")]
    assert list(as_items(inputs, NOW)) == [
        Item(Content("a"), source="item 1"),
        Item(Content(token_ids=[1]), source="item 2"),
        Item(Content("c"), source="item 3"),
        Item(Content(values=[0.0, 1.0]), source="item 4"),
        Item(Content(values=[0.5]), source="item 5"),
        Item(Content("e"), None, DAY, "item 6", 2),
        BadRow("f:1", "r"),
    ]


@pytest.mark.parametrize(
    "value",
    [None, 0.5, b"\x00", "\ud800", np.zeros((2, 2)), Content(), Content(values=[2.0]), Item(Content("a"), "x" * 1001)],
)
def test_python_values_obey_the_same_rules(value):
    assert outline(as_items([value], NOW)) == ["bad item 1"]


def test_one_string_is_not_read_as_a_list_of_letters():
    with pytest.raises(InputError, match="list"):
        list(as_items("hello", NOW))


def test_plain_input_loads_no_heavy_library():
    code = (
        "import sys, wmledger.intake.files, wmledger.intake.configs;"
        "print(sorted({'numpy', 'yaml', 'dateparser'} & set(sys.modules)))"
    )
    folder = Path(files.__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=folder, text=True).strip() == "[]"


def test_mangled_files_fail_only_with_our_error_and_keep_the_secret(read):
    rng = random.Random(4)
    logged = json.dumps({"request": {"watermark": {"key": SECRET}}, "response": chat("a", token_ids=[1])})
    samples = [(name, data) for name, data, _ in SAME_ROW] + [
        ("a.jsonl", logged),
        ("a.sse", chunk("a", token_ids=[1]) + chunk("b", finish="stop", token_ids=[2]) + DONE),
        ("a.csv", 'values;token_ids\n0,5 0,25;\n;"[1, 2]"\n'),
    ]
    pieces = [bytes([byte]) for byte in b'{}[]",;:\\\r\n\t\x00\xff-.e0'] + [b"", b"null", b"\\ud800", b"9" * 5000]
    for _ in range(3000):
        name, data = rng.choice(samples)
        data = data.encode() if isinstance(data, str) else data
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data))
            data = data[:at] + rng.choice(pieces) + data[at + rng.randrange(3) :]
        try:
            messages = [str(item) for item in read(name, data) if isinstance(item, BadRow)]
        except InputError as error:
            messages = [str(error)]
        assert SECRET not in "".join(messages)


def test_any_value_in_any_field_gives_usable_items_or_bad_rows(read):
    rng = random.Random(5)
    junk = [None, True, -1, 1.5, 10**30, float("inf"), "", "x", "\ud800", [], [None], [[]], {}, {"a": 1}]

    def mangle(value):
        if rng.random() < 0.08:
            return rng.choice(junk)
        if isinstance(value, dict):
            return {key: mangle(inner) for key, inner in value.items()}
        return [mangle(inner) for inner in value] if isinstance(value, list) else value

    batch = {"custom_id": "r", "response": {"status_code": 200, "body": chat("a", "b", token_ids=[1])}}
    plain = {"text": "a", "token_ids": [1], "id": "i", "valid_at": 2e9, "exempt": "e", "label": 1}
    event = json.loads(chunk("a", token_ids=[1])[5:])
    lines = [json.dumps(mangle(row)) for row in [plain, batch, {"values": [0.5]}] * 1000]
    lines += [f"data: {json.dumps(mangle(event))}\n{DONE}" for _ in range(1000)]
    items = [item for item in read("a.jsonl", "\n".join([ROW, *lines])) if isinstance(item, Item)]
    assert len(items) > 1000
    assert all(item.content.forms() for item in items)
