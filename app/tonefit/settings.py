"""Settings, read from `TONEFIT_*` environment variables."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from platformdirs import user_cache_path
from pydantic import (
    AfterValidator,
    AnyUrl,
    BeforeValidator,
    Field,
    FilePath,
    HttpUrl,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from tonefit.core.credentials import get_default_data_dir
from tonefit.core.emotions import DEFAULT_EMOTIONS, parse_emotion_names
from tonefit.core.exceptions import ConfigurationError

BUNDLED_CORPUS_PATH = Path(__file__).parent / "data" / "corpus.npz"

_WEBHOOK_SECRET_PATTERN = re.compile(r"(whsec_)?([A-Za-z0-9+/]{4}){8,}([A-Za-z0-9+/]{2,3}={0,2})?")


def _split_commas(value: object) -> object:
    if isinstance(value, str):
        return tuple(part.strip() for part in value.split(",") if part.strip())
    return value


def _parse_directory(path: Path) -> Path:
    path = path.expanduser()
    if path.is_file():
        raise ValueError(f"{path} is a file; expected a directory")
    return path


def _normalize_origins(origins: tuple[str, ...]) -> tuple[str, ...]:
    """Serialize `origins` as browsers do, because CORS compares them as strings."""
    return tuple(origin if origin == "*" else _normalize_origin(origin) for origin in origins)


def _normalize_origin(text: str) -> str:
    with suppress(ValueError):
        url = AnyUrl(text)
        origin = str(url).removesuffix("/")
        if url.host and re.fullmatch(r"[^/]+://[^/*@?#]+", origin):
            return origin
    raise ValueError(f"{text!r} is not an origin such as https://app.example.com, or *")


CommaSeparated = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_commas)]
Directory = Annotated[Path, AfterValidator(_parse_directory)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="TONEFIT_", env_ignore_empty=True, frozen=True, validate_default=False
    )

    data_dir: Directory = Field(default_factory=get_default_data_dir)
    database_url: str | None = Field(default=None, repr=False)
    api_keys: CommaSeparated = Field(default=(), repr=False)
    cors_origins: Annotated[CommaSeparated, AfterValidator(_normalize_origins)] = ()
    model_dir: Directory = Field(default_factory=lambda: user_cache_path("tonefit") / "models")
    cache_dir: Directory = Field(default_factory=lambda: user_cache_path("tonefit") / "vectors")
    corpus_file: FilePath = BUNDLED_CORPUS_PATH
    emotions: Annotated[CommaSeparated, AfterValidator(parse_emotion_names)] = DEFAULT_EMOTIONS
    threads: int = Field(default=1, ge=1)
    signing_key: str | None = Field(default=None, min_length=16, repr=False)
    retention_days: float | None = Field(default=None, gt=0, le=36_500)
    model_cache_mb: float = Field(default=16, gt=0, le=1e6)
    max_uploads: int = Field(default=64, ge=1)
    log_format: Literal["json", "text"] | None = None
    max_streams: int = Field(default=200, ge=1)
    stream_idle_s: float = Field(default=600, gt=0)
    webhook_url: HttpUrl | None = Field(default=None, repr=False)
    webhook_secret: str | None = Field(default=None, repr=False, validate_default=True)

    @field_validator("webhook_secret")
    @classmethod
    def _validate_webhook_secret(cls, secret: str | None, info: ValidationInfo) -> str | None:
        if info.data.get("webhook_url") and not _WEBHOOK_SECRET_PATTERN.fullmatch(secret or ""):
            raise ValueError(
                "TONEFIT_WEBHOOK_URL requires a secret of at least 24 bytes in base64, "
                "such as the output of `echo whsec_$(openssl rand -base64 32)`"
            )
        return secret


def load_settings() -> Settings:
    """Read the environment, or raise a `ConfigurationError` that names each invalid variable."""
    try:
        return Settings()
    except ValidationError as error:
        messages = (
            f"TONEFIT_{str(details['loc'][0]).upper()}: {details['msg']}."
            for details in error.errors()
        )
        raise ConfigurationError(" ".join(messages)) from error
