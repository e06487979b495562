"""llm_judge, which asks a model behind OpenAI's Responses API for a score.

The key goes to the given address alone: no redirect is followed, and no error quotes it.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import functools
import json
import os
import threading
import urllib.parse
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import urllib.request

DEFAULT_URL = "https://api.openai.com/v1/responses"
DEFAULT_SCHEMA = {
    "type": "object",
    "properties": {"score": {"type": "integer", "enum": [0, 1], "description": "1 for a pass, 0 for a fail"}},
    "required": ["score"],
    "additionalProperties": False,
}
MAX_REPLY_BYTES = 16 << 20
MAX_QUOTED = 300


async def llm_judge(
    prompt: str,
    *,
    api_url: str | None = None,
    api_key: str | None = None,
    secrets: dict[str, Any] | None = None,
    model: str = "gpt-5-nano",
    temperature: float = 0.0,
    max_tokens: int = 1024,
    timeout: float | None = 520,
    schema: dict[str, Any] | None = None,
    score_key: str = "score",
    **extra: Any,
) -> float:
    """Return the score as the judge gave it, or 0 if its answer holds none."""
    key = find_key(api_key, secrets or {})
    url = api_url or os.environ.get("LLM_JUDGE_API_URL") or DEFAULT_URL
    form = {"type": "json_schema", "name": "judge_score", "strict": True, "schema": schema or DEFAULT_SCHEMA}
    request = {
        "model": model,
        "input": [{"role": "user", "content": prompt}],
        "max_output_tokens": max_tokens,
        "text": {"format": form},
        **extra,
    }
    if not model.startswith("gpt-5"):  # those refuse a temperature
        request["temperature"] = temperature
    reply = await post_in_thread(url, key, json.dumps(request).encode(), timeout or None)
    try:
        answers = list(answers_in(json.loads(reply)))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ValueError(f"llm_judge: the reply has an unknown shape: {quote(reply, key)}") from None
    for answer in answers:
        with contextlib.suppress(ValueError, LookupError, TypeError):
            return float(json.loads(answer)[score_key])
    return 0.0


def find_key(given: str | None, secrets: dict[str, Any]) -> str:
    key = str(
        given
        or secrets.get("OPENAI_API_KEY")
        or secrets.get("LLM_JUDGE_API_KEY")
        or os.environ.get("LLM_JUDGE_API_KEY")
        or os.environ.get("OPENAI_API_KEY")
        or ""
    ).strip()
    if not key:
        raise ValueError("llm_judge has no API key: put OPENAI_API_KEY or LLM_JUDGE_API_KEY in .env")
    if not (key.isascii() and key.isprintable()):
        raise ValueError("llm_judge: the API key holds a character that a header cannot: copy it again")
    return key


def answers_in(reply: dict[str, Any]) -> Iterator[Any]:
    if "choices" in reply:
        yield reply["choices"][0]["message"].get("content")
        return
    for item in reply["output"]:
        if item.get("type") == "message":
            parts = item.get("content") or ()
            yield from (part.get("text") for part in parts if part.get("type") in ("text", "output_text"))


async def post_in_thread(url: str, key: str, body: bytes, timeout: float | None) -> str:
    """Use a thread for each request: the loop's executor has few, and delays the process's exit."""
    outcome: concurrent.futures.Future[str] = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            # The socket's limit only ends a thread that nobody waits for any more.
            outcome.set_result(post(url, key, body, timeout and timeout + 1))
        except Exception as error:
            outcome.set_exception(RuntimeError(f"llm_judge: {quote(str(error), key)}"))

    threading.Thread(target=work, daemon=True).start()
    try:
        return await asyncio.wait_for(asyncio.wrap_future(outcome), timeout)
    except asyncio.TimeoutError:
        raise asyncio.TimeoutError(f"llm_judge: no reply within {timeout} s") from None


def post(url: str, key: str, body: bytes, timeout: float | None) -> str:
    import urllib.request  # slow to import, and most workers never need it

    address = urllib.parse.urlsplit(url)
    if address.scheme not in ("http", "https") or not address.hostname or address.username:
        raise ValueError("the API's address must be an http:// or https:// URL without a user name")
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json", "User-Agent": "lockstep"}
    client = opener(use_proxy=address.hostname not in ("localhost", "127.0.0.1", "::1"))
    try:
        with client.open(urllib.request.Request(url, body, headers), timeout=timeout) as response:
            status, text = response.status, response.read(MAX_REPLY_BYTES).decode(errors="replace")
    except OSError as error:
        raise OSError(f"no reply from {address.netloc}: {getattr(error, 'reason', error)}") from None
    if not 200 <= status < 300:
        raise OSError(f"{address.netloc} answered HTTP {status}: {text}")
    return str(text)


@functools.cache
def opener(use_proxy: bool) -> urllib.request.OpenerDirector:
    """Return a client that has no handler for redirects."""
    import ssl
    import urllib.request

    client = urllib.request.OpenerDirector()
    client.add_handler(urllib.request.ProxyHandler(None if use_proxy else {}))
    client.add_handler(urllib.request.HTTPHandler())
    client.add_handler(urllib.request.HTTPSHandler(context=ssl.create_default_context()))
    return client


def quote(text: str, key: str) -> str:
    for spelling in (key, json.dumps(key)[1:-1], key.replace("/", "\\/")):
        text = text.replace(spelling, "[secret]")
    return " ".join(text.split())[:MAX_QUOTED]
