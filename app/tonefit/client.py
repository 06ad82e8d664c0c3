"""`Client` and `AsyncClient`. Their methods are the functions of `tonefit.operations`."""

import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from dataclasses import replace
from typing import Any, Concatenate, Self, get_args

import httpx2

from tonefit import operations
from tonefit.answers import Page
from tonefit.transport import AsyncTransport, Operation, Transport


def _define_method[**P, Result](
    build_operation: Callable[P, Operation[Result]],
) -> Callable[Concatenate[Client, P], Result]:
    def method(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> Result:
        return self._transport.execute_operation(build_operation(*args, **kwargs))

    return _copy_signature(build_operation, method)


def _define_async_method[**P, Result](
    build_operation: Callable[P, Operation[Result]],
) -> Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, Result]]:
    async def method(self: AsyncClient, /, *args: P.args, **kwargs: P.kwargs) -> Result:
        return await self._transport.execute_operation(build_operation(*args, **kwargs))

    return _copy_signature(build_operation, method)


def _define_iterator[**P, Item](
    build_operation: Callable[P, Operation[Page[Item]]],
) -> Callable[Concatenate[Client, P], Iterator[Item]]:
    def method(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[Item]:
        cursor = None
        while True:
            operation = _add_cursor(build_operation(*args, **kwargs), cursor)
            page = self._transport.execute_operation(operation)
            yield from page.items
            if not (cursor := page.next):
                return

    return _copy_signature(build_operation, method, Iterator)


def _define_async_iterator[**P, Item](
    build_operation: Callable[P, Operation[Page[Item]]],
) -> Callable[Concatenate[AsyncClient, P], AsyncIterator[Item]]:
    async def method(
        self: AsyncClient, /, *args: P.args, **kwargs: P.kwargs
    ) -> AsyncIterator[Item]:
        cursor = None
        while True:
            operation = _add_cursor(build_operation(*args, **kwargs), cursor)
            page = await self._transport.execute_operation(operation)
            for item in page.items:
                yield item
            if not (cursor := page.next):
                return

    return _copy_signature(build_operation, method, AsyncIterator)


def _add_cursor[Result](operation: Operation[Result], cursor: str | None) -> Operation[Result]:
    return replace(operation, query={**operation.query, "cursor": cursor})


def _copy_signature[Method: Callable[..., Any]](
    function: Callable[..., Any], method: Method, iterator_type: Any = None
) -> Method:
    """Describe `method` at run time as `function`, for `help`, `inspect` and mock libraries.

    Its return type is the operation's result or, for a page, `iterator_type` of the items.
    """
    signature = inspect.signature(function)
    [result_type] = get_args(signature.return_annotation)
    if iterator_type:
        result_type = iterator_type[get_args(result_type)]
    self_parameter = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    parameters = [self_parameter, *signature.parameters.values()]
    method.__doc__ = function.__doc__
    method.__annotations__ = function.__annotations__ | {"return": result_type}
    method.__signature__ = inspect.Signature(parameters, return_annotation=result_type)  # type: ignore[attr-defined]
    return method


def _name_methods[Class: type](cls: Class) -> Class:
    """Name each method of `cls` after its attribute, which `help` and `pickle` rely on."""
    for name, method in inspect.getmembers(cls, inspect.isfunction):
        method.__name__, method.__qualname__ = name, f"{cls.__name__}.{name}"
    return cls


@_name_methods
class Client:
    """A synchronous client, which threads may share. Audio is a path, bytes or a binary file."""

    def __init__(self, url: str, key: str, *, timeout_s: float = 300, retries: int = 3) -> None:
        """`key` is an API key or a user's token. `timeout_s` applies to each read and write."""
        self._transport = Transport(httpx2.Client, url, key, timeout_s, retries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    emotions = _define_method(operations.list_emotions)
    predict = _define_method(operations.predict_audio)
    predict_sample = _define_method(operations.predict_sample)
    timeline = _define_method(operations.create_timeline)
    add_sample = _define_method(operations.add_sample)
    samples = _define_iterator(operations.list_samples)
    sample = _define_method(operations.get_sample)
    audio = _define_method(operations.get_audio)
    label = _define_method(operations.label_sample)
    remove_sample = _define_method(operations.remove_sample)
    users = _define_iterator(operations.list_users)
    user = _define_method(operations.get_user)
    model = _define_method(operations.get_model)
    profile = _define_method(operations.get_profile)
    token = _define_method(operations.issue_token)
    export_user = _define_method(operations.export_user)
    import_user = _define_method(operations.import_user)
    erase_user = _define_method(operations.erase_user)


@_name_methods
class AsyncClient:
    """`Client` for async code: await each method, and use `async for` on `samples` and `users`."""

    def __init__(self, url: str, key: str, *, timeout_s: float = 300, retries: int = 3) -> None:
        """`key` is an API key or a user's token. `timeout_s` applies to each read and write."""
        self._transport = AsyncTransport(httpx2.AsyncClient, url, key, timeout_s, retries)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._transport.aclose()

    emotions = _define_async_method(operations.list_emotions)
    predict = _define_async_method(operations.predict_audio)
    predict_sample = _define_async_method(operations.predict_sample)
    timeline = _define_async_method(operations.create_timeline)
    add_sample = _define_async_method(operations.add_sample)
    samples = _define_async_iterator(operations.list_samples)
    sample = _define_async_method(operations.get_sample)
    audio = _define_async_method(operations.get_audio)
    label = _define_async_method(operations.label_sample)
    remove_sample = _define_async_method(operations.remove_sample)
    users = _define_async_iterator(operations.list_users)
    user = _define_async_method(operations.get_user)
    model = _define_async_method(operations.get_model)
    profile = _define_async_method(operations.get_profile)
    token = _define_async_method(operations.issue_token)
    export_user = _define_async_method(operations.export_user)
    import_user = _define_async_method(operations.import_user)
    erase_user = _define_async_method(operations.erase_user)
