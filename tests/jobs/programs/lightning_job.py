"""Trains for a few steps with Lightning: "preempted" as Slurm does it, or "distributed"."""

import os
import signal
import sys

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def training_step(self, batch, index):
        if index == 2 and sys.argv[1] == "preempted":
            os.kill(os.getpid(), signal.SIGUSR1)
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


ranks = {"devices": 2, "strategy": "ddp"} if sys.argv[1] == "distributed" else {}
quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
trainer = lightning.Trainer(accelerator="cpu", max_steps=4, **ranks, **quiet)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(10, 2)))
