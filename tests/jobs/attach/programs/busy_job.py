"""Trains, serves requests and runs threads until a line comes. Every round must give the same."""

import http.client
import http.server
import select
import sys
import threading
import zlib

import numpy as np

try:
    import torch
except ImportError:
    torch = None

results, stop = {"train": set(), "request": set(), "thread": set()}, threading.Event()


def train():
    if torch is None:
        weights, data = np.zeros(64), np.random.default_rng(0).normal(size=(256, 64))
        for _ in range(200):
            weights -= 0.001 * data.T @ np.tanh(data @ weights - 1)
        return float(weights.sum())
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(20):
        optimizer.zero_grad()
        loss = model(torch.randn(32, 64)).square().mean()
        loss.backward()
        optimizer.step()
    return loss.item()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(bytes(range(256)) * 400)

    def log_message(self, *_):
        pass


def request():
    connection = http.client.HTTPConnection(*server.server_address)
    connection.request("GET", "/")
    with connection.getresponse() as response:
        return zlib.crc32(response.read())


def repeat(name, work):
    while not stop.wait(0.01):
        results[name].add(work())


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
threads = [
    threading.Thread(target=repeat, args=("request", request)),
    threading.Thread(target=repeat, args=("thread", lambda: zlib.compress(bytes(10**5)))),
]
results["train"].add(train())
results["request"].add(request())
modules = set(sys.modules)
for thread in threads:
    thread.start()
print("ready")
while not select.select([0], [], [], 0)[0]:
    results["train"].add(train())
assert all(thread.is_alive() for thread in threads)
stop.set()
print([len(found) for found in results.values()], modules ^ set(sys.modules))
