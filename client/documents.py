"""The API's documents. They are plain dictionaries, to which later releases may add keys."""

from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

Document = dict[str, Any]
State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Label = bool | int | float | str
Columns = dict[str, list[int | float | None]]

ACTIVE_STATES = ("queued", "running")


class Worker(TypedDict):
    host: str
    pid: int


class Job(TypedDict):
    """A job as the server last saw it. Its times are ISO 8601 text, in UTC."""

    id: str
    name: str
    state: State
    waiting_for: str | None
    attempt: int
    step: int
    total_steps: int
    checkpoint_step: int | None
    draws: int
    device: str | None
    engine: str | None
    engine_reason: str | None
    worker: Worker | None
    gpu_share_bytes: int | None
    error: str | None
    failure: Literal["memory", "solve", "diverged"] | None
    crashes: int
    warnings: list[str]
    submitted_at: str
    started_at: str | None
    cancel_requested_at: str | None
    finished_at: str | None
    spec: Document


class Event(NamedTuple):
    id: int
    kind: str
    """`state`, `warning` or `progress`. Later releases may add kinds."""
    data: Document


class Metrics(TypedDict):
    """Each metric's `values` at the steps. Thinned ones have their buckets' `low` and `high`."""

    step: list[int]
    values: Columns
    low: NotRequired[Columns]
    high: NotRequired[Columns]


class Finding(TypedDict):
    code: str
    status: str
    message: str
    advice: str


class Verdict(TypedDict):
    status: str
    summary: str
    findings: list[Finding]


class Report(TypedDict):
    """`scope` to `residuals` are None until the first report. A kind of job may add keys."""

    id: str
    name: str
    state: State
    draws: int
    final: bool
    scope: Document | None
    verdict: Verdict | None
    scores: dict[str, Document] | None
    scored_draws: int | None
    scored_thin: int | None
    diagnostics: Document | None
    parameters: dict[str, Document] | None
    trajectories: list[Document] | None
    terms: list[Document] | None
    loo: Document | None
    residuals: dict[str, Document] | None
    divergences: list[Document]
    warnings: list[str]
    environment: Document | None


class Layer(TypedDict):
    place: str
    type: str
    input_shape: list[int]
    output_shape: list[int]
    parameter_count: int


class Validation(TypedDict):
    spec: Document
    splits: dict[str, int]
    classes: list[Label] | None
    input_names: list[str] | None
    series: int | None
    doses: int | None
    start: str | None
    layers: list[Layer]
    choices: dict[str, str]
    parameter_count: int
    total_steps: int
    draws: int
    devices: list[str]
    gpu_memory_bytes: int
    disk_bytes: int
    warnings: list[str]


class SourceFile(TypedDict):
    name: str
    bytes: int
    sha256: str


class Column(TypedDict):
    name: str
    type: Literal["number", "boolean", "date", "text"]
    missing: int
    first_missing: str | None


class Dataset(TypedDict):
    id: str
    name: str
    built_in: bool
    format: str | None
    uploaded_at: str | None
    sha256: str | None
    files: list[SourceFile]
    options: Document
    splits: dict[str, int]
    input_shape: list[int] | None
    input_dtype: str | None
    classes: list[Label] | None
    class_counts: list[int] | None
    target: str | None
    target_size: int | None
    columns: list[Column] | None
    guesses: list[str]
    problem: str | None


class Token(TypedDict):
    name: str
    read_only: bool
    created_at: str


class NewToken(Token):
    token: str
