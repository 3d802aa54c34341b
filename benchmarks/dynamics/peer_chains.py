"""blackjax's samplers on the densities of `peers`, with all chains vmapped.

They start from bnode's last draws, so they need no burn-in. Only their sampling is timed.
"""

import time
from collections.abc import Callable

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro.infer.util import potential_energy

TUNING_STEPS = 10
ACCEPTANCE = 0.8


def mclmc(density, starts, size, moves, energy_error, steps) -> tuple[np.ndarray, float]:
    """Each chain tunes its `size` to that `energy_error`. No Metropolis test slows it."""
    count = starts.shape[1]
    kernel = blackjax.mcmc.mclmc.build_kernel(
        desired_energy_var=energy_error, desired_energy_var_max_ratio=1000
    )

    def step(key, state, size):
        def move(state, key):
            state, info = kernel(key, state, density, 1.0, count**0.5, size)
            # A move that blackjax undoes reports no change.
            return state, jnp.where(info.energy_change == 0, 1, info.energy_change**2 / count)

        state, errors = jax.lax.scan(move, state, jax.random.split(key, moves))
        return state, (energy_error / errors.mean()) ** (1 / 6)

    def begin(position, key):
        return blackjax.mcmc.mclmc.init(position, density, key)

    return _sample(begin, step, starts, size, steps, np.inf)


def nuts(model, draws, steps, seconds) -> tuple[dict[str, np.ndarray], float]:
    """On the logarithms of a NumPyro `model`'s sites, whose mass comes from bnode's `draws`."""
    logs = jax.tree.map(jnp.log, draws)
    unravel = ravel_pytree(jax.tree.map(lambda it: it[0, 0], logs))[1]
    flat = jax.vmap(jax.vmap(lambda it: ravel_pytree(it)[0]))(logs)
    variances, kernel = flat.var(axis=(0, 1)), blackjax.mcmc.nuts.build_kernel()

    def density(position):
        return -potential_energy(model, (), {}, unravel(position))

    def step(key, state, size):
        state, info = kernel(key, state, density, size, variances)
        return state, jnp.exp(info.acceptance_rate - ACCEPTANCE)

    def begin(position, _key):
        return blackjax.mcmc.nuts.init(position, density)

    positions, spent = _sample(begin, step, flat[:, -1], len(variances) ** -0.25, steps, seconds)
    return jax.tree.map(np.exp, jax.vmap(jax.vmap(unravel))(positions)), spent


def _sample(
    begin: Callable, step: Callable, starts, size: float, steps: int, seconds: float
) -> tuple[np.ndarray, float]:
    """Positions shaped [chain, step, coordinate], and their time. It stops at either limit.

    `step` gives a chain's next state, and the factor by which its step size should change.
    """
    keys = jax.random.split(jax.random.key(0), (1 + TUNING_STEPS + steps, len(starts)))
    states, sizes = jax.jit(jax.vmap(begin))(starts, keys[0]), np.full(len(starts), size)
    step, positions = jax.jit(jax.vmap(step)), []
    for own in keys[1 : 1 + TUNING_STEPS]:
        states, factors = step(own, states, sizes)
        sizes = sizes * np.asarray(factors).clip(0.5, 1.5)
    started = time.perf_counter()
    for own in keys[1 + TUNING_STEPS :]:
        states, _ = step(own, states, sizes)
        positions.append(np.asarray(states.position))
        if (spent := time.perf_counter() - started) > seconds:
            break
    return np.stack(positions, axis=1), spent
