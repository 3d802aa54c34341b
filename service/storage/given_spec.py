"""Makes up for a missing `job.json` with the spec that the user gives, checked against the folder.

The job is queued at its checkpoint. Its worker then works out from the data what a prediction
needs beside the draws, and writes the report.
"""

import ast
import math
import re
import time
from typing import Any, cast

from bnode.data.arrays import DataError
from bnode.posterior.stores import Store
from bnode.service.database.tables import State
from bnode.service.routes.context import Service
from bnode.service.routes.validation import examine_for
from bnode.service.scheduling.admission import Admission
from bnode.service.settings import DRAWS, job_files
from bnode.service.storage.job_file import ENDING, RESULTS, JobFile, RecoveryError
from bnode.service.storage.unlisted_work import WrittenFile, read_header, with_unlisted_work
from bnode.spec.document import merge
from bnode.spec.presets import DEFAULT_TASK, task_name
from bnode.spec.section import SpecError

BEFORE_A_PAIR = re.compile(r",? (?=\w+=)")
WARNING = (
    "The job was recovered with a spec that was given by hand. Its predictions are right only if "
    "that is the spec of its draws."
)


def account_from_spec(service: Service, job_id: str, document: dict[str, Any]) -> JobFile:
    log_file = service.settings.log_file(job_id)
    log = log_file.read_text("utf-8", "replace") if log_file.exists() else ""
    # The log has the step size that the job chose for itself.
    if samplers := _logged(log, "Sampler"):
        document = document | {"sampler": next(filter(_has_step_size, samplers), samplers[0])}
    try:
        admission = examine_for(service, _with_prior_of_its_time(document))
    except (SpecError, DataError) as error:
        raise RecoveryError(f"The spec is refused. {error}") from None
    for environment in _logged(log, "Environment")[:1]:
        _check_inputs(admission, environment)
    files = service.settings.store.within(job_files(job_id))
    account = with_unlisted_work(files, JobFile(_new_row(admission), []), first_attempt=1)
    if not account.shards:
        raise RecoveryError("It has no draws with a checkpoint to vouch for them: submit it again.")
    first = account.shards[0]
    file = WrittenFile(0, first.attempt, f"{DRAWS}/{first.file_name}", first.size_bytes)
    _check_shapes(admission, read_header(files, file) or {})
    _check_step_size(admission, files, account.row["checkpoint"])
    return account.changed(state=State.QUEUED)


def _with_prior_of_its_time(document: dict[str, Any]) -> dict[str, Any]:
    """The releases that wrote no `job.json` gave a network's prior no fan-in, and a scale of 1."""
    if (
        task_name(document) != DEFAULT_TASK or "preset" in document
    ):  # Neither leaves its prior to that default.
        return document
    return cast(dict[str, Any], merge({"prior": {"fan_in": False}}, document))


def _check_step_size(admission: Admission, files: Store, checkpoint: dict[str, Any]) -> None:
    file = WrittenFile(0, 0, checkpoint["name"], checkpoint["size_bytes"])
    version = (read_header(files, file) or {}).get("__metadata__", {}).get("format_version")
    sampler = admission.resolved.spec.sampler
    if version == "1" and sampler.lacks_step_size:
        raise RecoveryError(
            "Its chains ran at a step size that neither its log nor the spec gives: add "
            "sampler.step_size, as the spec in any download of the job has it."
        )


def _new_row(admission: Admission) -> dict[str, Any]:
    nothing = dict.fromkeys((*RESULTS, *ENDING)) | {"step": 0, "attempt": 0, "warnings": [WARNING]}
    return nothing | admission.columns | {"request_sha256": "", "submitted_at": time.time()}


def _has_step_size(sampler: dict[str, Any]) -> bool:
    step_size = sampler.get("step_size")
    return bool(step_size.get("initial", True) if isinstance(step_size, dict) else step_size)


def _check_inputs(admission: Admission, environment: dict[str, Any]) -> None:
    """The seed and the data decide the splits, and with them the scaling of the inputs."""
    resolved = admission.resolved
    if (seed := environment["seed"]) != resolved.spec.run.seed:
        raise RecoveryError(f"Its log says that run.seed was {seed}: correct the spec.")
    if environment["dataset_sha256"] != resolved.dataset_sha256:
        raise RecoveryError("Its log names another data set: upload that one, or correct the spec.")


def _check_shapes(admission: Admission, header: dict[str, Any]) -> None:
    shapes = [tensor["shape"] for tensor in header.values() if "shape" in tensor]
    stored = shapes[0][0], sum(math.prod(shape[2:]) for shape in shapes)
    given = admission.resolved.spec.sampler.chains, admission.resolved.parameter_count
    if stored != given:
        raise RecoveryError(
            f"Its draws have {stored[0]} chains of {stored[1]:,} parameters, and the spec has "
            f"{given[0]} of {given[1]:,}: give the spec that the job was submitted with."
        )


def _logged(log: str, subject: str) -> list[dict[str, Any]]:
    """What a worker logged as a dict, or as a model's `name=value` pairs."""
    found = []
    for text in re.findall(rf"^\S+ \S+ INFO {subject}: (.*)$", log, re.MULTILINE):
        source = text if text.startswith("{") else f"dict({BEFORE_A_PAIR.sub(', ', text)})"
        try:
            found.append(_plain(ast.parse(source, mode="eval").body))
        except (SyntaxError, ValueError):
            continue  # A line that was cut short.
    return found


def _plain(node: ast.expr) -> Any:
    if isinstance(node, ast.Call):
        return {keyword.arg: _plain(keyword.value) for keyword in node.keywords}
    return ast.literal_eval(node)
