"""Q-learning with a target network, and a replay buffer that is still filling at the end."""

import collections
import copy
import random

import clock
import torch
from torch import nn


class Agent:
    def __init__(self):
        self.network = nn.Sequential(nn.Linear(1024, 128), nn.ReLU(), nn.Linear(128, 4))
        self.target = copy.deepcopy(self.network).requires_grad_(False)
        self.optimizer = torch.optim.Adam(self.network.parameters())
        self.memory = collections.deque(maxlen=100_000)  # mistake: self.memory = []

    def remember(self, *transition):
        self.memory.append(transition)  # or here

    def learn(self):
        states, rewards, following = map(
            torch.stack, zip(*random.choices(self.memory, k=32), strict=True)
        )
        goal = rewards + 0.9 * self.target(following).amax(1)
        nn.functional.huber_loss(self.network(states)[:, 0], goal).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


agent, state = Agent(), torch.randn(1024)
while not clock.is_over():
    following = state.roll(1)
    agent.remember(state, state.mean(), following)  # or here
    agent.learn()
    state = following
