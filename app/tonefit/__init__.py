"""Tonefit: speech emotion recognition that adapts to each user's own voice."""

from tonefit.client import AsyncClient, Client
from tonefit.errors import ClientError, RefusedError, UnavailableError

__version__ = "0.2.0"
__all__ = ["AsyncClient", "Client", "ClientError", "RefusedError", "UnavailableError"]
