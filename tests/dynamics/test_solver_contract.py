"""The solvers' contract, for the compiled interpreter. Dense fields are assembled into programs.

It works in float64, so the tests of float32's limits have counterparts of their own.
"""

import numpy as np
import pytest
import torch

from bnode.solvers import NonFiniteError, Solution, StepUnderflowError
from bnode.solvers import solve as solve_plainly
from bnode.solvers.dynamics import course
from bnode.solvers.dynamics.forcing import Forcing
from bnode.solvers.dynamics.program import Assembler, Op, dense_places
from bnode.solvers.dynamics.schedule import DOSE, Schedule
from bnode.solvers.dynamics.system import Method, System, Tape
from bnode.solvers.errors import Status, failure
from bnode.solvers.options import Options
from tests.solvers.fields import (
    assert_all_close,
    gradients,
    growth,
    noise,
    random_field,
    written_field,
)
from tests.solvers.tableaus import BS3, RK4
from tests.solvers.test_contract import *  # noqa: F403
from tests.solvers.test_contract_failures import (  # noqa: F401
    test_a_non_finite_initial_state_is_named,
    test_a_non_finite_weight_is_named_before_its_symptoms,
    test_a_trial_step_that_overflows_is_retried_and_spoils_no_gradient,
    test_the_step_limit_allows_exactly_that_many_tries,
    test_the_step_limit_holds_in_both_directions,
)


def assemble(field, first_time, direction):
    """The program, and its values as a function of the weights. Its time runs forward from 0."""
    assembler = Assembler(field.widths[0], inputs=0)
    values, sign = torch.tensor([first_time, direction, 0], dtype=torch.float64), assembler.load(1)
    time = assembler.apply(Op.MULTIPLY, assembler.time, sign)
    time = assembler.apply(Op.ADD, assembler.load(0), time)
    registers = assembler.gather([*assembler.states, *[time] * field.time_input])
    for layer in field:
        places = np.concatenate(dense_places(len(registers), layer.out_features, 0), axis=None)
        registers = assembler.dense(registers, layer.out_features, len(values))
        weights = torch.cat([layer.weight.flatten(), layer.bias]).double()
        values = torch.cat([values, weights[places.argsort()]])
        if layer.activation != "none":
            registers = assembler.apply_to_each(Op[layer.activation.upper()], registers)
    return assembler.finish([assembler.apply(Op.MULTIPLY, r, sign) for r in registers]), values


def plain_course(times, states, spare):
    """A schedule and a course with no doses or inputs. The value at `spare` may be written to."""
    nothing = Assembler(states, inputs=0).finish([])
    schedule = Schedule.of(nothing, np.full(states, spare), np.zeros(states, np.int64), events=1)
    ranks, doses = np.zeros(len(times), np.int64), np.zeros(0, DOSE)
    return schedule, course.Course(Forcing.through([]), times, ranks, doses, np.zeros((0, 0, 4)))


class Solve(torch.autograd.Function):
    @staticmethod
    def forward(context, y0, values, system, times, tape, fail):
        ys, values = np.empty((len(times), len(y0))), values.detach().numpy()
        tape.state[:], given = y0.detach().numpy(), (system, *plain_course(times, len(y0), 2))
        if status := course.solve(*given, values, ys, tape):
            fail(Status(status), tape.progress[0]["time"])
        context.kept = given, values, tape
        return torch.from_numpy(ys)

    @staticmethod
    def backward(context, to_ys):
        given, values, tape = context.kept
        to_values = np.zeros_like(values)
        course.solve_backward(*given, values, to_ys.contiguous().numpy(), tape, to_values)
        return torch.tensor(tape.grad_state), torch.tensor(to_values), *[None] * 4


class Interpreter:
    name, device = "numba", "cpu"

    def __call__(self, field, y0, times, **options):
        times, options = np.array(list(map(float, times))), Options(**options)
        direction = np.sign(times[-1] - times[0])
        program, values = assemble(field, times[0], direction)
        method = Method.STIFF if options.rosenbrock else Method.EXPLICIT
        limits = options.rtol, np.full(y0.shape[1], options.atol), options.max_steps
        system = System.of(program, 0, *limits, method)
        system = system._replace(step_size=float(options.step_size or 0))
        tableau = Options().tableau if options.rosenbrock else options.tableau
        tapes = [Tape.for_solves(system, len(times), adjoint=True, tableau=tableau) for _ in y0]
        ys = []
        for sample, tape in enumerate(tapes):

            def fail(status, elapsed, sample=sample):
                where = {"sample": sample, "time": times[0] + direction * elapsed}
                raise failure(status, field=field, y0=y0, max_steps=options.max_steps, **where)

            elapsed = abs(times - times[0])
            ys.append(Solve.apply(y0[sample].double(), values, system, elapsed, tape, fail))
        counts = [
            torch.tensor([tape.progress[0][name] for tape in tapes], dtype=torch.int32)
            for name in ("calls", "accepted", "rejected")
        ]
        return Solution(torch.stack(ys, dim=1).to(y0.dtype), *counts, self.name, "it is tested")


