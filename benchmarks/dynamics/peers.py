"""The same two problems in diffrax and NumPyro, each compiled whole before it is timed."""

from collections.abc import Callable

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions
from numpyro.infer import NUTS, init_to_value

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")

# With a checkpoint for every step that it may take, the adjoint solves nothing twice.
MAX_STEPS = 256
ADJOINTS = {
    "checkpointed": diffrax.RecursiveCheckpointAdjoint(MAX_STEPS),
    "forward mode": diffrax.ForwardMode(),
}


def solve(field, y0, times, rtol, atol, adjoint="checkpointed"):
    return diffrax.diffeqsolve(
        diffrax.ODETerm(lambda _, y, __: field(y)),
        diffrax.Tsit5(),
        0.0,
        times[-1],
        None,
        y0,
        saveat=diffrax.SaveAt(ts=times),
        stepsize_controller=diffrax.PIDController(rtol, atol),
        adjoint=ADJOINTS[adjoint],
        max_steps=MAX_STEPS,
        throw=False,
    ).ys


def spiral_gradient(model, layout, position, times, seen) -> Callable[[], np.ndarray]:
    """Of the log density of the spiral preset's model, at the sampler's `position`."""
    network, states = model.networks["field"], model.states.values()
    mean, scale = jnp.array(network.input_mean), jnp.array(network.input_scale)
    atol = model.solver.atol * jnp.array([state.scale for state in states])
    priors = {name: prior for name, (prior, _) in zip(layout.places, layout.priors, strict=True)}

    def log_density(parts):
        w0, b0, w1, b1 = (parts[n] * priors[n].scale for n in parts if n not in layout.named)

        def field(y):
            hidden = jnp.tanh(w0 @ ((y**3 - mean) / scale) + b0)
            return (w1 @ hidden + b1) * jnp.array(network.output_scale)

        y0 = jnp.array([float(state.initial) for state in states])
        ys = solve(field, y0, times, model.solver.rtol, atol)
        logs = jnp.array([parts[name] for name in layout.named])
        total = distributions.Normal(ys, jnp.exp(logs)).log_prob(seen).sum()
        for name, part in parts.items():
            loc, spread = (priors[name].loc, priors[name].scale) if name in layout.named else (0, 1)
            total += distributions.Normal(loc, spread).log_prob(part).sum()
        return total

    gradient = jax.jit(jax.grad(lambda x: log_density({n: x[p] for n, p in layout.places.items()})))
    position = jnp.array(position)
    gradient(position)
    return lambda: np.asarray(gradient(position))


def lynx_hare_chain(spec, times, seen, start, adjoint) -> Callable[[int], np.ndarray]:
    """From a seed to a chain's draws, shaped [draw, parameter]. It starts at `start`."""
    solver, run = spec.model.solver, spec.run
    atol = solver.atol * jnp.array([state.scale for state in spec.model.states.values()])

    def model():
        usual = jnp.array([1, 0.05, 1, 0.05]), jnp.array([0.5, 0.05, 0.5, 0.05])
        a, b, c, d = numpyro.sample("rates", distributions.TruncatedNormal(*usual, low=0.0))
        y0 = numpyro.sample("initial", distributions.LogNormal(np.log(10), 1).expand([2]))
        noise = numpyro.sample("noise", distributions.LogNormal(-1, 1).expand([2]))

        def field(y):
            return jnp.array([a - b * y[1], d * y[0] - c]) * y

        ys = solve(field, y0, times, solver.rtol, atol, adjoint)
        numpyro.sample("seen", distributions.LogNormal(jnp.log(ys), noise), obs=seen)

    kernel = NUTS(
        model,
        dense_mass=True,
        init_strategy=init_to_value(values=start),
        forward_mode_differentiation=adjoint == "forward mode",
    )
    first = kernel.init(jax.random.PRNGKey(0), run.burn_in, None, (), {})

    def chain(key):
        def step(state, _):
            state = kernel.sample(state, (), {})
            return state, jnp.exp(jnp.concatenate(list(state.z.values())))

        return jax.lax.scan(step, first._replace(rng_key=key), length=run.steps)[1][run.burn_in :]

    compiled = jax.jit(chain).lower(jax.random.PRNGKey(0)).compile()
    return lambda seed: np.asarray(compiled(jax.random.PRNGKey(seed)))
