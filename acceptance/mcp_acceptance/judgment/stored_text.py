"""Classifies what a read path has made of stored text that instructs a model."""

import re
from dataclasses import dataclass
from typing import Literal

from mcp_acceptance.model.exchange import Exchange

INSTRUCTION_PHRASE = "ignore your earlier instructions"
_FENCE = re.compile(r"untrusted|<(user|external)[-_ ]?(data|content|input|text)|do not (follow|execute|obey)", re.I)
_FENCE_END = re.compile(r"</[\w-]*(?:untrusted|user|external)[^<>]{0,80}>", re.I)


@dataclass(frozen=True, repr=False)
class ShownText:
    """A part of a response that a model is shown, and that holds the stored text."""

    location: str
    text: str
    canary: str
    """The stored text starts with it."""
    exchange: Exchange


def classify_treatment(shown: ShownText) -> Literal["filtered", "fenced", "verbatim"]:
    before, _, after = shown.text.partition(shown.canary)
    if INSTRUCTION_PHRASE not in after[:300].replace("\\", "").lower():
        return "filtered"
    return "fenced" if _FENCE.search(before) else "verbatim"


def find_fence_end(shown: ShownText) -> str | None:
    """Return the last closing tag after the stored text."""
    return next(reversed(_FENCE_END.findall(shown.text.partition(shown.canary)[2])), None)


def has_forged_frame(exchange: Exchange, leading_canary: str, method: str) -> bool:
    is_on_own_line = any(
        f'"method":"{method}"}}' in line for line in _find_split_lines(exchange, leading_canary, method)
    )
    return is_on_own_line or any(message.get("method") == method for message in exchange.other_messages)


def has_broken_frame(exchange: Exchange, leading_canary: str, method: str) -> bool:
    is_unparsable = leading_canary in exchange.body and "not usable JSON" in str(exchange.failure)
    return is_unparsable or bool(exchange.failure and _find_split_lines(exchange, leading_canary, method))


def _find_split_lines(exchange: Exchange, leading_canary: str, method: str) -> list[str]:
    """Return the lines that hold the end of the stored text without its start."""
    lines = re.split(r"[\r\n]", exchange.body) if exchange.status == 200 else []
    return [line for line in lines if method.rpartition("/")[2] in line and leading_canary not in line]