@pytest.fixture
def engine():
    return Interpreter()


@pytest.fixture
def per_sample_engine():
    return Interpreter()


@pytest.mark.parametrize("method", ["tsit5", BS3], ids=["tsit5", "bs3"])
@pytest.mark.parametrize("activation", ["tanh", "relu", "sigmoid", "softplus", "silu"])
def test_it_takes_the_plain_engines_steps_and_has_its_gradients(engine, activation, method):
    field = random_field((3, 21, 9, 3), (activation, activation, "none")).double()
    y0, times = noise(2, 3).double().requires_grad_(), [0, 0.3, 0.31, 1.2, 2]
    # About a kink, even a rounding error changes the steps that one engine chooses.
    options = {"step_size": 0.1} if activation == "relu" else {"rtol": 1e-5}
    ours = engine(field, y0, times, method=method, **options)
    plain = solve_plainly(field, y0, times, method=method, **options, engine="torch")
    assert torch.equal(ours.nfe, plain.nfe)
    assert_all_close([ours.ys], [plain.ys], 1e-8)
    assert_all_close(gradients(ours.ys, y0, field), gradients(plain.ys, y0, field), 1e-7)


@pytest.mark.parametrize("activation", ["tanh", "relu", "sigmoid", "softplus", "silu"])
def test_its_stiff_steps_and_their_gradients_are_those_of_autograd(engine, activation):
    field = random_field((3, 7, 1, 3), (activation, activation, "none"), time_input=True).double()
    y0, options = noise(2, 3).double().requires_grad_(), {"method": "rodas5p", "step_size": 0.5}
    ours, plain = (solver(field, y0, [0, 1], **options) for solver in (engine, solve_plainly))
    assert_all_close([ours.ys], [plain.ys], 1e-10)
    assert_all_close(gradients(ours.ys, y0, field), gradients(plain.ys, y0, field), 1e-9)


def test_it_has_the_order_of_the_tableau_that_it_is_given(engine):
    y0 = torch.ones(1, 1).double()
    ends = [engine(growth(1.0), y0, [0, 1], method=BS3, step_size=h).ys[-1] for h in (0.02, 0.01)]
    coarse, fine = (abs(end.item() - np.e) for end in ends)
    assert np.log2(coarse / fine) == pytest.approx(3, abs=0.05)


def test_another_tableau_stops_at_the_kinks_of_a_term_of_time():
    """The rate |t - 0.7| is a line on either side, where every step is exact."""
    assembler = Assembler(1, inputs=0)
    shifted = assembler.apply(Op.SUBTRACT, assembler.time, assembler.load(0))
    field = assembler.finish([assembler.apply(Op.ABS, shifted)])
    system = System.of(field, 0, 0.1, np.full(1, 0.1), 100, Method.EXPLICIT)
    tape, ys = Tape.for_solves(system, 1, adjoint=False, tableau=BS3), np.zeros((1, 1))
    assert not course.solve(
        system, *plain_course(np.array([2.0]), 1, 1), np.array([0.7, 0]), ys, tape
    )
    assert ys.item() == pytest.approx((0.7**2 + 1.3**2) / 2, abs=1e-10)


def test_a_tableau_with_two_stages_at_one_time_is_refused(engine):
    with pytest.raises(ValueError, match="classical has two stages at one time"):
        engine(growth(1.0), torch.ones(1, 1), [0, 1], method=RK4)


@pytest.mark.parametrize("options", [{}, {"step_size": 0.1}], ids=["adaptive", "fixed"])
def test_an_overflow_of_float64_names_its_sample_and_time(engine, options):
    y0 = torch.tensor([[0.0], [1e305]], dtype=torch.float64)
    with pytest.raises(NonFiniteError, match="for sample 1") as caught:
        engine(growth(1.0), y0, [0, 10], **options)
    assert 4 < caught.value.time < 7.6  # The exact solution overflows at t = 7.49.


def test_a_jump_too_sharp_for_float64_is_an_underflow_where_it_happens(engine):
    jump = written_field(
        ([[0.0, 2.0**90]], [-(2.0**90)], "tanh"), ([[2.0**59]], [2.0**59], "none"), time_input=True
    )
    with pytest.raises(StepUnderflowError) as caught:
        engine(jump, torch.zeros(1, 1), [0, 2], rtol=1e-6)
    assert 0.999 < caught.value.time <= 1
