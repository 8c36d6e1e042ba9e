"""Responses of OpenAI-compatible servers: chat and text completions, alone or inside a log's envelope.

A request logged beside a response is never read: it holds the prompt, and may hold a secret. Nor is the
text of an error, which often quotes the request.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from wmledger.intake.fields import check_content, check_exempt, check_label, check_name, check_time
from wmledger.model.content import BadRow, Item
from wmledger.model.errors import InputError

Fields = Mapping[str, Any]


def is_envelope(row: Fields) -> bool:
    """Whether this is a line of batch output, or a response logged beside its request."""
    return isinstance(row.get("response"), Mapping) or (
        ("custom_id" in row or "request" in row) and ("response" in row or "error" in row)
    )


def completion_items(row: Fields, source: str, now: datetime, to_detect: bool) -> list[Item | BadRow]:
    """One item or bad row per choice. Raises InputError for a fault of the whole response."""
    completion = row if "choices" in row else _unwrap(row)
    choices = completion.get("choices")
    if not isinstance(choices, list) or not choices:
        raise InputError("the response has no choices")
    if completion.get("object") == "chat.completion.chunk":
        raise InputError("this is one chunk of a stream; keep the stream's `data:` lines and its [DONE]")
    name = check_name(completion.get("id"), "id") or check_name(row.get("custom_id", row.get("id")), "id")
    # To a detection, a response's date is one that the content claims, and a forger would back-date it.
    dates = {} if to_detect else {"created": completion.get("created"), "valid_at": row.get("valid_at")}
    valid_at = next(filter(None, (check_time(value, field, now, False) for field, value in dates.items())), None)
    model = check_name(completion.get("model"), "model")
    exempt, label = check_exempt(row.get("exempt")), check_label(row.get("label"))
    items: list[Item | BadRow] = []
    seen = set()
    for place, choice in enumerate(choices):
        index = choice_index(choice, place)
        if index in seen:
            raise InputError(f"two choices have the index {index}")
        seen.add(index)
        try:
            text, token_ids, has_more = read_choice(choice, "message")
            if text is None:
                raise InputError("the content is null or missing, as in a tool call")
            content = check_content(text, token_ids, None)
        except InputError as error:
            items.append(BadRow(source, f"choice {index}: {error}" if len(choices) > 1 else str(error)))
        else:
            has_reasoning = has_more and token_ids is not None
            items.append(Item(content, name, valid_at, source, index, model, exempt, has_reasoning, label))
    return items


def choice_index(choice: object, place: int) -> int:
    if not isinstance(choice, Mapping):
        raise InputError("a choice must be an object")
    index = choice.get("index")
    if index is None:
        return place
    if type(index) is not int or not 0 <= index < 2**31:
        raise InputError("a choice's index must be a whole number from 0")
    return index


def read_choice(choice: Fields, holder: str) -> tuple[object, object, bool]:
    """The unchecked text and token ids, and whether the model wrote more than that text.

    `holder` is "message", or "delta" in a stream. Tool calls count as more, just as reasoning does.
    """
    token_ids = choice.get("token_ids")
    if token_ids is None:
        token_ids = choice.get("response_token_ids")
    message = choice.get(holder)
    if not isinstance(message, Mapping):
        return choice.get("text"), token_ids, False
    has_more = any(map(message.get, ("reasoning", "reasoning_content", "tool_calls")))
    return message.get("content"), token_ids, has_more


def _unwrap(row: Fields) -> Fields:
    response = row.get("response")
    if row.get("error") or not isinstance(response, Mapping):
        raise InputError("the request failed: the row has an error, or no response object")
    status = response.get("status_code")
    if status not in (None, 200, "200"):
        code = f" {status}" if isinstance(status, int) and 100 <= status < 600 else " other than 200"
        raise InputError(f"the request failed with a status{code}")
    body = response.get("body", response)
    if not isinstance(body, Mapping) or body.get("error"):
        raise InputError("the request failed: the response has an error, or no body")
    return body
