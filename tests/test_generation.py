"""Marking inside transformers, with a real model."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support import CONFIGS, MODEL

from wmledger import Ledger
from wmledger.model.errors import RefusedError

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SMALL = "distilbert/distilgpt2"
PROMPTS = ["The harbour", "My grandmother kept a notebook of everything that she had ever"]
SAMPLING = {"do_sample": True, "max_new_tokens": 60, "min_new_tokens": 60}


@pytest.fixture(scope="module")
def model():
    torch.set_num_threads(1)
    return transformers.AutoModelForCausalLM.from_pretrained(SMALL)


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(SMALL, padding_side="left", pad_token="<|endoftext|>")


@pytest.fixture
def generate(model, tokenizer):
    def run(prompts=PROMPTS, **options):
        torch.manual_seed(0)
        inputs = tokenizer(prompts, return_tensors="pt", padding=True)
        ids = model.generate(**inputs, pad_token_id=tokenizer.pad_token_id, **options)
        return tokenizer.batch_decode(ids[:, inputs.input_ids.shape[1] :])

    return run


@pytest.fixture
def empty():
    with Ledger.create("empty.db") as ledger:
        yield ledger


@pytest.mark.parametrize(
    ("scheme", "kind", "config"),
    [
        ("hf-greenlist", "WatermarkingConfig", {"hashing_key": 987_654_321, "bias": 3.0}),
        ("hf-synthid", "SynthIDTextWatermarkingConfig", {"keys": list(range(1000, 1090, 3)), "ngram_len": 5}),
    ],
)
def test_stock_transformers_marks_with_an_exported_config(empty, generate, scheme, kind, config):
    empty.import_key("app", scheme, config, SMALL, device="cpu")
    empty.export_key("app/1", "watermark.json")
    stock = getattr(transformers, kind)(**json.loads(Path("watermark.json").read_text()))
    texts = generate(watermarking_config=stock, **SAMPLING)
    assert [(found.verdict, found.key) for found in empty.detect_many(texts)] == [("watermarked", "app/1")] * 2

    transformers.GenerationConfig(do_sample=True, watermarking_config=stock).save_pretrained("saved")
    with Ledger.create("other.db") as other:
        other.import_key("app", scheme, "saved/generation_config.json", SMALL, device="cpu", sample=texts)
        assert other.detect(texts[0]).key == "app/1"


def test_a_synthid_key_takes_the_table_of_a_live_processor(empty, generate):
    config = {"keys": list(range(1000, 1090, 3)), "ngram_len": 5}
    processor = transformers.SynthIDTextWatermarkingConfig(**config).construct_processor(50_257, "cpu")
    # Another device draws another table from the same seed.
    processor.sampling_table = processor.sampling_table.flip(0)
    empty.import_key("app", "hf-synthid", config, SMALL, device="cuda", sampling_table=processor)
    [text] = generate(PROMPTS[:1], logits_processor=[transformers.TopKLogitsWarper(50), processor], **SAMPLING)
    assert empty.detect(text).key == "app/1"


def test_marking_works_in_a_batched_left_padded_generate(empty, generate):
    empty.import_key("app", "gumbel", CONFIGS["gumbel"], SMALL)
    marking = empty.marking("app", seed=0)
    texts = generate(watermarking_config=marking, temperature=0.9, top_p=0.95, **SAMPLING)
    # One marking serves any number of calls.
    texts += generate(PROMPTS[:1], watermarking_config=marking, num_return_sequences=2, **SAMPLING)
    assert [found.key for found in empty.detect_many(texts)] == ["app/1"] * 4


def test_the_mark_applies_after_temperature_and_top_p(empty):
    """A model that ignores its context gives every step one distribution, which marking must keep."""
    size, logits = 64, torch.linspace(0, -8, 64)
    config = transformers.GPT2Config(vocab_size=size, n_embd=4, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=None)
    model = transformers.GPT2LMHeadModel(config).eval()
    model.lm_head.register_forward_hook(lambda module, inputs, output: logits.expand_as(output))
    empty.import_key("app", "gumbel", CONFIGS["gumbel"] | {"context_width": 6}, SMALL)
    torch.manual_seed(0)
    ids = model.generate(
        torch.zeros((100, 1), dtype=torch.long),
        attention_mask=torch.ones((100, 1)),
        watermarking_config=empty.marking("app", seed=0),
        **SAMPLING | {"temperature": 0.5, "top_p": 0.9, "top_k": 0},
    )[:, 1:]
    filtered = transformers.TopPLogitsWarper(0.9)(None, logits[None] / 0.5)[0].double().softmax(0).numpy()
    counts = np.bincount(ids.ravel(), minlength=size)
    assert counts[filtered == 0].sum() == 0
    assert stats.chisquare(counts[filtered > 0], filtered[filtered > 0] * ids.numel()).pvalue > 1e-3
    assert empty.detect({"token_ids": ids[0].tolist()}).verdict == "watermarked"


@pytest.mark.parametrize(
    "decoding", [{}, {"do_sample": True, "num_beams": 2}, {"do_sample": True, "prompt_lookup_num_tokens": 3}]
)
def test_decoding_that_cannot_be_marked_is_refused(ledger, generate, decoding):
    with pytest.raises(RefusedError):
        generate(["one two one two one"], watermarking_config=ledger.marking("chat"), max_new_tokens=20, **decoding)


def test_a_generation_config_never_shows_the_secret(ledger):
    marking = ledger.marking("chat")
    config = copy.deepcopy(transformers.GenerationConfig(do_sample=True, watermarking_config=marking))
    config.save_pretrained("saved")
    shown = [repr(marking), repr(config), config.to_json_string(), Path("saved/generation_config.json").read_text()]
    for each in [*shown, str(config.to_dict()), str(dict(marking)), str(vars(marking))]:
        assert "chat/1" in each
        assert CONFIGS["gumbel"]["key"][:8] not in each
    # Loading it back must not fall to transformers' green list with its public key.
    with pytest.raises(TypeError, match="wmledger_key"):
        transformers.GenerationConfig.from_pretrained("saved")


def test_generate_marks_and_records_but_keeps_no_prompt(ledger, model):
    prompt = "Write a tale about a zither-playing heron."
    [made] = ledger.generate("chat", MODEL, prompt, seed=0, max_tokens=70, min_tokens=70, temperature=1.0)
    found = ledger.detect(made.text)
    assert (made.key, found.key, found.verdict, found.match.position) == ("chat/1", "chat/1", "matched", made.position)
    assert not any(prompt.encode() in path.read_bytes() for path in Path().glob("wmledger.db*"))


def test_a_model_with_another_tokenizer_is_refused(ledger):
    with pytest.raises(RefusedError, match="another tokenizer"):
        ledger.generate("chat", SMALL, "Hello")
