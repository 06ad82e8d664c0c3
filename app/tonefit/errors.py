"""The exceptions that the client raises."""


class ClientError(Exception):
    """Base class. `code` is the server's stable error code, or None if it sent no problem."""

    code: str | None = None


class RefusedError(ClientError):
    """The server rejected the request, and a retry would fail too. `detail` names the cause."""

    def __init__(self, status: int, detail: str, code: str | None = None) -> None:
        super().__init__(status, detail)
        self.status = status
        self.detail = detail
        self.code = code

    def __str__(self) -> str:
        return self.detail


class UnavailableError(ClientError):
    """After the last retry, the server is unreachable or overloaded, or is not Tonefit."""

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code
