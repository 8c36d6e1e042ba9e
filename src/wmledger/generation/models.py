"""A causal language model, for sampling outputs and for saying how surprising a text is."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import transformers

from wmledger.generation.marking import Marking
from wmledger.model.content import Content
from wmledger.model.errors import InputError
from wmledger.scoring.kernels import Floats

BATCH = 50
CONTEXT = 512
"""A long text is read in stretches of this many tokens, each with a quarter as many before it."""


class LanguageModel:
    def __init__(self, name: str) -> None:
        transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        self.name = name
        try:
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
            self.model: Any = transformers.AutoModelForCausalLM.from_pretrained(name)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot load the model {name}: {str(error).splitlines()[0]}") from None
        if torch.cuda.is_available():
            self.model.cuda()
        if self.tokenizer.pad_token is None:
            self.tokenizer.pad_token = self.tokenizer.eos_token

    def _prompt(self, prompt: str) -> list[int]:
        if self.tokenizer.chat_template is None:
            return list(self.tokenizer(prompt or self.tokenizer.bos_token or self.tokenizer.eos_token).input_ids)
        chat = [{"role": "user", "content": prompt}]
        text = self.tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        return list(self.tokenizer(text, add_special_tokens=False).input_ids)

    def sample(
        self,
        prompts: Sequence[str],
        marking: Marking | None,
        *,
        max_tokens: int = 200,
        min_tokens: int = 0,
        temperature: float = 0.7,
        top_k: int = 50,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> Iterator[Content]:
        """One answer to each prompt. An instruction-tuned model gets its chat template."""
        if not (temperature > 0 and 0 < top_p <= 1 and top_k >= 0 and 0 <= min_tokens <= max_tokens > 0):
            raise InputError("sampling needs temperature > 0, 0 < top-p <= 1, top-k >= 0 and min-tokens <= max-tokens")
        if seed is not None:
            torch.manual_seed(seed)
        stops = set(np.ravel([self.model.generation_config.eos_token_id]).tolist())
        for start in range(0, len(prompts), BATCH):
            ids = [self._prompt(prompt) for prompt in prompts[start : start + BATCH]]
            inputs = self.tokenizer.pad({"input_ids": ids}, return_tensors="pt").to(self.model.device)
            width = inputs.input_ids.shape[1]
            if width + max_tokens > (limit := getattr(self.model.config, "max_position_embeddings", 1 << 30)):
                raise InputError(f"the prompt and {max_tokens} new tokens are past {self.name}'s limit of {limit}")
            outputs = self.model.generate(
                **inputs,
                watermarking_config=marking,
                do_sample=True,
                temperature=temperature,
                top_k=top_k,
                top_p=top_p,
                max_new_tokens=max_tokens,
                min_new_tokens=min_tokens,
                pad_token_id=self.tokenizer.pad_token_id,
            )
            for row in outputs[:, width:].tolist():
                tokens = row[: next((i for i, token in enumerate(row) if token in stops), len(row))]
                text = self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
                yield Content(text=text, token_ids=tokens)

    @torch.inference_mode()
    def surprisals(self, text: str, temperature: float = 1.0) -> tuple[list[int], Floats]:
        """Where each of the model's tokens ends in `text`, and its -ln p, read as an answer to no prompt."""
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        ids, opening = encoded.input_ids, self._prompt("")
        parts = [np.zeros(0)]
        for start in range(0, len(ids), CONTEXT):
            wanted = ids[start : start + CONTEXT]
            inputs = torch.tensor([opening + ids[max(0, start - CONTEXT // 4) : start] + wanted[:-1]])
            logits = self.model(inputs.to(self.model.device)).logits[0, -len(wanted) :].float().cpu()
            losses = torch.nn.functional.cross_entropy(logits / temperature, torch.tensor(wanted), reduction="none")
            parts.append(losses.double().numpy())
        return [end for _, end in encoded.offset_mapping], np.concatenate(parts)
