"""The values of the routes' `max_body_size`."""

from tonefit.core.exceptions import ContentTooLargeError

# A body may exceed the limit on its content by this, for a multipart form's headers and fields.
FORM_OVERHEAD_BYTES = 10_000

JSON_BODY_BYTES = 64_000 + FORM_OVERHEAD_BYTES
CLIP_BODY_BYTES = 25_000_000 + FORM_OVERHEAD_BYTES
FILE_BODY_BYTES = 4 * 2**30 + FORM_OVERHEAD_BYTES

_MESSAGES = {
    JSON_BODY_BYTES: "The body exceeds the limit of 64 KB for a request without a file.",
    CLIP_BODY_BYTES: "The upload exceeds the limit of 25 MB. Send one utterance, or compress it.",
    FILE_BODY_BYTES: "The upload exceeds the limit of 4 GiB. Compress it, or send it in parts.",
}


def create_size_error(max_body_size: int) -> ContentTooLargeError:
    default_message = f"The body exceeds the limit of {max_body_size:,} bytes."
    return ContentTooLargeError(_MESSAGES.get(max_body_size, default_message))
