"""Exporting a user as a zip, and importing it."""

import io
import json
import pickle
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.api import (
    UserClient,
    assert_json_response,
    assert_problem_response,
    start_test_client,
)
from tests.support.audio import TEST_CLIP, synthesize_wav
from tests.support.database import MaliciousPickle
from tonefit.core.exceptions import UserNotFoundError

FIRST_JSON, FIRST_FLAC = "samples/000001.json", "samples/000001.flac"
LAST_STEM = "samples/000004"
LAST_JSON, LAST_FLAC = f"{LAST_STEM}.json", f"{LAST_STEM}.flac"


def export_user(user):
    response = user.client.get(f"{user.url}/export")
    assert response.headers["content-type"] == "application/zip"
    return response.content


def import_user(user, content):
    return assert_json_response(user.post_file("/import", content))


def add_sample_with_key(user, idempotency_key, emotion="neutral"):
    options = {"content": synthesize_wav(emotion), "headers": {"Idempotency-Key": idempotency_key}}
    return assert_json_response(user.client.post(f"{user.url}/samples", **options), 201)


def read_zip(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def create_zip(members, compression=zipfile.ZIP_DEFLATED):
    """Return a zip of `members`, omitting those whose content is None."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in members.items():
            if content is not None:
                archive.writestr(name, content)
    return file.getvalue()


def create_edited_zip(members, name, **fields):
    return create_zip(members | {name: json.dumps(json.loads(members[name]) | fields)})


@pytest.fixture(scope="module")
def source_user(client):
    user = UserClient(client).enroll_samples()
    user.set_label(user.add_sample(synthesize_wav("happiness")), "happy")
    return user


@pytest.fixture(scope="module")
def members(source_user):
    return read_zip(export_user(source_user))


def test_round_trip_through_sqlite_preserves_samples_and_predictions(data_dir, tmp_path):
    with start_test_client(data_dir) as client, start_test_client(tmp_path) as sqlite_client:
        original = UserClient(client, "PJSIP/1001").enroll_samples()
        copy = UserClient(sqlite_client, original.id)
        original.set_label(original.add_sample(synthesize_wav("happiness")), "happy")
        summary, snapshot = original.get_json(), original.get_snapshot()
        members = read_zip(export_user(original))

        result = import_user(copy, export_user(original))
        client.delete(original.url)
        assert_json_response(client.post(f"{original.url}/import", content=export_user(copy)))

        assert result == {"imported_samples": 4, "skipped_samples": 0}
        for user in (copy, original):
            assert (user.get_json(), user.get_snapshot()) == (summary, snapshot)
            # An import renumbers the positions, so only the members' names may differ.
            assert list(read_zip(export_user(user)).values()) == list(members.values())


def test_import_under_other_id_merges_samples_once(source_user, user):
    snapshot = source_user.get_snapshot()
    existing_sample = user.add_sample(synthesize_wav("sadness", 7), "sad")

    results = [import_user(user, export_user(source_user)) for _ in range(2)]

    assert [tuple(result.values()) for result in results] == [(4, 0), (0, 4)]
    assert user.get_json("/model")["labeled_samples"] == 4
    assert user.get_json(f"/samples/{existing_sample['id']}") == existing_sample
    user.client.delete(user.url)
    assert source_user.get_snapshot() == snapshot


def test_import_of_own_copy_adds_only_new_samples(client, user):
    copy = UserClient(client)
    import_user(copy, export_user(user.enroll_samples()))
    sample_count = len(user.list_samples())
    copy.add_sample(synthesize_wav("happiness"))

    result = import_user(user, export_user(copy))

    assert result == {"imported_samples": 1, "skipped_samples": sample_count}


def test_import_skips_sample_with_same_idempotency_key_and_audio(client, user):
    other_user = UserClient(client)
    for uploader, emotion in ((user, "sadness"), (other_user, "neutral")):
        add_sample_with_key(uploader, "same audio", "anger")
        add_sample_with_key(uploader, "other audio", emotion)

    result = import_user(user, export_user(other_user))

    assert result == {"imported_samples": 1, "skipped_samples": 1}


def test_idempotency_key_survives_import(client, user):
    new_user, existing_user = UserClient(client), UserClient(client)
    add_sample_with_key(user, "a")
    existing_sample = add_sample_with_key(existing_user, "a")
    for target in (new_user, existing_user):
        import_user(target, export_user(user))
    assert add_sample_with_key(new_user, "a") == new_user.list_samples()[-1]
    assert add_sample_with_key(existing_user, "a") == existing_sample
    assert (new_user.get_json()["samples"], existing_user.get_json()["samples"]) == (1, 1)


def test_import_stores_duplicate_sample_or_key_once(members, user):
    names = [name for name in members if name.startswith("samples") and name.endswith("json")]
    edited = members | {
        name: json.dumps(json.loads(members[name]) | {"idempotency_key": "same"}) for name in names
    }
    edited |= {names[1]: edited[FIRST_JSON], names[1].replace("json", "flac"): members[FIRST_FLAC]}

    result = import_user(user, create_zip(edited))

    assert result == {"imported_samples": 3, "skipped_samples": 1}
    exported = read_zip(export_user(user))
    records = [json.loads(content) for name, content in exported.items() if name in names]
    assert [record["idempotency_key"] for record in records] == ["same", None, None]


def test_export_aborts_if_user_is_erased(client, user):
    chunks = client.app.state.services.import_export.export_user(user.enroll_samples().id)
    client.delete(user.url)
    with pytest.raises(UserNotFoundError):
        list(chunks)


def test_import_accepts_edited_and_repacked_export(members, user):
    record = json.dumps(json.loads(members[FIRST_JSON]) | {"label": "Sad "}, indent=2)
    edited = members | {FIRST_JSON: record.encode("utf-8-sig")}
    repacked = {f"alice/{name}".replace("/", "\\"): content for name, content in edited.items()}
    repacked["__MACOSX/alice/._user.json"] = b"\0"
    assert import_user(user, create_zip(repacked))["imported_samples"] == 4
    assert user.list_labels()[0] == "sadness"


def test_import_reencodes_vectors_of_other_extractor(source_user, members, user):
    import_user(user, create_edited_zip(members, FIRST_JSON, extractor="older", vector=[1.0]))
    expected = source_user.get_snapshot().clip_prediction["probabilities"]
    assert user.get_snapshot().clip_prediction["probabilities"] == pytest.approx(expected, abs=0.05)


def test_import_never_loads_pickle(members, user, tmp_path):
    payload = pickle.dumps(MaliciousPickle(tmp_path / "unpickled"))
    response = user.post_file("/import", create_zip(members | {FIRST_JSON: payload}))
    assert_problem_response(response, 422, "invalid_archive")
    import_user(user, create_zip(members | {"model.pickle": payload}))
    user.get_snapshot()
    assert not (tmp_path / "unpickled").exists()


# A function that creates the zip from valid members, and the name or value that `detail` must have.
INVALID_ZIPS = {
    "empty": (lambda _: b"", ""),
    "audio": (lambda _: TEST_CLIP, ""),
    "truncated": (lambda members: create_zip(members)[:-100], ""),
    "unrelated zip": (lambda _: create_zip({"a.txt": "a"}), "user.json"),
    "newer format": (lambda members: create_edited_zip(members, "user.json", format=2), "format 2"),
    "missing audio": (lambda members: create_zip(members | {LAST_FLAC: None}), LAST_FLAC),
    "missing record": (lambda members: create_zip(members | {FIRST_JSON: None}), "`samples`"),
    "truncated audio": (
        lambda members: create_zip(members | {LAST_FLAC: members[LAST_FLAC][:30_000]}),
        LAST_STEM,
    ),
    "invalid audio": (lambda members: create_zip(members | {LAST_FLAC: b"fLaC"}), LAST_STEM),
    "short vector": (lambda members: create_edited_zip(members, LAST_JSON, vector=[1]), "384"),
    "NaN": (
        lambda members: create_edited_zip(members, FIRST_JSON, vector=384 * [float("nan")]),
        "`vector`",
    ),
    "nested JSON": (lambda members: create_zip(members | {FIRST_JSON: "[" * 100_000}), FIRST_JSON),
    "bzip2": (lambda members: create_zip(members, zipfile.ZIP_BZIP2), "Deflate"),
}


@pytest.mark.parametrize("case", INVALID_ZIPS)
def test_import_rejects_invalid_zip(members, user, case):
    create_invalid_zip, expected_name = INVALID_ZIPS[case]
    response = user.post_file("/import", create_invalid_zip(members))
    assert expected_name in assert_problem_response(response, 422, "invalid_archive")
    assert not user.exists()


def test_import_rejects_zip_bomb(members, user):
    response = user.post_file("/import", create_zip(members | {FIRST_JSON: bytes(10**8)}))
    assert_problem_response(response, 413, "content_too_large")
    assert not user.exists()


@given(st.integers(1, 800), st.binary(min_size=1, max_size=4))
def test_corrupt_central_directory_never_causes_server_error(client, members, end_offset, patch):
    content = bytearray(create_zip(members))
    start = len(content) - end_offset
    content[start : start + len(patch)] = patch
    assert UserClient(client).post_file("/import", bytes(content)).status_code in (200, 413, 422)
