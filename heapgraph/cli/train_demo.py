"""A small training script with a common mistake in it. `heapgraph demo` runs a copy of it."""

import torch
from torch import nn

import heapgraph
from heapgraph._wording import format_size
from heapgraph.cli.terminal import show

VOCABULARY, WIDTH, LENGTH, BATCH, STEPS = 256, 64, 64, 16, 8


class TinyTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0.0, batch_first=True)
            for _ in range(2)
        )
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1])
        hidden = self.embedding(tokens)
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        logits: torch.Tensor = self.head(hidden)
        return logits


class Trainer:
    def __init__(self) -> None:
        self.model = TinyTransformer()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=3e-3)
        self.val_losses: list[torch.Tensor] = []

    def loss(self) -> torch.Tensor:
        """Return the model's loss on a random batch of sequences that count upwards."""
        tokens = (torch.randint(VOCABULARY, (BATCH, 1)) + torch.arange(LENGTH + 1)) % VOCABULARY
        logits = self.model(tokens[:, :-1])
        return nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())

    def step(self) -> None:
        self.optimizer.zero_grad()
        torch.autograd.backward(self.loss())
        self.optimizer.step()
        self.val_losses.append(self.loss())  # the mistake


def storage_bytes(snapshot: heapgraph.Snapshot) -> int:
    return sum(storage.nbytes for storage in snapshot.storages())


if __name__ == "__main__":
    show(f"Training a small transformer for {STEPS} steps, with a mistake in the loop.")
    torch.manual_seed(0)
    trainer = Trainer()
    for _ in range(STEPS):
        trainer.step()
    first, last = trainer.val_losses[0].item(), trainer.val_losses[-1].item()
    show(f"The validation loss went from {first:.2f} to {last:.2f}. Where did the memory go?")

    snapshot = heapgraph.snapshot()
    show(f"\n>>> snapshot = heapgraph.snapshot()\n>>> print(snapshot)\n{snapshot}")
    answer = snapshot.retainers(snapshot.holders()[0])
    show(f"\n>>> print(snapshot.retainers(snapshot.holders()[0]))\n{answer}")

    trainer.val_losses = [loss.detach() for loss in trainer.val_losses]
    before, after = storage_bytes(snapshot), storage_bytes(heapgraph.snapshot())
    show("\n>>> trainer.val_losses = [loss.detach() for loss in trainer.val_losses]")
    show(f"Tensor memory went from {format_size(before)} to {format_size(after)}.")
