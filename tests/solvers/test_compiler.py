"""NVRTC needs no GPU, so these run wherever CUDA's Python packages exist."""

import shutil
import sys
from itertools import cycle

import pytest

from bnode.solvers.dense import ACTIVATIONS
from bnode.solvers.engines.fused.tiled import plan as tiled
from bnode.solvers.engines.fused.vector import plan
from bnode.solvers.engines.fused.vector.plan import plan_field
from bnode.solvers.methods.tsit5 import TSIT5
from bnode.solvers.runtime import nvrtc
from tests.solvers.fields import SHAPES
from tests.solvers.layered_fields import layered_field

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed on Linux only")

KERNELS = (b"pack_weights", b"solve_forward", b"solve_backward", b"weight_gradients")
SMALL = plan_field(*SHAPES["scalar"])


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("BNODE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def sources(tmp_path, monkeypatch):
    folder = shutil.copytree(plan.SOURCE_FOLDER, tmp_path / "sources")
    monkeypatch.setattr(plan, "SOURCE_FOLDER", folder)
    return folder


@pytest.fixture
def compilations(monkeypatch):
    """Replaces the compiler with one whose every image differs, and lists them."""
    images = []

    def compile_quickly(files, architecture):
        images.append(f"image {len(images)}".encode())
        return images[-1]

    monkeypatch.setattr(nvrtc, "_compile", compile_quickly)
    return images


def test_the_shapes_cover_every_depth_and_activation():
    assert {len(names) for _, names, _ in SHAPES.values()} == {1, 2, 3, 4}
    assert {name for _, names, _ in SHAPES.values() for name in names} == set(ACTIVATIONS)


@pytest.mark.parametrize("architecture", [75, 90])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_kernel_compiles(shape, architecture):
    image = nvrtc.kernel_image(plan_field(*SHAPES[shape]), architecture)
    assert image.startswith(b"\x7fELF")
    assert all(name in image for name in KERNELS)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_plan_without_a_tape_compiles_without_the_adjoint(shape):
    image = nvrtc.kernel_image(plan_field(*SHAPES[shape], taped=False), 90)
    assert [name for name in KERNELS if name in image] == [b"pack_weights", b"solve_forward"]


@pytest.mark.parametrize(
    ("name", "architecture"), [*zip(cycle(["ragged", "scalar"]), (75, 80, 86, 89, 90, 100, 120))]
)
def test_the_tiled_kernels_compile_for_every_generation(name, architecture):
    field, (channels, *image) = layered_field(name)
    given = field.describe(channels), tuple(image), TSIT5, plan.LEAST_SHARED_BYTES
    program = tiled.plan_field(*given, taped=True, exact=architecture % 3 == 0)
    assert all(kernel in nvrtc.kernel_image(program, architecture) for kernel in KERNELS)


@pytest.mark.parametrize("architecture", [80, 86, 89, 100, 120])
def test_the_vector_kernels_compile_for_every_generation(architecture):
    assert all(kernel in nvrtc.kernel_image(SMALL, architecture) for kernel in KERNELS)


def test_a_gpu_newer_than_nvrtc_gets_ptx():
    image = nvrtc.kernel_image(SMALL, 990)
    assert all(b".entry " + name in image for name in KERNELS)
    assert image.endswith(b"\0")


def test_a_compile_error_shows_the_log_and_is_not_cached(home, sources):
    (sources / "pack.cu").write_text("#error a broken kernel")
    with pytest.raises(nvrtc.CompileError, match="a broken kernel"):
        nvrtc.kernel_image(SMALL, 90)
    assert not home.exists()


def test_the_second_request_is_read_from_disk(home, compilations):
    assert nvrtc.kernel_image(SMALL, 90) == nvrtc.kernel_image(SMALL, 90)
    assert [path.read_bytes() for path in (home / "kernels").iterdir()] == compilations


def test_another_field_gpu_or_source_is_compiled_anew(home, sources, compilations):
    nvrtc.kernel_image(SMALL, 90)
    nvrtc.kernel_image(SMALL, 75)
    nvrtc.kernel_image(plan_field((1, 1), ("relu",), False), 90)
    (sources / "tape.cuh").write_text("// edited")
    nvrtc.kernel_image(SMALL, 90)
    assert len(compilations) == 4


def test_an_unwritable_cache_is_only_a_warning(home, compilations):
    home.write_text("a file, where a folder should be")
    with pytest.warns(UserWarning, match="BNODE_HOME"):
        assert nvrtc.kernel_image(SMALL, 90) == compilations[0]
