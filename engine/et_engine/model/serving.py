"""Read the marks that inference servers put around each iteration."""

import re
from typing import NamedTuple

PREFILL, DECODE, MIXED = "prefill", "decode", "mixed"
DRAFT, VERIFY, SPECULATIVE = "draft", "verify", "speculative"

_COUNT = r"(\d{1,12})"
_VLLM_OLD = re.compile(rf"execute_new_{_COUNT}_cached_{_COUNT}")
# In brackets: the tokens, alone, before their square, or as `sq` among the sums for attention.
_PART = rf"{_COUNT}\((?:sq)?{_COUNT}\w*\)"
_VLLM = re.compile(rf"execute_(?:\d+_)?context_{_PART}_generation_{_PART}")
_SGLANG = re.compile(rf"step\[([A-Z][A-Z_0-9]*)(?: bs={_COUNT})?(?: toks={_COUNT})?(?: [^\]]*)?\]")
_TENSORRT = re.compile(
    rf"\[Executor\] _forward_step(?: (\d{{1,9}}))?: {_COUNT} ctx reqs"
    rf"(?:, {_COUNT} ctx tokens)?, {_COUNT} gen reqs"
    rf"(?:, {_COUNT} ctx tokens)?.*"
)


class Iteration(NamedTuple):
    """What a server says of one batch. What it does not say is None."""

    server: str
    phase: str | None
    """`prefill`, `decode`, `mixed`, or another of the server's own in lower case."""
    requests: int | None
    tokens: int | None
    """All that the iteration computes."""
    number: int | None = None
    """The server's own count of its iterations."""


def iteration_of(name: str) -> Iteration | None:
    """None unless this is the name of a server's mark."""
    if found := _VLLM.fullmatch(name):
        prefills, prompt_tokens, decodes, new_tokens = map(int, found.groups())
        phase = _phase(prefills, decodes)
        return Iteration("vLLM", phase, prefills + decodes, prompt_tokens + new_tokens)
    if found := _VLLM_OLD.fullmatch(name):
        # A continuing request may be decoding, or reading the next chunk of its prompt.
        new, continuing = map(int, found.groups())
        return Iteration("vLLM", _phase(new, continuing), new + continuing, None)
    if found := _SGLANG.fullmatch(name):
        phase = PREFILL if found[1] == "EXTEND" else found[1].lower()
        requests, tokens = _number(found[2]), _number(found[3])
        if tokens is None and phase == DECODE:
            tokens = requests
        return Iteration("SGLang", phase, requests, tokens)
    if found := _TENSORRT.fullmatch(name):
        prefills, decodes = int(found[2]), int(found[4])
        prompts = _number(found[3] or found[5]) if prefills else 0
        tokens = None if prompts is None else prompts + decodes
        phase = _phase(prefills, decodes)
        return Iteration("TensorRT-LLM", phase, prefills + decodes, tokens, _number(found[1]))
    return None


def _phase(prefills: int, decodes: int) -> str | None:
    if prefills:
        return MIXED if decodes else PREFILL
    return DECODE if decodes else None


def _number(digits: str | None) -> int | None:
    return None if digits is None else int(digits)
