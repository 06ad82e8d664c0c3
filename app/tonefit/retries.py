"""Classify failed requests, and decide whether and when to retry them."""

import random
from contextlib import suppress

import httpx2

from tonefit.errors import ClientError, RefusedError, UnavailableError

_RETRYABLE_STATUSES = frozenset({408, 429, 502, 503, 504})
_INITIAL_DELAY_S = 0.2
_MAX_DELAY_S = 30


class RetryState:
    """The attempts of one request. Its methods raise the error of the last permitted attempt."""

    def __init__(self, server_url: str, max_retries: int) -> None:
        self._server_url = server_url
        self._max_retries = max_retries
        self._retry_count = 0
        # Whether the server may have executed an attempt whose response was lost.
        self._may_have_executed = False

    def handle_error(self, error: httpx2.TransportError) -> float:
        """Return the delay in seconds before the next attempt."""
        self._may_have_executed |= not isinstance(error, httpx2.ConnectError)
        return self._schedule_retry(create_connection_error(self._server_url, error))

    def handle_response(self, response: httpx2.Response) -> float | None:
        """Return the delay in seconds before the next attempt, or None to accept `response`."""
        if response.is_success:
            return None
        status, error = response.status_code, self._create_status_error(response)
        if status in _RETRYABLE_STATUSES:
            self._may_have_executed |= status > 500
            retry_after = response.headers.get("retry-after", "")
            return self._schedule_retry(error, int(retry_after) if retry_after.isdecimal() else 0)
        is_not_found = isinstance(error, RefusedError) and status == 404
        if is_not_found and self._may_have_executed and response.request.method == "DELETE":
            return None  # An earlier attempt deleted the resource.
        raise error

    def _schedule_retry(self, error: ClientError, min_delay_s: float = 0) -> float:
        if self._retry_count >= self._max_retries:
            raise error
        delay_s = max(_INITIAL_DELAY_S * 2.0**self._retry_count, min_delay_s)
        self._retry_count += 1
        # Jitter, so that the clients that an overload rejected do not retry simultaneously.
        return min(delay_s, _MAX_DELAY_S) * random.uniform(1, 1.5)  # noqa: S311

    def _create_status_error(self, response: httpx2.Response) -> ClientError:
        status = response.status_code
        detail, code = f"{self._server_url} responded {status} {response.reason_phrase}.", None
        is_problem = get_media_type(response) == "application/problem+json"
        if is_problem:
            with suppress(ValueError, LookupError, TypeError):
                problem = response.json()
                detail, code = problem["detail"], problem.get("code")
        if status in _RETRYABLE_STATUSES:
            return UnavailableError(detail, code)
        if not is_problem and (response.is_redirect or status in (404, 405, 501)):
            return create_wrong_server_error(self._server_url)
        return RefusedError(status, detail, code)


def create_connection_error(server_url: str, error: httpx2.RequestError) -> UnavailableError:
    cause = str(error).rstrip(".") or type(error).__name__
    return UnavailableError(f"No response from {server_url} ({cause}). Is the server running?")


def create_wrong_server_error(server_url: str) -> UnavailableError:
    return UnavailableError(f"The response from {server_url} is not Tonefit's. Check the URL.")


def get_media_type(response: httpx2.Response) -> str:
    return str(response.headers.get("content-type", "").partition(";")[0])
