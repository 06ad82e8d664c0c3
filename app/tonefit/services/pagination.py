"""Cursor pagination. A cursor is a text key in URL-safe base64."""

from base64 import b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise

from tonefit.answers import Page
from tonefit.core.exceptions import InvalidParameterError


def paginate_rows[Row](
    rows: Sequence[Row], limit: int, cursor_key: Callable[[Row], object]
) -> Page[Row]:
    """Return the first `limit` of `rows`. If there are more, the last one gives the cursor."""
    if len(rows) <= limit:
        return Page(rows, None)
    cursor = urlsafe_b64encode(str(cursor_key(rows[limit - 1])).encode())
    return Page(rows[:limit], cursor.decode().rstrip("="))


def decode_cursor[Key](cursor: str, parse_key: Callable[[str], Key]) -> Key:
    """Return the key in `cursor`. `parse_key` raises ValueError for an invalid one."""
    try:
        return parse_key(b64decode(cursor + "=" * (-len(cursor) % 4), "-_", validate=True).decode())
    except ValueError:
        raise InvalidParameterError(
            f"Invalid `cursor` {cursor[:40]!r}: expected the `next` value of the previous page."
        ) from None


def parse_text_key(text: str) -> str:
    if "\0" in text:  # Postgres rejects a NUL character in a parameter.
        raise ValueError(text)
    return text


def parse_position(text: str) -> int:
    if not 0 <= int(text) < 2**31:
        raise ValueError(text)
    return int(text)


def encode_deltas(positions: Iterable[int]) -> str:
    """Encode `positions` by their differences, so that 1,000 of them fit in a URL."""
    return " ".join(str(later - earlier) for earlier, later in pairwise([0, *sorted(positions)]))


def decode_deltas(text: str) -> set[int]:
    return set(accumulate(map(parse_position, text.split())))
