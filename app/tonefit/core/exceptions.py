"""The exception tree. Each class has an HTTP `status` and the stable `code` that clients match."""

from http import HTTPStatus
from typing import Any, ClassVar


class TonefitError(Exception):
    """Base class of every exception that Tonefit raises deliberately."""

    status: ClassVar[int] = 500
    code: ClassVar[str] = "internal_error"

    def to_dict(self) -> dict[str, Any]:
        """Return the members that a problem response and an `error` event have in common."""
        title = HTTPStatus(self.status).phrase
        return {"title": title, "status": self.status, "code": self.code, "detail": str(self)}


class ConfigurationError(TonefitError):
    """A setting, the database or a model file is unusable until the operator fixes it."""


class BadRequestError(TonefitError):
    """The request body is incomplete, or cannot be decoded."""

    status = 400
    code = "bad_request"


class UnauthorizedError(TonefitError):
    """The API key or token is missing, invalid or expired."""

    status = 401
    code = "unauthorized"


class ForbiddenError(TonefitError):
    """The token is valid, but for another user or scope."""

    status = 403
    code = "forbidden"


class NotFoundError(TonefitError):
    """The resource does not exist."""

    status = 404
    code = "not_found"


class UserNotFoundError(NotFoundError):
    code = "user_not_found"


class SampleNotFoundError(NotFoundError):
    code = "sample_not_found"


class MethodNotAllowedError(TonefitError):
    """The path does not support the request's method."""

    status = 405
    code = "method_not_allowed"


class RequestTimeoutError(TonefitError):
    """The client stopped sending the request body."""

    status = 408
    code = "request_timeout"


class ContentTooLargeError(TonefitError):
    """The input exceeds a limit on size, duration or channel count."""

    status = 413
    code = "content_too_large"


class AudioTooLongError(ContentTooLargeError):
    code = "audio_too_long"


class TooManyChannelsError(ContentTooLargeError):
    code = "too_many_channels"


class UnsupportedAudioError(TonefitError):
    """The file is not in a supported audio format."""

    status = 415
    code = "unsupported_audio"


class InvalidInputError(TonefitError):
    """A parameter, the user id or the content of the file is invalid."""

    status = 422
    code = "invalid_input"


class InvalidParameterError(InvalidInputError):
    code = "invalid_parameter"


class UnknownParameterError(InvalidInputError):
    code = "unknown_parameter"


class UnknownLabelError(InvalidInputError):
    code = "unknown_label"


class InvalidUserIdError(InvalidInputError):
    code = "invalid_user_id"


class InvalidBodyError(InvalidInputError):
    code = "invalid_body"


class IdempotencyConflictError(InvalidInputError):
    code = "idempotency_conflict"


class EmptyAudioError(InvalidInputError):
    code = "empty_audio"


class InvalidAudioError(InvalidInputError):
    code = "invalid_audio"


class NoSpeechError(InvalidInputError):
    code = "no_speech"


class SpeechTooShortError(InvalidInputError):
    code = "speech_too_short"


class MultipleChannelsError(InvalidInputError):
    code = "multiple_channels"


class ChannelNotFoundError(InvalidInputError):
    code = "channel_not_found"


class MultipleTracksError(InvalidInputError):
    code = "multiple_tracks"


class InvalidArchiveError(InvalidInputError):
    code = "invalid_archive"


class InvalidStreamError(InvalidInputError):
    code = "invalid_stream"


class StreamIdleError(InvalidInputError):
    code = "stream_idle"


class RateLimitError(TonefitError):
    """A user's tokens exceeded their request rate."""

    status = 429
    code = "rate_limited"


class ServiceUnavailableError(TonefitError):
    """The server is overloaded or stopping, or its database or disk is unavailable."""

    status = 503
    code = "service_unavailable"


class OverloadedError(ServiceUnavailableError):
    code = "overloaded"


class DatabaseUnavailableError(ServiceUnavailableError):
    code = "database_unavailable"


class StorageFullError(ServiceUnavailableError):
    code = "storage_full"


class ShuttingDownError(ServiceUnavailableError):
    code = "shutting_down"
