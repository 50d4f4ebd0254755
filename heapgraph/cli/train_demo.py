"""A small training script with a common mistake in it. `heapgraph demo` diagnoses a copy of it."""

import time

import torch
from torch import nn

VOCABULARY, WIDTH, LENGTH, BATCH, STEPS = 256, 64, 32, 8, 40
LEARNING_RATE = 1.0
STEP_SECONDS = 0.1  # at least, since a leak's rate is measured over a few seconds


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
        self.val_losses: list[torch.Tensor] = []

    def loss(self) -> torch.Tensor:
        """Return the model's loss on a random batch of sequences that count upwards."""
        tokens = (torch.randint(VOCABULARY, (BATCH, 1)) + torch.arange(LENGTH + 1)) % VOCABULARY
        logits = self.model(tokens[:, :-1])
        return nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())

    def step(self) -> None:
        self.model.zero_grad()
        torch.autograd.backward(self.loss())
        with torch.no_grad():  # plain SGD, since making an optimizer imports for seconds
            for weight in self.model.parameters():
                if weight.grad is not None:
                    weight.sub_(weight.grad, alpha=LEARNING_RATE)
        self.val_losses.append(self.loss())


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the model is too small to gain from more
    trainer = Trainer()
    for step in range(1, STEPS + 1):
        began = time.monotonic()
        trainer.step()
        if step % 10 == 0:
            print(f"step {step}: validation loss {trainer.val_losses[-1].item():.2f}", flush=True)
        time.sleep(max(began + STEP_SECONDS - time.monotonic(), 0))
