"""MILE's recipe in blackjax: Adam, its own tuning of MCLMC, and sampling, with chains vmapped.

    python blackjax_mclmc.py PROBLEM.npz DEVICE

It prints JSON. The time runs from after the imports to the scores, and so includes compiling.
"""

import json
import sys
import time
from itertools import pairwise

import blackjax
import jax
import numpy as np
import optax
from jax import numpy as jnp
from jax.flatten_util import ravel_pytree

problem = np.load(sys.argv[1])
chains, adam_steps, warm_up, sampling, thin = problem["steps"].tolist()
widths = [problem["train_inputs"].shape[1], 16, 16, 16, 16, 2]
INTEGRATOR = blackjax.mcmc.integrators.isokinetic_mclachlan


def first_layers(key):
    keys, initial = jax.random.split(key, len(widths) - 1), jax.nn.initializers.glorot_uniform()
    return [
        (initial(k, size), jnp.zeros(size[1]))
        for k, size in zip(keys, pairwise(widths), strict=True)
    ]


def log_likelihoods(position, split):
    values, layers = jnp.asarray(problem[f"{split}_inputs"]), unravel(position)
    for matrix, bias in layers[:-1]:
        values = jax.nn.relu(values @ matrix + bias)
    mean, noise = (values @ layers[-1][0] + layers[-1][1]).T
    noise = 1e-3 + jax.nn.softplus(noise)
    return jax.scipy.stats.norm.logpdf(problem[f"{split}_labels"], mean, noise), mean


def log_density(position):
    return log_likelihoods(position, "train")[0].sum() - position @ position / 2


def one_chain(key):
    keys, adam = jax.random.split(key, 4), optax.adam(0.01)

    def descend(carry, _):
        change, moments = adam.update(-jax.grad(log_density)(carry[0]), carry[1])
        return (carry[0] + change, moments), None

    position = ravel_pytree(first_layers(keys[0]))[0]
    (position, _), _ = jax.lax.scan(descend, (position, adam.init(position)), length=adam_steps)
    state, tuned, _ = blackjax.mclmc_find_L_and_step_size(
        mclmc_kernel=blackjax.mcmc.mclmc.build_kernel(integrator=INTEGRATOR),
        logdensity_fn=log_density,
        num_steps=warm_up,
        state=blackjax.mcmc.mclmc.init(position, log_density, keys[1]),
        rng_key=keys[2],
        frac_tune1=0.8,
        frac_tune2=0.2,
        frac_tune3=0.0,
        desired_energy_var=0.1,
        diagonal_preconditioning=False,
    )
    step = blackjax.mclmc(log_density, L=tuned.L, step_size=tuned.step_size).step

    def draw(state, keys):
        state, _ = jax.lax.scan(lambda state, key: (step(key, state)[0], None), state, keys)
        return state, log_likelihoods(state.position, "test")[1]

    return jax.lax.scan(draw, state, jax.random.split(keys[3], (sampling // thin, thin)))[1]


started = time.monotonic()
unravel = ravel_pytree(first_layers(jax.random.key(0)))[1]
found = jax.jit(jax.vmap(one_chain))(jax.random.split(jax.random.key(1), chains))
errors = np.asarray(found).mean(axis=(0, 1)) - problem["test_labels"]
result = {"rmse": float(np.sqrt(np.square(errors).mean())), "seconds": time.monotonic() - started}
print(json.dumps(result | {"version": blackjax.__version__}))
