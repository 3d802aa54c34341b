"""The reference model under SGLD with diffrax's Tsit5, in the fastest set-up known to us.

Arguments: the problem file, the device, and `batch` for one solve of the whole batch or `sample`
for a vmapped solve of each sample, with step control of its own as in bnode.
"""

import json
import os
import sys
import time

os.environ["JAX_PLATFORMS"] = sys.argv[2]
os.environ["XLA_FLAGS"] = (
    "--xla_gpu_enable_command_buffer="
    "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,WHILE,CONDITIONAL,DYNAMIC_SLICE_FUSION "
    "--xla_gpu_graph_min_graph_size=1"
)

import diffrax
import jax
import numpy as np
from jax import Array, lax
from jax import numpy as jnp
from jax.flatten_util import ravel_pytree

REPEATS, STEPS = 5, 50
TOLERANCE, MAX_SOLVER_STEPS = 1e-3, 16

Weights = dict[str, Array]

problem, per_sample = np.load(sys.argv[1]), sys.argv[3] == "sample"
batch_size, step_size, prior_scale = problem["settings"].tolist()
start, unravel = ravel_pytree({n: problem[n] for n in problem if n.startswith("layers.")})


def dense(weights: Weights, name: str, values: Array) -> Array:
    return values @ weights[f"layers.{name}.weight"].T + weights[f"layers.{name}.bias"]


def conv_and_pool(weights: Weights, name: str, values: Array) -> Array:
    values = lax.conv(values, weights[f"layers.{name}.weight"], (1, 1), "SAME")
    values = jax.nn.relu(values + weights[f"layers.{name}.bias"][:, None, None])
    return lax.reduce_window(values, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")


def ode_block(weights: Weights, block: int, states: Array) -> Array:
    def field(_time: Array, values: Array, field_weights: Weights) -> Array:
        for index in range(3):
            values = jax.nn.relu(dense(field_weights, f"{block}.field.{index}", values))
        return values

    def solve(state: Array) -> Array:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(field),
            diffrax.Tsit5(),
            t0=0.0,
            t1=1.0,
            dt0=None,
            y0=state,
            args={name: part for name, part in weights.items() if f".{block}.field" in name},
            stepsize_controller=diffrax.PIDController(rtol=TOLERANCE, atol=TOLERANCE),
            max_steps=MAX_SOLVER_STEPS,
            adjoint=diffrax.RecursiveCheckpointAdjoint(MAX_SOLVER_STEPS),
            throw=False,
        ).ys[-1]

    return jax.vmap(solve)(states) if per_sample else solve(states)


def mean_loss(position: Array, values: Array, labels: Array) -> Array:
    weights = unravel(position)
    for name in ("0", "2", "4"):
        values = conv_and_pool(weights, name, values)
    values = ode_block(weights, 8, ode_block(weights, 7, values.reshape(len(values), -1)))
    log_probabilities = jax.nn.log_softmax(dense(weights, "9", values))
    return -jnp.take_along_axis(log_probabilities, labels[:, None], axis=1).mean()


@jax.jit
def take_steps(position: Array, key: Array, images: Array, labels: Array) -> tuple[Array, Array]:
    def step(position: Array, key: Array) -> tuple[Array, Array]:
        batch_key, noise_key = jax.random.split(key)
        batch = jax.random.randint(batch_key, (int(batch_size),), 0, len(labels))
        loss, gradient = jax.value_and_grad(mean_loss)(position, images[batch], labels[batch])
        gradient += position / (prior_scale**2 * len(labels))
        noise = jax.random.normal(noise_key, position.shape)
        return position - step_size * gradient + (2 * step_size / len(labels)) ** 0.5 * noise, loss

    return lax.scan(step, position, jax.random.split(key, STEPS))


data = jnp.asarray(problem["images"]), jnp.asarray(problem["labels"])
position, seconds, losses = start, [], []
for key in list(jax.random.split(jax.random.key(0), 1 + REPEATS)):
    started = time.perf_counter()
    position, loss = jax.block_until_ready(take_steps(position, key, *data))
    seconds.append((time.perf_counter() - started) / STEPS)
    losses.append(np.asarray(loss))
version = f"{diffrax.__version__} on JAX {jax.__version__}"
# The first call compiles.
print(
    json.dumps(
        {"step_seconds": seconds[1:], "loss": float(np.median(losses[1:])), "version": version}
    )
)
