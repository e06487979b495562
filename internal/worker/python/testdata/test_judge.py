# mypy: ignore-errors
"""Tests llm_judge against a server on loopback. Run by api_test.go."""

import asyncio
import http.server
import json
import os
import socket
import threading
import traceback
import unittest

from rnow.core import llm_judge

KEY = "sk-test-0123456789"


def responses(text):
    message = {"type": "message", "content": [{"type": "output_text", "text": text}]}
    return {"output": [{"type": "reasoning"}, message]}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.headers["Authorization"], body))
        self.server.before_reply()
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(self.server.reply).encode())

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128
    status = 200
    reply = responses('{"score": 1}')

    def before_reply(self):
        pass


class Judge(unittest.IsolatedAsyncioTestCase):
    def setUp(self):
        self.server = Server(("127.0.0.1", 0), Handler)
        self.server.requests = []
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        self.addCleanup(self.server.server_close)
        self.addCleanup(self.server.shutdown)
        os.environ["LLM_JUDGE_API_URL"] = f"http://127.0.0.1:{self.server.server_port}/v1/responses"
        os.environ["OPENAI_API_KEY"] = KEY
        os.environ.pop("LLM_JUDGE_API_KEY", None)

    async def failure(self, kind, **options):
        try:
            await llm_judge("p", **options)
        except kind as error:
            self.assertNotIn(KEY, traceback.format_exc())
            return str(error)
        self.fail("no error")

    async def test_request(self):
        self.assertEqual(await llm_judge("é?", model="m", max_tokens=5, schema={"a": 1}, seed=3), 1.0)
        form = {"type": "json_schema", "name": "judge_score", "strict": True, "schema": {"a": 1}}
        want = {"model": "m", "input": [{"role": "user", "content": "é?"}], "max_output_tokens": 5}
        want.update(text={"format": form}, seed=3, temperature=0.0)
        self.assertEqual(self.server.requests, [("Bearer " + KEY, want)])
        await llm_judge("p")
        self.assertNotIn("temperature", self.server.requests[1][1])

    async def test_order_of_keys(self):
        os.environ["LLM_JUDGE_API_KEY"] = "4"
        await llm_judge("p", api_key="1\n", secrets={"OPENAI_API_KEY": "2"})
        await llm_judge("p", secrets={"OPENAI_API_KEY": "2", "LLM_JUDGE_API_KEY": "3"})
        await llm_judge("p", secrets={"LLM_JUDGE_API_KEY": "3"})
        await llm_judge("p")
        self.assertEqual([key for key, _ in self.server.requests], [f"Bearer {n}" for n in "1234"])
        del os.environ["LLM_JUDGE_API_KEY"], os.environ["OPENAI_API_KEY"]
        self.assertIn(".env", await self.failure(ValueError))

    async def test_scores(self):
        for reply, want in [
            (responses('{"grade": 7.5}'), 7.5),
            ({"choices": [{"message": {"content": '{"grade": "3"}'}}]}, 3),
            ({"choices": [{"message": {"content": None}}]}, 0),
            (responses('{"score": 1}'), 0),
            (responses("yes"), 0),
            (responses("1"), 0),
            ({"output": []}, 0),
        ]:
            self.server.reply = reply
            self.assertEqual(await llm_judge("p", score_key="grade"), want, reply)

    async def test_errors_never_show_the_key(self):
        self.server.reply = {"error": "wrong key " + KEY}
        self.assertIn("unknown shape", await self.failure(ValueError))
        self.server.status = 401
        self.assertIn('HTTP 401: {"error": "wrong key [secret]"}', await self.failure(RuntimeError))
        self.assertIn("header", await self.failure(ValueError, api_key=KEY + "\nrest"))
        self.assertIn("http://", await self.failure(RuntimeError, api_url="no-scheme"))
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            url = f"http://127.0.0.1:{deaf.getsockname()[1]}/?key={KEY}"
            self.assertIn("no reply from", await self.failure(RuntimeError, api_url=url))

    async def test_a_redirect_is_not_followed(self):
        for self.server.status in (302, 307):
            self.assertIn(f"HTTP {self.server.status}", await self.failure(RuntimeError))

    async def test_all_calls_are_under_way_at_once(self):
        self.server.before_reply = threading.Barrier(48, timeout=60).wait
        self.assertEqual(await asyncio.gather(*(llm_judge("p") for _ in range(48))), [1.0] * 48)

    async def test_timeout(self):
        self.server.before_reply = threading.Event().wait
        self.assertIn("within 0.05 s", await self.failure(asyncio.TimeoutError, timeout=0.05))


unittest.main()
