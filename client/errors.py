"""What the client raises."""

import httpx

from bnode.service.redaction import redact

PROXY_FAILURES = (httpx.codes.BAD_GATEWAY, httpx.codes.GATEWAY_TIMEOUT)


class ClientError(RuntimeError):
    """A request that could not be made, or an answer that did not arrive whole."""

    is_outage = False
    """Whether the server or its database is away for now, so that another try may succeed."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class DisconnectedError(ClientError):
    """The server could not be reached, or the connection broke."""

    is_outage = True


class ApiError(ClientError):
    """The server refused the request. The message is its explanation, unless another is given."""

    def __init__(self, response: httpx.Response, message: str | None = None) -> None:
        problem = {}
        if response.headers.get("Content-Type") == "application/problem+json":
            response.read()
            problem = response.json()
        hint = "is that a bnode server?"
        if response.status_code in PROXY_FAILURES:
            hint = "a proxy there cannot reach the server. Is `bnode serve` running behind it?"
        unexplained = f"{response.url} answered {response.status_code}: {hint}"
        super().__init__(message or problem.get("detail", unexplained))
        self.status: int = response.status_code
        self.is_outage = self.status in (*PROXY_FAILURES, httpx.codes.SERVICE_UNAVAILABLE)
        self.errors: list[dict[str, str]] = problem.get("errors", [])
        """The `field` and `message` of each mistake in the request."""
