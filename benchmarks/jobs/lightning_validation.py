"""Trains an autoencoder with Lightning, and collects its outputs in each validation."""

import clock
import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader


class Autoencoder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, 512))
        self.outputs = []

    def training_step(self, batch, _):
        loss = nn.functional.mse_loss(self.layers(batch), batch)
        self.log("loss", loss)
        self.trainer.should_stop = clock.is_over()
        return loss

    def validation_step(self, batch, _):
        self.outputs.append(self.layers(batch))  # or here

    def on_validation_epoch_end(self):
        self.log("spread", self.outputs[-1].std())
        self.outputs.clear()  # mistake: pass

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


data = torch.randn(4096, 512)
trainer = lightning.Trainer(max_epochs=10**6, enable_progress_bar=False, enable_checkpointing=False)
trainer.fit(Autoencoder(), DataLoader(data, 64, shuffle=True), DataLoader(data[:1024], 64))
