"""Keeps a process that predicts: starts it on first use, replaces it, and ends it when idle."""

import asyncio
from http import HTTPStatus
from pathlib import Path
from typing import Any

from bnode.service.devices import CPU, Hardware
from bnode.service.processes.helper import HelperError, HelperProcess
from bnode.tasks import prediction as limits
from bnode.tasks.prediction import (
    ANSWER_FILE,
    Question,
    Refusal,
    RefusedError,
)

ANSWER = "bnode.service.prediction.answer:answer"
IDLE_SECONDS = 600
# Only the end of a process gives back all of its GPU memory, which a job may want.
GPU_IDLE_SECONDS = 30


class Predictor:
    """Answers one request at a time, on one GPU, or on the CPU with no GPU visible."""

    def __init__(self, gpu_uuid: str | None, home: Path | None = None) -> None:
        """Compiled kernels are cached in `home`, which is BNODE_HOME by default."""
        self._device = "cuda" if gpu_uuid else CPU
        self._environment = {"CUDA_VISIBLE_DEVICES": gpu_uuid or ""}
        if home:
            self._environment["BNODE_HOME"] = str(home)
        self._helper: HelperProcess | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._closing: set[asyncio.Future[None]] = set()
        self._lock, self._requests, self._closed = asyncio.Lock(), 0, False

    async def run(self, request: Question, folder: Path) -> Path:
        """Returns the JSON file of the answer, in `folder`, which holds the request's inputs.

        Raises a RefusedError if there is no answer. Cancelling this ends the work.
        """
        if self._requests > limits.WAITING_REQUESTS:
            message = f"{limits.WAITING_REQUESTS} predictions are waiting already: try again later."
            raise RefusedError(HTTPStatus.TOO_MANY_REQUESTS, message)
        self._requests += 1
        try:
            async with self._lock, asyncio.timeout(request.seconds):
                refusal = await self._ask(request, folder)
        except TimeoutError:
            raise RefusedError(
                HTTPStatus.GATEWAY_TIMEOUT,
                f"The prediction was stopped after {request.seconds:g} s: send fewer examples, or "
                "select fewer draws with thin.",
            ) from None
        except HelperError:
            raise RefusedError(
                HTTPStatus.SERVICE_UNAVAILABLE,
                "The predictor ended before it had answered, as when memory runs out or the server "
                "stops: try again, perhaps with fewer examples. The server's log may say more.",
            ) from None
        finally:
            self._requests -= 1
        if refusal:
            raise RefusedError(**dict(Refusal.model_validate(refusal)))
        return folder / ANSWER_FILE

    async def close(self) -> None:
        """Ends the process, and refuses the requests that are under way or come later."""
        self._closed = True
        self._end_process()
        await asyncio.gather(*self._closing)

    async def _ask(self, request: Question, folder: Path, *, retry: bool = True) -> Any:
        if self._closed:
            raise HelperError("closed")
        if self._idle_timer:
            self._idle_timer.cancel()
        self._helper = self._helper or HelperProcess(ANSWER, environment=self._environment)
        try:
            refusal = await self._helper.call_async(request, folder, self._device)
        except BaseException as error:
            self._end_process()
            # A request that may itself have killed the process is not tried again.
            if retry and isinstance(error, HelperError) and not error.began:
                return await self._ask(request, folder, retry=False)
            raise
        idle_seconds = IDLE_SECONDS if self._device == CPU else GPU_IDLE_SECONDS
        self._idle_timer = asyncio.get_running_loop().call_later(idle_seconds, self._end_process)
        return refusal

    def _end_process(self) -> None:
        helper, self._helper = self._helper, None
        if helper:
            closing = asyncio.get_running_loop().run_in_executor(None, helper.close)
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)


class Predictors:
    """One predictor for each device."""

    def __init__(self, hardware: Hardware, home: Path | None = None) -> None:
        self._hardware = hardware
        self._by_device = {
            name: Predictor(hardware.gpus.get(name), home) for name in (CPU, *hardware.gpus)
        }

    def on(self, device: str) -> Predictor:
        """The predictor for a name such as `cpu` or `cuda:1`. Raises a NoSuchDeviceError."""
        return self._by_device[self._hardware.candidates(device)[0]]

    async def close(self) -> None:
        await asyncio.gather(*(predictor.close() for predictor in self._by_device.values()))
