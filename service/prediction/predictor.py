"""Keeps a process that predicts: starts it on first use, replaces it, and ends it when idle."""

import asyncio
import json
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from pydantic_core import to_json

from bnode.service.devices import CPU, Hardware
from bnode.service.settings import environment_without_token
from bnode.tasks import prediction as limits
from bnode.tasks.prediction import ANSWER_FILE, TASK_FILE, PredictionRequest, Refusal, RefusedError

ENTRY_POINT = "bnode.service.prediction.process"
IDLE_SECONDS = 600
# Only the end of a process gives back all of its GPU memory, which a job may want.
GPU_IDLE_SECONDS = 30


class Predictor:
    """Runs one task at a time, on the CPU with no GPU in sight, or on one GPU."""

    def __init__(self, gpu_uuid: str | None, home: Path | None = None) -> None:
        """Compiled kernels are cached in `home`, by default that of BNODE_HOME."""
        self._gpu_uuid, self._settings = gpu_uuid, {"BNODE_HOME": str(home)} if home else {}
        self._process: Process | None = None
        self._idling: asyncio.TimerHandle | None = None
        self._endings: set[asyncio.Task[int]] = set()
        self._turn, self._requests, self._closed = asyncio.Lock(), 0, False

    async def run(self, task: PredictionRequest, folder: Path) -> Path:
        """The answer's file. Cancelling this ends the work."""
        await asyncio.to_thread(lambda: (folder / TASK_FILE).write_bytes(to_json(task)))
        if self._requests > limits.WAITING_REQUESTS:
            message = f"{limits.WAITING_REQUESTS} predictions are waiting already: try again later."
            raise RefusedError(HTTPStatus.TOO_MANY_REQUESTS, message)
        self._requests += 1
        try:
            async with self._turn, asyncio.timeout(task.seconds):
                reply = await self._ask(folder)
        except TimeoutError:
            raise RefusedError(
                HTTPStatus.GATEWAY_TIMEOUT,
                f"The prediction was stopped after {task.seconds:g} s: send fewer examples, or "
                "select fewer draws with thin.",
            ) from None
        finally:
            self._requests -= 1
        if reply.strip():
            raise RefusedError(**dict(Refusal.model_validate_json(reply)))
        return folder / ANSWER_FILE

    async def close(self) -> None:
        self._closed = True
        self._end()
        await asyncio.gather(*self._endings)

    async def _ask(self, folder: Path) -> bytes:
        if self._idling:
            self._idling.cancel()
        reply = await self._exchange(folder)
        if not reply and (folder / TASK_FILE).exists():  # It had died before it took this task.
            reply = await self._exchange(folder)
        if not reply:
            raise RefusedError(
                HTTPStatus.SERVICE_UNAVAILABLE,
                "The predictor ended before it had answered, as when memory runs out or the server "
                "stops: try again, perhaps with fewer examples. The server's log may say more.",
            )
        idle_seconds = GPU_IDLE_SECONDS if self._gpu_uuid else IDLE_SECONDS
        self._idling = asyncio.get_running_loop().call_later(idle_seconds, self._end)
        return reply

    async def _exchange(self, folder: Path) -> bytes:
        """The reply, or nothing. A process that has not replied is never asked again."""
        reply = b""
        try:
            if not self._closed:
                running = self._process = self._process or await self._start()
                assert running.stdin is not None
                assert running.stdout is not None
                running.stdin.write(f"{json.dumps(str(folder))}\n".encode())
                reply = await running.stdout.readline()
            return reply
        finally:
            if not reply:
                self._end()

    async def _start(self) -> Process:
        visible = {"CUDA_VISIBLE_DEVICES": self._gpu_uuid or ""}
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", ENTRY_POINT, "cuda" if self._gpu_uuid else CPU),
            stdin=PIPE,
            stdout=PIPE,
            env=environment_without_token() | self._settings | visible,
            start_new_session=True,  # Ctrl-C is for the server, which then ends this in good order.
        )

    def _end(self) -> None:
        running, self._process = self._process, None
        if running and running.returncode is None:
            with suppress(ProcessLookupError):
                running.kill()
            self._endings.add(ending := asyncio.create_task(running.wait()))
            ending.add_done_callback(self._endings.discard)


class Predictors:
    """One for each device."""

    def __init__(self, hardware: Hardware, home: Path | None = None) -> None:
        self._hardware = hardware
        self._by_device = {
            name: Predictor(hardware.gpus.get(name), home) for name in (CPU, *hardware.gpus)
        }

    def on(self, device: str) -> Predictor:
        return self._by_device[self._hardware.candidates(device)[0]]

    async def close(self) -> None:
        await asyncio.gather(*(predictor.close() for predictor in self._by_device.values()))
