"""Answers prompts of varying length with a small Llama and its cache of keys and values."""

import random

import clock
import torch
import transformers

config = transformers.LlamaConfig(
    vocab_size=1000,
    hidden_size=256,
    intermediate_size=256,
    num_hidden_layers=4,
    num_attention_heads=4,
)
model = transformers.LlamaForCausalLM(config).eval()


class Chat:
    def __init__(self):
        self.history = []

    def answer(self, prompt):
        reply = model.generate(prompt, max_new_tokens=24, return_dict_in_generate=True)
        self.history.append(reply.sequences[0].tolist())  # mistake: self.history.append(reply)


chat = Chat()
while not clock.is_over():
    chat.answer(torch.randint(3, 1000, (2, random.randint(8, 96))))
