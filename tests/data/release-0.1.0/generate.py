"""Generate the upgrade fixtures in this directory with real servers of release 0.1.0.

Run it from the root of a checkout of commit 6031767, with Postgres installed:

    make .venv/.dev
    PYTHONPATH=. .venv/bin/python path/to/generate.py OUTPUT_DIRECTORY

Ids, tokens and timestamps differ between runs, so replace all the fixtures together.

The servers' `TONEFIT_CORPUS_FILE` has the shipped projection and a subset of two speakers' rows
(see `write_small_corpus`). The recorded models and predictions are valid for that corpus only.
"""

import hashlib
import json
import lzma
import re
import sqlite3
import subprocess
import time
from argparse import ArgumentParser
from contextlib import closing
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote, urlencode

import numpy as np

from app.corpus import bundle
from app.settings import SHIPPED_CORPUS
from benchmarks.postgres import programs, running_cluster
from benchmarks.server import PROGRAM, environment_with, running_server
from tests.speech import call, pcm, say, spoken
from tests.switchboard import STOP, dial, exchange, mu_law, subscribed, until_summary

MAIN_USER = "PJSIP/Zoë-방재훈"
UNLABELED_USER = "unlabeled@example.com"
SIGNING_KEY = "release-0.1.0-fixture-signing-key"
CORPUS_NAME = "support-line"
CLIP_DURATION_S = 1.0
TIMEOUT_S = 60
IDEMPOTENT_UPLOADS = [
    {"file": "idempotent.wav", "key": "upload-wav", "params": {"label": "anger"}},
    {
        "file": "idempotent.ulaw",
        "key": "upload-ulaw",
        "params": {"label": "sadness", "encoding": "mulaw", "sample_rate": 8000},
    },
]


def build_user_path(user_id):
    return f"/users/{quote(user_id, safe='')}"


def write_clips(output_directory):
    clips = {
        "probe.wav": spoken("anger", 100, CLIP_DURATION_S),
        "idempotent.wav": spoken("anger", 101, CLIP_DURATION_S),
        "idempotent.ulaw": mu_law(say("sadness", 102, CLIP_DURATION_S)),
    }
    for name, content in clips.items():
        (output_directory / name).write_bytes(content)


def write_small_corpus(path):
    corpus = bundle.read_corpus(SHIPPED_CORPUS)
    row_indices = np.flatnonzero(np.isin(corpus.speakers, np.unique(corpus.speakers)[:2]))
    # Every second row, which keeps each compressed database under 2 MB.
    subset = corpus.where(row_indices[::2])
    bundle.write_bundle(bundle.Bundle(bundle.read_projection(SHIPPED_CORPUS), subset), path)


def write_dataset(manifest):
    rows = ["path,speaker,emotion"]
    for seed, (speaker, emotion) in enumerate(product(("s1", "s2"), ("anger", "neutral")), 200):
        name = f"{speaker}-{emotion}.wav"
        manifest.with_name(name).write_bytes(spoken(emotion, seed, CLIP_DURATION_S))
        rows.append(f"{name},{speaker},{emotion}")
    manifest.write_text("\n".join(rows))


def run_command(*command, env=None):
    return subprocess.check_output(command, env=env, encoding="utf-8")


def wait_for_corpus(server):
    deadline = time.monotonic() + TIMEOUT_S
    while CORPUS_NAME not in server.log.read_text():
        if time.monotonic() > deadline:
            raise TimeoutError(f"The server did not load {CORPUS_NAME!r} in {TIMEOUT_S} s.")
        time.sleep(0.1)


def upload_samples(server):
    def upload_clip(user_id, emotion, seed, label=""):
        clip = spoken(emotion, seed, CLIP_DURATION_S)
        return server.upload(quote(user_id, safe=""), clip, label).json()["id"]

    for seed, emotion in enumerate(("anger", "neutral", "sadness")):
        upload_clip(MAIN_USER, emotion, seed, label=emotion)
    relabeled_id = upload_clip(MAIN_USER, "neutral", 10, label="sadness")
    deleted_id = upload_clip(MAIN_USER, "happiness", 11, label="happiness")
    for seed, emotion in enumerate(("happiness", "neutral")):
        upload_clip(MAIN_USER, emotion, 20 + seed)
        upload_clip(UNLABELED_USER, emotion, 30 + seed)
    samples_path = f"{build_user_path(MAIN_USER)}/samples"
    server.call("PATCH", f"{samples_path}/{relabeled_id}", json={"label": "neutral"})
    server.call("DELETE", f"{samples_path}/{deleted_id}")
    return {"relabeled_sample_id": relabeled_id, "deleted_sample_id": deleted_id}


def upload_idempotently(server, upload, output_directory):
    return server.call(
        "POST",
        f"{build_user_path(MAIN_USER)}/samples",
        content=(output_directory / upload["file"]).read_bytes(),
        params=upload["params"],
        headers={"Idempotency-Key": upload["key"]},
    ).json()


