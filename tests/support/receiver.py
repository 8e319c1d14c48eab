"""A loopback HTTP server that receives Apprise's `json://` notifications."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver(ThreadingHTTPServer):
    """Records the messages that it accepts by path, and answers 500 for `failing_paths`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.messages: list[tuple[str, dict]] = []
        self.failing_paths: set[str] = set()

    def get_url(self, path):
        return f"json://127.0.0.1:{self.server_port}/{path}"

    def get_bodies(self, path):
        return [message["message"] for message_path, message in self.messages if message_path == path]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.removeprefix("/")
        is_failing = path in self.server.failing_paths
        if not is_failing:
            self.server.messages.append((path, message))
        self.send_response(500 if is_failing else 200)
        self.end_headers()
        self.wfile.write(self.path.encode())  # as a service may echo its secret

    def log_message(self, *arguments):
        """Keep paths out of the captured stderr."""


@contextmanager
def run_receiver():
    with Receiver() as receiver:
        thread = threading.Thread(target=receiver.serve_forever, kwargs={"poll_interval": 0.01})
        thread.start()
        try:
            yield receiver
        finally:
            receiver.shutdown()
            thread.join()
