"""Trains a perceptron with JAX, and keeps its latest parameters for averaging."""

import clock
import jax
import jax.numpy as jnp


def loss_of(weights, batch):
    return jnp.mean((jnp.tanh(batch @ weights["in"]) @ weights["out"] - batch) ** 2)


@jax.jit
def update(weights, key):
    key, drawn = jax.random.split(key)
    gradients = jax.grad(loss_of)(weights, jax.random.normal(drawn, (2048, 128)))
    return jax.tree.map(lambda w, g: w - 0.01 * g, weights, gradients), key


key, recent = jax.random.key(0), []
weights = {"in": jnp.full((128, 128), 0.01), "out": jnp.full((128, 128), 0.01)}
while not clock.is_over():
    weights, key = jax.block_until_ready(update(weights, key))
    recent = [*recent[-4:], weights]  # mistake: recent.append(weights)
