"""The same problems in diffrax and NumPyro, each compiled whole before it is timed."""

from collections.abc import Callable

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optimistix
from numpyro import distributions
from numpyro.infer import NUTS, init_to_value

jax.config.update("jax_enable_x64", True)

# With a checkpoint for every step that it may take, the adjoint solves nothing twice.
MAX_STEPS = 256
ADJOINTS = {
    "checkpointed": diffrax.RecursiveCheckpointAdjoint(MAX_STEPS),
    "forward mode": diffrax.ForwardMode(),
}
# On Robertson's problem, this root finder and these gains take about a tenth of the usual steps.
STIFF_METHOD = diffrax.Kvaerno5(
    root_finder=diffrax.with_stepsize_controller_tols(optimistix.Newton)()
)
STIFF_GAINS = {"pcoeff": 0.3, "icoeff": 0.4}


def solve(field, y0, times, rtol, atol, adjoint="checkpointed", stiff=False):
    return diffrax.diffeqsolve(
        diffrax.ODETerm(lambda _, y, __: field(y)),
        STIFF_METHOD if stiff else diffrax.Tsit5(),
        0.0,
        times[-1],
        None,
        y0,
        saveat=diffrax.SaveAt(ts=times),
        stepsize_controller=diffrax.PIDController(rtol, atol, **STIFF_GAINS if stiff else {}),
        adjoint=ADJOINTS[adjoint],
        max_steps=MAX_STEPS,
        throw=False,
    ).ys


def spiral_density(model, layout, times, seen) -> Callable[[jax.Array], jax.Array]:
    """The log density of the spiral preset's model, at a position of bnode's sampler."""
    network, states = model.networks["field"], model.states.values()
    mean, scale = jnp.array(network.input_mean), jnp.array(network.input_scale)
    atol = model.solver.atol * jnp.array([state.scale for state in states])
    priors = layout.priors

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

    return lambda position: log_density({name: position[at] for name, at in layout.places.items()})


def spiral_gradient(model, layout, position, times, seen) -> Callable[[], np.ndarray]:
    gradient = jax.jit(jax.grad(spiral_density(model, layout, times, seen)))
    position = jnp.array(position)
    gradient(position)
    return lambda: np.asarray(gradient(position))


def lynx_hare_chain(spec, times, seen, start, adjoint) -> Callable[[int], np.ndarray]:
    """From a seed to a chain's draws, shaped [draw, parameter]. It starts at `start`."""
    solver = spec.model.solver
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

    return _chain(model, spec, start, adjoint, ["rates", "initial", "noise"], dense_mass=True)


def theophylline_model(spec, doses, times, seen, centred) -> Callable[[], None]:
    """All subjects are vmapped."""
    solver, noise_prior = spec.model.solver, spec.model.noises["conc"].scale
    atol = jnp.array(list(map(spec.model.tolerance, spec.model.states)))
    locs = jnp.array([prior.loc for prior in spec.model.parameters.values()])

    def levels(own, dose, at):
        ka, clearance, volume = own

        def field(y):
            return jnp.array([-ka * y[0], ka * y[0] - clearance * y[1] / volume])

        return solve(field, jnp.array([dose, 0.0]), at, solver.rtol, atol)[:, 1] / volume

    def model():
        typical = numpyro.sample("typical", distributions.LogNormal(locs, 1))
        spread = numpyro.sample("spread", distributions.HalfNormal(jnp.ones(3)))
        noise = numpyro.sample("noise", distributions.LogNormal(noise_prior.loc, noise_prior.scale))
        if centred:
            own = distributions.LogNormal(jnp.log(typical), spread).expand([len(doses), 3])
            own = numpyro.sample("own", own)
        else:
            distances = numpyro.sample("distances", distributions.Normal().expand([len(doses), 3]))
            own = typical * jnp.exp(spread * distances)
        numpyro.sample(
            "seen", distributions.Normal(jax.vmap(levels)(own, doses, times), noise), obs=seen
        )

    return model


def theophylline_chain(spec, doses, times, seen, start, centred) -> Callable[[int], np.ndarray]:
    """The draws are of the typical values, the spreads and the noise."""
    model = theophylline_model(spec, doses, times, seen, centred)
    start = start | {"distances": np.log(start["own"] / start["typical"]) / start["spread"]}
    shared = ["typical", "spread", "noise"]
    return _chain(model, spec, start, "checkpointed", shared, dense_mass=[tuple(shared)])


def robertson_chain(spec, times, seen, start) -> Callable[[int], np.ndarray]:
    """In forward mode, which is over twice as fast here."""
    solver, priors = spec.model.solver, spec.model.parameters.values()
    atol = jnp.array(list(map(spec.model.tolerance, spec.model.states)))
    locs, scales = jnp.array([(prior.loc, prior.scale) for prior in priors]).T
    noise_prior = spec.model.noises["a"].scale

    def model():
        k1, k2, k3 = numpyro.sample("rates", distributions.LogNormal(locs, scales))
        noise = distributions.LogNormal(noise_prior.loc, noise_prior.scale).expand([3])

        def field(y):
            first, second, third = k1 * y[0], k2 * y[1] ** 2, k3 * y[1] * y[2]
            return jnp.array([third - first, first - second - third, second])

        y0 = jnp.array([1.0, 0, 0])
        ys = solve(field, y0, times, solver.rtol, atol, "forward mode", stiff=True)
        numpyro.sample(
            "seen", distributions.LogNormal(jnp.log(ys), numpyro.sample("noise", noise)), obs=seen
        )

    return _chain(model, spec, start, "forward mode", ["rates", "noise"], dense_mass=True)


def _chain(model, spec, start, adjoint, kept, dense_mass) -> Callable[[int], np.ndarray]:
    """From a seed to the draws of the positive sites `kept`, shaped [draw, parameter]."""
    run = spec.run
    kernel = NUTS(
        model,
        dense_mass=dense_mass,
        init_strategy=init_to_value(values=start),
        forward_mode_differentiation=adjoint == "forward mode",
    )
    first = kernel.init(jax.random.PRNGKey(0), run.burn_in, None, (), {})

    def chain(key):
        def step(state, _):
            state = kernel.sample(state, (), {})
            return state, jnp.exp(jnp.hstack([state.z[name] for name in kept]))

        return jax.lax.scan(step, first._replace(rng_key=key), length=run.steps)[1][run.burn_in :]

    compiled = jax.jit(chain).lower(jax.random.PRNGKey(0)).compile()
    return lambda seed: np.asarray(compiled(jax.random.PRNGKey(seed)))
