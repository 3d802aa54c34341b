import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

from bnode.solvers import solve


def predator_prey(time, state):
    prey, predators = state.unbind(dim=1)
    return torch.stack([1.5 * prey - prey * predators, prey * predators - 3 * predators], dim=1)


def van_der_pol(time, state):
    position, velocity = state.unbind(dim=1)
    return torch.stack([velocity, 2 * (1 - position**2) * velocity - position], dim=1)


def driven_pendulum(time, state):
    angle, velocity = state.unbind(dim=1)
    return torch.stack([velocity, (2 * time).cos() - angle.sin() - 0.1 * velocity], dim=1)


FIELDS = [predator_prey, van_der_pol, driven_pendulum]
Y0 = torch.tensor([[1.0, 1.0], [2.0, 0.5]], dtype=torch.float64)


def scipy_solve(field, y0, times, method="DOP853", tolerance=1e-12):
    def rate(time, state):
        return field(y0.new_tensor([time]), torch.from_numpy(state)[None])[0].numpy()

    span = times[0], times[-1]
    return solve_ivp(rate, span, y0.numpy(), method, times, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize(
    "times", [np.linspace(0, 5, 21), np.linspace(1, 0.5, 6)], ids=["on", "back"]
)
def test_tsit5_agrees_with_scipy(field, times):
    ys = solve(field, Y0, times, rtol=1e-9, atol=1e-9).ys
    for sample, y0 in enumerate(Y0):
        expected = scipy_solve(field, y0, times).y.T
        np.testing.assert_allclose(ys[:, sample], expected, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "dopri5"},
        {"method": "dopri8"},
        {"method": "bosh3"},
        {"method": "rk4", "step_size": 0.03},
    ],
    ids=lambda options: options["method"],
)
def test_torchdiffeq_methods_agree_with_scipy(options):
    times = [0.5, 0.77, 1.3, 2.0]
    ys = solve(driven_pendulum, Y0, times, rtol=1e-7, atol=1e-7, **options).ys
    expected = scipy_solve(driven_pendulum, Y0[0], times).y.T
    np.testing.assert_allclose(ys[:, 0], expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("field", FIELDS)
def test_accuracy_costs_about_what_it_costs_dop853(field):
    """At everyday tolerances a fifth-order pair should stay near an eighth-order one."""
    times = [0, 8]
    exact = scipy_solve(field, Y0[0], times).y[:, -1]
    peers = [scipy_solve(field, Y0[0], times, tolerance=10.0**-digits) for digits in range(2, 10)]
    peer_digits = [-np.log10(np.abs(peer.y[:, -1] - exact).max()) for peer in peers]
    peer_log_cost = np.polynomial.Polynomial.fit(peer_digits, np.log([p.nfev for p in peers]), 1)

    for tolerance in (1e-4, 1e-5, 1e-6, 1e-7):
        solution = solve(field, Y0[:1], times, rtol=tolerance, atol=tolerance)
        error = np.abs(solution.ys[-1, 0].numpy() - exact).max()
        assert error < 100 * tolerance
        assert solution.nfe.item() < 1.5 * np.exp(peer_log_cost(-np.log10(error)))


def test_cost_grows_as_the_fifth_root_of_the_tolerance():
    """An error estimate that lacked its factor of the step size would give the fourth root."""
    loose, tight = (
        solve(driven_pendulum, Y0[:1], [0, 10], rtol=tolerance, atol=tolerance).nfe.item()
        for tolerance in (1e-7, 1e-11)
    )
    assert np.log(1e4) / np.log(tight / loose) == pytest.approx(5, abs=0.4)
