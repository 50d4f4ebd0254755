"""Serves embeddings over HTTP on the loopback, from a cache, to a client thread of its own."""

import functools
import http.client
import http.server
import itertools
import threading

import clock
import torch

model = torch.nn.Sequential(torch.nn.Embedding(256, 256), torch.nn.Linear(256, 256)).eval()


@functools.lru_cache(maxsize=20_000)  # mistake: @functools.cache
def embed(text):
    with torch.inference_mode():
        return model(torch.tensor(list(text.encode())))


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = str(embed(self.path).norm().item()).encode()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
for number in itertools.takewhile(lambda _: not clock.is_over(), itertools.count()):
    connection = http.client.HTTPConnection(*server.server_address)
    connection.request("GET", f"/document/{number}")
    connection.getresponse().read()
    connection.close()
server.shutdown()
