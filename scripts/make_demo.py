"""Makes the files of `wmledger demo`: real model output, marked under two published secrets.

    python scripts/make_demo.py

The demo must run offline, so it gets the part of the model's tokenizer that its own texts use.
"""

import json
import re
import textwrap
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from wmledger.generation.marking import Marking
from wmledger.generation.models import LanguageModel
from wmledger.scoring.schemes.philox import Vllm

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FOLDER = Path(__file__).parent.parent / "src/wmledger/cli/demo_data"
CONFIGS = {1: {"algorithm": "gumbel", "key": 20260105}, 2: {"algorithm": "gumbel", "key": 20260401}}
TOPICS = ["lighthouses", "sourdough", "bicycles", "tides", "owls", "maps", "glaciers", "violins", "tea", "comets"]
# Which key marked each logged answer, and when. One server missed the rotation, and one request opted out.
LOG = [(1, "02-03"), (1, "02-17"), (1, "03-09"), (1, "03-24"), (2, "04-02"), (1, "04-06"), (2, "04-21"), (0, "05-04")]


def pruned(tokenizer: dict[str, Any], used: set[str]) -> dict[str, Any]:
    """Every merge that builds a used token is kept, with its rank, so these texts tokenize as before."""
    parts = {token[i:j] for token in used for i in range(len(token)) for j in range(i + 1, len(token) + 1)}
    model = tokenizer["model"]
    vocab = {token: number for token, number in model["vocab"].items() if token in parts or len(token) == 1}
    merges = [pair for pair in model["merges"] if "".join(pair) in vocab]
    return {
        **tokenizer,
        "added_tokens": [],
        "post_processor": None,
        "model": {**model, "vocab": vocab, "merges": merges},
    }


def main() -> None:
    model, prompts = LanguageModel(MODEL), iter(f"Write a short essay about {topic}." for topic in TOPICS)

    def answers(key: int, count: int) -> list[str]:
        marking = Marking("demo", Vllm.parse(CONFIGS[key]), key) if key else None
        made = model.sample([next(prompts) for _ in range(count)], marking, max_tokens=260, min_tokens=260, seed=key)
        return [(content.text or "").rpartition(".")[0] + "." for content in made]

    texts = {key: answers(key, sum(each == key for each, _ in LOG) + 2 * (key == 1)) for key in (0, 1, 2)}
    files = {"february.txt": texts[1].pop(), "forged.txt": texts[1].pop()}
    logged = [texts[key].pop() for key, _ in LOG]
    rows = [
        {
            "id": f"chatcmpl-{number}",
            "created": int(datetime.fromisoformat(f"2026-{day}T12:00").replace(tzinfo=UTC).timestamp()),
            "model": MODEL,
            "choices": [{"index": 0, "finish_reason": "length", "message": {"content": text}}],
        }
        for number, ((_, day), text) in enumerate(zip(LOG, logged, strict=True), 1)
    ]
    altered = re.sub(r"(?<=.{200}) (is|are) ", r" \1 not ", " ".join(logged[4].split()), count=1)
    files["pasted.txt"] = textwrap.fill(f"A friend sent me this. {altered} Can it be true?", 64)
    files["logs.jsonl"] = "\n".join(map(json.dumps, rows))
    files |= {f"key-{key}.json": json.dumps(config) for key, config in CONFIGS.items()}
    used = {token for text in [*logged, *files.values(), altered] for token in model.tokenizer.tokenize(text)}
    definition = pruned(json.loads(model.tokenizer.backend_tokenizer.to_str()), used)
    files["tokenizer.json"] = json.dumps(definition, ensure_ascii=False, separators=(",", ":"))
    FOLDER.mkdir(exist_ok=True)
    for name, text in files.items():
        (FOLDER / name).write_text(f"{text}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
