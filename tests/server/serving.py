"""The real server inside the test's process, on a tiny model that can be told what to write."""

import json
import socket
import threading
import time
from contextlib import contextmanager, suppress
from functools import cache

import openai
import torch
import transformers

import sublens
from sublens.common.errors import SublensError
from sublens.engine.sources import Sampled
from sublens.server.app import serve_until_stopped
from sublens.server.listening import listen
from sublens.server.recorder import Recorder
from sublens.server.worker import Worker
from tests.model.templates import Template, tokenizer_for
from tests.support.tiny import GROUPED, SHAPE, randomise

CONTEXT = 3000
# Model-written, with tools and with thinking that the template opens.
TEMPLATE = Template(
    "<|im_end|> <|im_start|>",
    "<|im_start|>user\n",
    text="{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{{ '<think>\n' if enable_thinking }}{% endif %}",
)
WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Gives a forecast.",
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": "Where."},
                "days": {"type": "integer", "description": "How long."},
            },
        },
    },
}


def engine_with(template, text=None):
    shape = SHAPE | GROUPED | {"num_hidden_layers": 2, "max_position_embeddings": CONTEXT}
    network = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model("llama", **shape))
    tokenizer = tokenizer_for(template, text or template.text)
    return sublens.wrap(randomise(network, 0).eval(), tokenizer, lens="logit", quiet=True).engine


@cache
def usual_engine():
    return engine_with(TEMPLATE)


class Served:
    def __init__(self, engine, listener, worker, recorder):
        self.engine, self.worker, self.recorder = engine, worker, recorder
        self.model = engine.hello.model
        self.port = listener.socket.getsockname()[1]
        self.url, self.socket_url = f"http://127.0.0.1:{self.port}", f"ws://127.0.0.1:{self.port}/ws"
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key="any", max_retries=0, timeout=60)

    def create(self, messages="Rivers?", **options):
        messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        return self.client.chat.completions.create(**{"model": self.model, "messages": messages} | options)

    def will_write(self, monkeypatch, text):
        """Makes the next reply this text, with a token that ends it."""
        script = [*self.engine.model.tokenizer.encode(text, add_special_tokens=False), min(self.engine.format.stop_ids)]
        monkeypatch.setattr(Sampled, "choose", lambda *_: torch.tensor([script.pop(0) if script else 0]))

    def narrow_connection(self):
        """Opens a connection whose buffers are soon full if it is not read."""
        connection = socket.socket()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.settimeout(60)
        connection.connect(("127.0.0.1", self.port))
        return connection

    def send_raw(self, length=None, **fields):
        """Sends a request and reads nothing. With `length`, it only announces a body of that size."""
        body = json.dumps({"model": self.model, "messages": [{"role": "user", "content": "Rivers?"}]} | fields)
        head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
        connection = self.narrow_connection()
        connection.sendall(f"{head}Content-Length: {length or len(body)}\r\n\r\n{'' if length else body}".encode())
        return connection

    def pending(self):
        return [client for client in self.worker._clients.copy() if client.pending]


class StoppableWorker(Worker):
    is_over = False

    def _step(self, engine):
        if self.is_over:
            raise SublensError("The test is over.")
        super()._step(engine)


@contextmanager
def serving(engine, folder=None):
    listener, worker, recorder = listen("127.0.0.1", 0), StoppableWorker(lambda _: engine), folder and Recorder(folder)
    listener.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    served = Served(engine, listener, worker, recorder)

    def serve():
        with suppress(SublensError):
            serve_until_stopped(worker, listener, recorder)

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        wait_until(lambda: worker.engine)
        with served.client:
            yield served
    finally:
        worker.is_over = True
        worker.wake()
        thread.join()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def joined(chunks, field="content"):
    return "".join(getattr(chunk.choices[0].delta, field, None) or "" for chunk in chunks if chunk.choices)
