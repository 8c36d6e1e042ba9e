"""A key that is in no ledger, to evaluate a scheme by itself."""

from pathlib import Path

from wmledger.evaluation.measures import Bench
from wmledger.intake.configs import read_config
from wmledger.intake.models import read_tokenizer, read_vocab_size
from wmledger.model.errors import InputError
from wmledger.scoring.scan import Detector
from wmledger.scoring.schemes import scheme_named
from wmledger.scoring.tokenizer import Tokenizer


def bare_bench(
    name: str, config: str | Path | None = None, tokenizer: str | None = None, alpha: float = 0.001
) -> Bench:
    """The secret is the config's, or else a fresh one. A format that depends on the device is read as on a CPU."""
    scheme, fields = scheme_named(name), dict(read_config(config)) if config else {}
    if scheme.kind == "text" and tokenizer is None:
        raise InputError(f"a {name} key needs its model's tokenizer; give --tokenizer HUB_NAME_OR_FILE or --model")
    if "device" in scheme.model_fields:
        fields.setdefault("device", "cpu")
    if "vocab_size" in scheme.model_fields and "vocab_size" not in fields:
        fields["vocab_size"] = read_vocab_size(tokenizer or "")
    if fields.keys().isdisjoint(scheme.secret_fields):
        fields |= scheme.fresh_secret(fields)
    reader = Tokenizer(read_tokenizer(tokenizer)) if tokenizer and scheme.kind == "text" else None
    return Bench({name: Detector(scheme.parse(fields), reader)}, alpha)
