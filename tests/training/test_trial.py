"""The trial step and the doctor, with layers that are broken in the usual ways."""

import pytest
import torch
from torch import nn

from bnode.spec import CustomLayer
from bnode.spec.network.layers import registry
from bnode.spec.network.presets import ODENET_MODEL, REFERENCE_MODEL
from bnode.tasks.network.trial import trial_step
from bnode.training.checks import doctor
from bnode.training.checks.environment import open_device
from bnode.training.failures import JobError
from tests.devices import ON_EACH_DEVICE
from tests.training.jobs import BUILT_IN, LOGITS, POOLED, ode_model, small_spec


def register(monkeypatch, forward):
    class Module(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(1))

    class Broken(CustomLayer):
        examples = (({}, (3,)),)

        def build(self, shape):
            return Module()

    Module.forward = forward
    monkeypatch.setitem(registry.BUILT_IN, "broken", Broken)


def try_model(model, device="cpu"):
    spec = small_spec(model=model)
    trial_step(spec, BUILT_IN.describe(spec.data), open_device(device))


def out_of_memory(module, values):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has")


@ON_EACH_DEVICE
@pytest.mark.parametrize("model", [REFERENCE_MODEL, ODENET_MODEL], ids=["reference", "odenet"])
def test_a_sound_model_passes_and_no_global_generator_is_touched(model, device):
    before = torch.get_rng_state()
    try_model(model, device)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("forward", "words"),
    [
        (
            lambda module, values: values[:, :2] * module.weight,
            r"layers\[0\] returned \[2\].*\[49\]",
        ),
        (lambda module, values: values, r"layers\[0\]\.weight gets no gradient"),
        (lambda module, values: values.missing, r"in model\.layers\[2\]\.layers\[0\].*missing"),
        (out_of_memory, r"GPU memory .* in model\.layers\[2\]\.layers\[0\].*2\.1 GB.*batch_size"),
        (lambda module, values: (values * module.weight).exp().add_(1), "the backward pass"),
    ],
    ids=["shape", "unused", "crash", "memory", "backward"],
)
def test_a_broken_layer_is_named_before_any_data_is_read(monkeypatch, forward, words):
    register(monkeypatch, forward)
    with pytest.raises(JobError, match=words):
        try_model(
            {"layers": [*POOLED, {"type": "residual", "layers": [{"type": "broken"}]}, LOGITS]}
        )


@ON_EACH_DEVICE
def test_a_kernel_is_never_given_values_that_it_would_misread(monkeypatch, device):
    register(monkeypatch, lambda module, values: (values * module.weight).double())
    block = {"type": "ode", "field": [{"type": "dense", "units": 49}]}
    with pytest.raises(JobError, match=r"layers\[3\] was given torch\.float64.*float32"):
        try_model({"layers": [*POOLED, {"type": "broken"}, block, LOGITS]}, device)


def test_an_engine_that_the_device_lacks_is_named():
    with pytest.raises(JobError, match=r"layers\[3\]\.solver\.engine.*NVIDIA GPU"):
        try_model(ode_model(engine="fused"))


def test_the_doctor_finds_a_layer_that_computes_wrongly(monkeypatch):
    register(monkeypatch, lambda module, values: values * module.weight * values.element_size())
    faults = [finding for finding in doctor.examine() if finding.status == "fault"]
    assert faults[0].subject == "broken on cpu"
    assert all("broken" in fault.subject and "off by 0.5" in fault.detail for fault in faults)


def test_the_doctor_says_what_to_mend_when_torch_cannot_use_the_gpu(monkeypatch):
    monkeypatch.setattr(doctor, "driver_version", lambda: "470.1")
    monkeypatch.setattr(doctor.pynvml, "nvmlDeviceGetCount", lambda: 0)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    (fault,) = [finding for finding in doctor.examine() if finding.status == "fault"]
    assert fault.subject == "CUDA"
    assert "suits the driver" in fault.detail


def test_the_doctor_tries_the_dynamics_kernels(monkeypatch):
    def finding():
        return next(each for each in doctor.examine() if each.subject == "dynamics kernels")

    assert finding().status == "ok"
    monkeypatch.setattr(doctor.dynamics, "CASES", {"Rodas5P": doctor.dynamics.CASES["Rodas5P"]})
    monkeypatch.setattr(doctor.dynamics.PlainModel, "log_density", lambda _, x: x.sum())
    assert finding().detail.startswith("The gradient of Rodas5P is off")
