"""OpenAI-compatible servers on loopback: a scripted one, and `transformers serve`."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import ProxyHandler, build_opener

KEY = "sk-made-up-for-this-test"


def completion(text, finish_reason="stop", **more):
    usage = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
    return 200, {
        "choices": [{"message": {"content": text, **more}, "finish_reason": finish_reason}],
        "usage": usage,
    }


@contextmanager
def mock(monkeypatch, answer):
    """A server whose `answer(question)` gives a status and a body, and which keeps its `requests`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append(request | {"authorization": self.headers["Authorization"]})
            status, body = server.answer(request["messages"][-1]["content"])
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        server.answer = answer
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        yield server
        server.shutdown()


@contextmanager
def real(folder, monkeypatch, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", folder]
    command += ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu"]
    log, offline = tmp_path / "serve.log", os.environ | {"HF_HUB_OFFLINE": "1"}
    with log.open("w") as file, subprocess.Popen(command, env=offline, stdout=file, stderr=file) as server:
        try:
            for _ in range(3000):
                assert server.poll() is None, log.read_text()
                try:
                    build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/health", timeout=5).close()
                    break
                except OSError:
                    time.sleep(0.1)
            monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{port}/v1")
            yield f"endpoint:{folder}"
        finally:
            server.terminate()
