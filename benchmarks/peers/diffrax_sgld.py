"""SGLD with diffrax's Tsit5, in the fastest set-up known to us. Several chains are vmapped.

Arguments: the problem file and the device. A chain's batch is one solve: a vmapped solve for each
example, with step control of its own as in bnode, is a tenth slower.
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
MAX_SOLVER_STEPS = 16
ACTIVATIONS = {"none": lambda values: values, "relu": jax.nn.relu, "tanh": jnp.tanh}

Weights = dict[str, Array]

problem = np.load(sys.argv[1])
batch_size, step_size, prior_scale = problem["settings"].tolist()
draws = {name: problem[name][:, 0] for name in problem if name.startswith("layers.")}
starts = jax.vmap(lambda weights: ravel_pytree(weights)[0])(draws)
_, unravel = ravel_pytree({name: values[0] for name, values in draws.items()})


def run(
    layers: list[dict], prefix: str, weights: Weights, values: Array, t: float = 0.0
) -> tuple[Array, Array]:
    """The outputs, and the field calls that they took."""
    calls = jnp.zeros((), int)
    for index, layer in enumerate(layers):
        name = f"{prefix}.{index}"
        weight, bias = weights.get(f"{name}.weight"), weights.get(f"{name}.bias")
        match layer["type"]:
            case "conv":
                margins = [(layer["padding"],) * 2] * 2
                values = lax.conv_general_dilated(values, weight, [layer["stride"]] * 2, margins)
                values += bias[:, None, None]
            case "dense":
                values = values @ weight.T + bias
            case "max_pool":
                window = 1, 1, layer["size"], layer["size"]
                values = lax.reduce_window(values, -jnp.inf, lax.max, window, window, "VALID")
            case "flatten":
                values = values.reshape(len(values), -1)
            case "global_mean_pool":
                values = values.mean(axis=(2, 3))
            case "group_norm":
                groups = values.reshape(len(values), layer["groups"], -1)
                values = jax.nn.standardize(groups, epsilon=1e-5).reshape(values.shape)
                gain = 1 + weights[f"{name}.extra_gain"]
                values = values * gain[:, None, None] + bias[:, None, None]
            case "time":
                values = jnp.concatenate([values, jnp.full_like(values[:, :1], t)], axis=1)
            case "ode":
                solution = solve(layer, f"{name}.field", weights, values)
                values, calls = solution.ys[-1], calls + 2 + 6 * solution.stats["num_steps"]
            case other:
                raise SystemExit(f"This peer has no {other} layer.")
        values = ACTIVATIONS[layer.get("activation", "none")](values)
    return values, calls


def solve(layer: dict, prefix: str, weights: Weights, state: Array) -> diffrax.Solution:
    return diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, values, own: run(layer["field"], prefix, own, values, t)[0]),
        diffrax.Tsit5(),
        t0=0.0,
        t1=1.0,
        dt0=None,
        y0=state,
        args={name: part for name, part in weights.items() if name.startswith(prefix)},
        stepsize_controller=diffrax.PIDController(layer["solver"]["rtol"], layer["solver"]["atol"]),
        max_steps=MAX_SOLVER_STEPS,
        adjoint=diffrax.RecursiveCheckpointAdjoint(MAX_SOLVER_STEPS),
        throw=False,
    )


def mean_loss(position: Array, images: Array, labels: Array) -> tuple[Array, tuple[Array, Array]]:
    logits, calls = run(json.loads(str(problem["model"])), "layers", unravel(position), images)
    loss = -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], axis=1).mean()
    return loss, (calls, logits)


def take_steps(position: Array, key: Array, batches: Array, images: Array, labels: Array) -> tuple:
    def step(position: Array, given: tuple[Array, Array]) -> tuple:
        key, batch = given
        differentiate = jax.value_and_grad(mean_loss, has_aux=True)
        (loss, rest), gradient = differentiate(position, images[batch], labels[batch])
        gradient += position / (prior_scale**2 * len(labels))
        noise = (2 * step_size / len(labels)) ** 0.5 * jax.random.normal(key, position.shape)
        return position - step_size * gradient + noise, (loss, *rest)

    return lax.scan(step, position, (jax.random.split(key, STEPS), batches))


data = jnp.asarray(problem["images"]), jnp.asarray(problem["labels"])
chains, random = len(starts), np.random.default_rng(0)
pick = (lambda each: each) if chains > 1 else (lambda each: each[0])
compiled = jax.jit(jax.vmap(take_steps, (0, 0, 0, None, None)) if chains > 1 else take_steps)
position, seconds, records = pick(starts), [], []
for repeat in range(1 + REPEATS):
    batches = random.integers(len(data[1]), size=(chains, STEPS, int(batch_size)), dtype=np.int32)
    batches[0, 0] = range(int(batch_size))
    given = pick(jax.random.split(jax.random.key(repeat), chains)), jnp.asarray(pick(batches))
    jax.block_until_ready(given)
    started = time.perf_counter()
    position, record = jax.block_until_ready(compiled(position, *given, *data))
    seconds.append((time.perf_counter() - started) / STEPS)
    records.append(record)
losses, calls, logits = map(np.array, zip(*records, strict=True))
result = {
    "seconds": seconds[1:],  # The first call compiles.
    "loss": float(np.median(losses)),
    "calls": float(calls.mean()),
    "logits": logits.reshape(-1, *logits.shape[-2:])[0].tolist(),
    "version": f"{diffrax.__version__} on JAX {jax.__version__}",
}
print(json.dumps(result))
