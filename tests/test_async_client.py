"""`AsyncClient`, against a real server and through a fault-injecting proxy."""

import asyncio
import inspect
import io
import pickle
from collections.abc import AsyncIterator, Iterator
from typing import get_type_hints

import pytest

from tests.support.audio import TEST_CLIP, encode_wav, synthesize_call, synthesize_wav
from tests.support.http_servers import FaultInjectingProxy
from tests.support.server import API_KEY, find_free_port
from tonefit import AsyncClient, Client, RefusedError, UnavailableError
from tonefit.answers import Sample

pytestmark = [pytest.mark.sqlite, pytest.mark.anyio]


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def async_client(server):
    async with AsyncClient(server.url, API_KEY) as client:
        yield client


def test_async_client_has_same_methods_and_parameters_as_client():
    def get_signatures(client_type):
        methods = inspect.getmembers(client_type, inspect.isfunction)
        return {
            name: inspect.signature(method).parameters for name, method in methods if name[0] != "_"
        }

    sync_signatures, async_signatures = get_signatures(Client), get_signatures(AsyncClient)
    assert sync_signatures.pop("close") == async_signatures.pop("aclose")
    assert sync_signatures == async_signatures
    assert list(sync_signatures["predict"]) == ["self", "user", "audio", "fields"]


@pytest.mark.parametrize(
    ("client_type", "iterator_type"), [(Client, Iterator), (AsyncClient, AsyncIterator)]
)
def test_methods_have_their_names_and_types(client_type, iterator_type):
    assert pickle.loads(pickle.dumps(client_type.sample)) is client_type.sample
    assert get_type_hints(client_type.sample) == {"user": str, "sample_id": str, "return": Sample}
    assert inspect.signature(client_type.samples).return_annotation == iterator_type[Sample]


async def test_coroutine_progress_callback_is_rejected(async_client):
    with pytest.raises(TypeError, match="`on_progress`"):
        await async_client.timeline("alice", TEST_CLIP, on_progress=asyncio.Queue().put)


async def test_async_client_returns_same_results_as_client(
    server, async_client, server_user, tmp_path
):
    user_id, recording = server_user.id, encode_wav(synthesize_call("sadness", "anger"))
    (tmp_path / "clip.wav").write_bytes(synthesize_wav("anger"))
    first = await async_client.add_sample(user_id, tmp_path / "clip.wav", "anger")
    second = await async_client.add_sample(user_id, io.BytesIO(TEST_CLIP))
    assert (await async_client.label(user_id, second.id, "sad")).label == "sadness"

    arguments_by_method = {
        "emotions": (),
        "predict": (user_id, TEST_CLIP),
        "predict_sample": (user_id,),
        "timeline": (user_id, recording),
        "sample": (user_id, first.id),
        "audio": (user_id, first.id),
        "user": (user_id,),
        "model": (user_id,),
        "profile": (user_id, "week"),
    }
    with Client(server.url, API_KEY) as client:
        for name, arguments in arguments_by_method.items():
            expected = getattr(client, name)(*arguments)
            assert await getattr(async_client, name)(*arguments) == expected
        assert [user async for user in async_client.users()] == list(client.users())
    assert (await async_client.token(user_id)).user_id == user_id

    await async_client.export_user(user_id, tmp_path / "user.zip")
    await async_client.remove_sample(user_id, first.id)
    assert (await async_client.import_user(user_id, tmp_path / "user.zip")).imported_samples == 1
    await async_client.erase_user(user_id)
    assert not server_user.exists()


async def test_concurrent_uploads_are_all_listed_across_pages(async_client, server_user):
    clip, semaphore = synthesize_wav(duration_s=0.6), asyncio.Semaphore(8)

    async def upload_clip():
        async with semaphore:
            return await async_client.add_sample(server_user.id, clip, retrain=False)

    uploaded = await asyncio.gather(*(upload_clip() for _ in range(101)))
    listed = [sample.id async for sample in async_client.samples(server_user.id)]
    assert sorted(listed) == sorted(sample.id for sample in uploaded)


async def test_retried_upload_and_erasure_execute_once(server, server_user):
    with FaultInjectingProxy(server, 503, "drop", "truncate") as proxy:
        async with AsyncClient(proxy.url, API_KEY) as client:
            sample = await client.add_sample(server_user.id, io.BytesIO(TEST_CLIP), "anger")
            assert proxy.request_count == 4
            assert [item["id"] for item in server_user.list_samples()] == [sample.id]
            proxy.faults = ["drop"]
            await client.erase_user(server_user.id)
    assert not server_user.exists()


async def test_truncated_export_keeps_existing_file(server, server_user, tmp_path):
    server_user.add_sample(TEST_CLIP)
    (tmp_path / "user.zip").write_text("existing")
    with FaultInjectingProxy(server, "truncate") as proxy:
        async with AsyncClient(proxy.url, API_KEY) as client:
            with pytest.raises(UnavailableError):
                await client.export_user(server_user.id, tmp_path / "user.zip")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]


@pytest.mark.parametrize("method", ["predict", "timeline"])
async def test_rejected_audio_raises_with_status_and_code(async_client, method):
    with pytest.raises(RefusedError) as raised:
        await getattr(async_client, method)("alice", b"not audio")
    assert (raised.value.status, raised.value.code) == (415, "unsupported_audio")


async def test_unreachable_server_raises_unavailable_error():
    async with AsyncClient(f"http://127.0.0.1:{find_free_port()}", API_KEY, retries=1) as client:
        with pytest.raises(UnavailableError) as raised:
            await client.emotions()
    assert raised.value.code is None
