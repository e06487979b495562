"""The openai client against models that say their own name (see recitals in openai_test.go)."""

import os
import unittest

import openai

client = openai.OpenAI(
    base_url=os.environ["SCRIPTED_URL"] + "/v1", max_retries=0, _strict_response_validation=True
)

HELLO = [{"role": "user", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("add", "now")]
ADD = '<tool_call>\n{"name": "add", "arguments": {"a": "é"}}\n</tool_call>'
NOW = '<tool_call>{"name": "now"}</tool_call>'


def whole_and_streamed(says, **request):
    """Yields the first choice, as create and as the streaming helper give it."""
    request = {"model": says, "messages": HELLO, "tools": TOOLS, **request}
    yield client.chat.completions.create(**request).choices[0]
    with client.chat.completions.stream(**request) as stream:
        yield stream.get_final_completion().choices[0]


def calls_of(message):
    return [(call.function.name, call.function.arguments) for call in message.tool_calls]


class Tools(unittest.TestCase):
    def test_a_reply_with_calls_goes_back_as_history(self):
        for choice in whole_and_streamed(f"<think>\nhm\n</think>\n\nSure.\n{ADD}\n{NOW}"):
            message = choice.message
            self.assertEqual(choice.finish_reason, "tool_calls")
            self.assertEqual((message.reasoning_content, message.content), ("hm", "Sure."))
            self.assertEqual(calls_of(message), [("add", '{"a": "é"}'), ("now", "{}")])
            self.assertEqual(len({call.id for call in message.tool_calls}), 2)
            results = [
                {"role": "tool", "tool_call_id": call.id, "content": "3"} for call in message.tool_calls
            ]
            for answer in whole_and_streamed("It is 3.", messages=[*HELLO, message, *results]):
                self.assertEqual((answer.message.content, answer.finish_reason), ("It is 3.", "stop"))

    def test_the_helper_announces_each_call(self):
        with client.chat.completions.stream(model=ADD + NOW, messages=HELLO, tools=TOOLS) as stream:
            done = [event.name for event in stream if event.type == "tool_calls.function.arguments.done"]
        self.assertEqual(done, ["add", "now"])

    def test_a_named_tool_is_called(self):
        for choice in whole_and_streamed(" {}}</tool_call>", tool_choice=TOOLS[1]):
            self.assertEqual(calls_of(choice.message), [("now", "{}")])

    def test_a_malformed_call_is_kept_out_of_the_content(self):
        for choice in whole_and_streamed("So <tool_call>now</tool_call>"):
            self.assertEqual((choice.message.content, choice.message.tool_calls), ("So", None))
            self.assertEqual(choice.message.rejected_tool_calls[0]["text"], "<tool_call>now</tool_call>")


class Endings(unittest.TestCase):
    def test_a_stop_string_is_left_out(self):
        for choice in whole_and_streamed("é🙂 END more", stop=["END"]):
            self.assertEqual((choice.message.content, choice.finish_reason), ("é🙂 ", "stop"))

    def test_a_failure_is_raised_in_a_stream_too(self):
        with self.assertRaisesRegex(openai.APIError, "the device is lost"):
            list(client.chat.completions.create(model="word " * 300 + "FAIL", messages=HELLO, stream=True))

    def test_overload_is_a_rate_limit(self):
        with self.assertRaises(openai.RateLimitError) as caught:
            client.chat.completions.create(model="busy", messages=HELLO)
        self.assertEqual(caught.exception.response.headers["retry-after"], "1")
