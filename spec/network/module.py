"""The spec of `bnode.sample`, which has a user's own module in place of a list of layers."""

from typing import ClassVar, Literal

from bnode.spec.dataset import Data
from bnode.spec.job import RunRequest
from bnode.spec.network.estimate import VALUE_BYTES
from bnode.spec.network.job import Settings
from bnode.spec.network.model import Likelihood, Prior
from bnode.spec.network.tuning import Traits
from bnode.spec.sampling import AnySampler
from bnode.spec.section import Section

DEFAULTS = {"prior": {}, "run": {"steps": 4000}}
DEFAULT_SAMPLER = {"type": "baoa", "chains": 4}


class ModuleRequest(Section):
    """The arguments of `bnode.sample` that are sections of a spec."""

    data: Data
    likelihood: Likelihood | None = None
    prior: Prior
    sampler: AnySampler
    run: RunRequest


class ModuleInfo(Section):
    """How the module is called. Its code is never stored."""

    name: str
    """The name of its class."""
    input_shape: list[int]
    """The shape of one example, which may be empty."""
    input_dtype: str
    """The name of the torch type in which it takes its inputs."""
    example_values: int = 1
    """How many numbers its layers give for one example."""
    fixed_sha256: str = ""
    """The hash of its frozen parameters, and of the buffers that no draw holds."""

    @property
    def traits(self) -> Traits:
        """Enough to predict with. Backward holds about as much again as the layers give."""
        return Traits(2 * self.example_values, VALUE_BYTES * self.example_values)


class ModuleSpec(Settings):
    task: Literal["module"] = "module"
    module: ModuleInfo

    scaling_advice: ClassVar[str] = "standardise the data"
    validation_advice: ClassVar[str] = "pass validation=(x, y)"
