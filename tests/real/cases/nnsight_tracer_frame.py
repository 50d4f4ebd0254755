"""Tracing a model over and over keeps the activations of earlier traces."""

REPORT = "https://github.com/ndif-team/nnsight/pull/540"
BUGGY = [
    "nnsight==0.5.8",
    "astor==0.8.1",
    "cloudpickle==3.1.1",
    "toml==0.10.2",
    "python-socketio==5.14.1",
    "python-engineio==4.12.3",
    "bidict==0.23.1",
    "simple-websocket==1.1.0",
    "wsproto==1.2.0",
    "huggingface_hub==0.36.0",
    "transformers==4.57.1",
    "tokenizers==0.22.1",
    "accelerate==1.10.1",
    "kernels==0.10.4",
    "requests==2.32.5",
    "urllib3==2.5.0",
    "certifi==2025.10.5",
    "charset-normalizer==3.4.3",
]
FIXED = [
    "nnsight==0.5.9",
    "astor==0.8.1",
    "cloudpickle==3.1.1",
    "toml==0.10.2",
    "python-socketio==5.14.1",
    "python-engineio==4.12.3",
    "bidict==0.23.1",
    "simple-websocket==1.1.0",
    "wsproto==1.2.0",
    "huggingface_hub==0.36.0",
    "transformers==4.57.1",
    "tokenizers==0.22.1",
    "accelerate==1.10.1",
    "kernels==0.10.4",
    "requests==2.32.5",
    "urllib3==2.5.0",
    "certifi==2025.10.5",
    "charset-normalizer==3.4.3",
]
HOLDER = ["_frame", "mediators"]
FIX = ["nnsight/intervention/tracing/tracer.py:360", "nnsight/intervention/tracing/tracer.py:385"]


def setup():
    global torch, probe
    import nnsight
    import torch

    probe = nnsight.NNsight(
        torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU(), torch.nn.Linear(256, 4))
    )


def step():
    with probe.trace(torch.randn(128, 256)):
        hidden = probe[1].output.save()
    hidden.norm().item()
