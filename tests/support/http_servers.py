"""HTTP servers that run in a thread of the test: a webhook receiver and a fault-injecting proxy."""

import queue
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import NamedTuple

import httpx2

from tests.support.api import TIMEOUT_S


class BackgroundHttpServer(ThreadingHTTPServer):
    """A context manager that serves `handler_class` on a free loopback port."""

    def __init__(self, handler_class):
        super().__init__(("127.0.0.1", 0), handler_class)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class WebhookDelivery(NamedTuple):
    path: str
    response_status: int
    headers: dict[str, str]
    body: bytes


class WebhookReceiver(BackgroundHttpServer):
    """Records webhooks. It responds with `queued_statuses` in order, then `default_status`."""

    def __init__(self):
        super().__init__(_WebhookHandler)
        self.webhook_url = f"{self.url}/hook"
        self.queued_statuses, self.default_status = [], 204
        self.deliveries = queue.Queue()

    def wait_for_delivery(self):
        return self.deliveries.get(timeout=TIMEOUT_S)


class _WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        statuses = receiver.queued_statuses
        status = statuses.pop(0) if statuses else receiver.default_status
        receiver.deliveries.put(WebhookDelivery(self.path, status, dict(self.headers), body))
        self.send_response(status)
        self.send_header("Location", "/redirected")
        self.end_headers()

    def log_message(self, *_):
        pass


class FaultInjectingProxy(BackgroundHttpServer):
    """A reverse proxy to `server` that injects one of `faults` into each request, in order.

    An integer is the status of an HTML page that the proxy returns without forwarding the request.
    `"drop"` discards the server's response, and `"truncate"` omits its last bytes.
    """

    def __init__(self, server, *faults, retry_after_s=0):
        super().__init__(_ProxyHandler)
        self.upstream = server.client
        self.faults = list(faults)
        self.retry_after_s = retry_after_s
        self.request_count = 0


class _ProxyHandler(BaseHTTPRequestHandler):
    def forward_request(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("content-length", 0)))
        fault = proxy.faults.pop(0) if proxy.faults else None
        proxy.request_count += 1
        if isinstance(fault, int):
            response = httpx2.Response(fault, text="<html>")
        else:
            headers = dict(self.headers)
            response = proxy.upstream.request(
                self.command, self.path, content=body, headers=headers
            )
        if fault != "drop":
            self.send_response(response.status_code)
            self.send_header("Content-Type", response.headers.get("content-type"))
            self.send_header("Content-Length", len(response.content))
            self.send_header("Retry-After", proxy.retry_after_s)
            self.end_headers()
            self.wfile.write(response.content[: -9 if fault == "truncate" else None])

    do_GET = do_POST = do_DELETE = forward_request  # noqa: N815