def stream_call(server, token):
    fields = {"token": token, "encoding": "pcm_s16le", "sample_rate": 16_000, "call_id": "call-1"}
    url = server.socket_url(f"{build_user_path(MAIN_USER)}/stream?{urlencode(fields)}")
    with dial(url) as socket:
        exchange(socket, [pcm(call("anger", "sadness")), STOP])


def read_user(server, user_id, probe):
    path = build_user_path(user_id)
    responses = {"user": server.call("GET", path).json()}
    for name in ("samples", "model", "predict", "profile"):
        responses[name] = server.call("GET", f"{path}/{name}").json()
    responses["audio_sha256"] = {}
    for sample in responses["samples"]["items"]:
        audio = server.call("GET", f"{path}/samples/{sample['id']}/audio").content
        responses["audio_sha256"][sample["id"]] = hashlib.sha256(audio).hexdigest()
    responses["probe"] = server.call("POST", f"{path}/predict", content=probe).json()
    return responses


def read_responses(server, output_directory):
    """Reading a model also stores it, if it is stale."""
    probe = (output_directory / "probe.wav").read_bytes()
    with subscribed(server.client, "/events", headers={"Last-Event-ID": "0"}) as subscription:
        events = [{"id": int(each.pop("id")), "data": each} for each in until_summary(subscription)]
    return {
        "user_list": server.call("GET", "/users").json(),
        "users": {each: read_user(server, each, probe) for each in (MAIN_USER, UNLABELED_USER)},
        "events": events,
    }


def populate_database(backend, manifest, output_directory, data_directory, **settings):
    """Write `expected-{backend}.json` and, for SQLite, the export and the OpenAPI document."""
    environment = environment_with(data_dir=data_directory, **settings)
    path = build_user_path(MAIN_USER)
    with running_server(data_directory, **settings) as server:
        run_command(PROGRAM, "corpus", "import", manifest, "--name", CORPUS_NAME, env=environment)
        wait_for_corpus(server)
        sample_ids = upload_samples(server)
        uploads = [
            upload | {"response": upload_idempotently(server, upload, output_directory)}
            for upload in IDEMPOTENT_UPLOADS
        ]
        token = server.call("POST", f"{path}/tokens", json={"ttl_s": 86_400}).json()
        stream_call(server, token["token"])
        expected = {
            "signing_key": SIGNING_KEY,
            "corpus_file_sha256": bundle.digest(settings["corpus_file"]),
            "corpus_list": run_command(PROGRAM, "corpus", "list", env=environment),
            "main_user_id": MAIN_USER,
            "unlabeled_user_id": UNLABELED_USER,
            **sample_ids,
            "token": token,
            "idempotent_uploads": uploads,
            **read_responses(server, output_directory),
        }
        if backend == "sqlite":
            for name, url in [("export.zip", f"{path}/export"), ("openapi.json", "/openapi.json")]:
                (output_directory / name).write_bytes(server.call("GET", url).content)
    text = json.dumps(expected, ensure_ascii=False, indent=1)
    (output_directory / f"expected-{backend}.json").write_text(text + "\n", encoding="utf-8")


def dump_sqlite(path):
    backup = path.with_name("backup.db")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("VACUUM INTO ?", [str(backup)])
    return backup.read_bytes()


def dump_postgres(url):
    dump = run_command(programs() / "pg_dump", "--no-owner", "--no-privileges", url)
    # psql before 15.14 lacks `\restrict`, and Postgres before 17 lacks `transaction_timeout`.
    return re.sub(r"(?m)^(\\(un)?restrict|SET transaction_timeout) .*\n", "", dump).encode()


def generate_fixtures(output_directory, temporary_directory):
    corpus_file, manifest = temporary_directory / "small.npz", temporary_directory / "manifest.csv"
    write_clips(output_directory)
    write_small_corpus(corpus_file)
    write_dataset(manifest)
    settings = {"corpus_file": corpus_file, "signing_key": SIGNING_KEY}

    data_directory = temporary_directory / "sqlite"
    populate_database("sqlite", manifest, output_directory, data_directory, **settings)
    dump = dump_sqlite(data_directory / "tonefit.db")
    (output_directory / "tonefit.db.xz").write_bytes(lzma.compress(dump))

    data_directory = temporary_directory / "postgres"
    with running_cluster() as cluster:
        settings["database_url"] = cluster.new_database()
        populate_database("postgres", manifest, output_directory, data_directory, **settings)
        dump = dump_postgres(settings["database_url"])
    (output_directory / "postgres.sql.xz").write_bytes(lzma.compress(dump))


if __name__ == "__main__":
    parser = ArgumentParser(description="Generate the upgrade fixtures of release 0.1.0.")
    parser.add_argument("output_directory", type=Path)
    output_directory = parser.parse_args().output_directory
    output_directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as temporary_directory:
        generate_fixtures(output_directory, Path(temporary_directory))
