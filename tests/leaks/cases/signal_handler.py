"""A trainer that saves on SIGTERM stays for as long as its handler does."""

import signal

import torch
from marker import SHAPE, watch

VERDICTS = ["reachable"]
EXPECT = ["SIGTERM handler", "Trainer.save", "signal.signal()"]


class Trainer:
    def __init__(self):
        self.average = watch(torch.zeros(SHAPE))
        signal.signal(signal.SIGTERM, self.save)  # stored here

    def save(self, number, frame): ...


def plant() -> None:
    Trainer()


def release() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
