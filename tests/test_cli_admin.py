"""Configuration errors in `tonefit serve`, `fetch` and `corpus`."""

import subprocess
from http.server import BaseHTTPRequestHandler

import pytest

from tests.support.http_servers import BackgroundHttpServer
from tests.support.server import TONEFIT_EXECUTABLE, build_environment
from tonefit.cli.main import main
from tonefit.features.extractor import ENCODER_NAME


def run_subprocess(*arguments, environment):
    command = [TONEFIT_EXECUTABLE, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TONEFIT_THREADS", "none"),
        ("TONEFIT_CORPUS_FILE", "missing"),
        pytest.param("TONEFIT_DATA_DIR", __file__, id="TONEFIT_DATA_DIR-file"),
        ("TONEFIT_DATABASE_URL", "invalid"),
        ("TONEFIT_CORS_ORIGINS", "app.example.com"),
        ("TONEFIT_CORS_ORIGINS", "https://app.example.com/page"),
        ("TONEFIT_CORS_ORIGINS", "https://*.example.com"),
    ],
)
def test_serve_names_invalid_setting(monkeypatch, capsys, tmp_path, name, value):
    monkeypatch.setenv("TONEFIT_DATA_DIR", str(tmp_path))
    monkeypatch.setenv(name, value)
    assert main(["serve"]) == 1
    assert name in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.sqlite
def test_serve_with_workers_reports_configuration_error_without_traceback(data_dir):
    environment = build_environment(data_dir=data_dir, emotions="anger,frustration")
    result = run_subprocess("serve", "--port", "0", "--workers", "2", environment=environment)
    assert result.returncode == 1
    assert "TONEFIT_EMOTIONS" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


def test_serve_rejects_weights_with_wrong_checksum(monkeypatch, capsys, tmp_path):
    weights_path = tmp_path / "model.safetensors"
    weights_path.write_bytes(b"truncated")
    monkeypatch.setenv("TONEFIT_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("TONEFIT_MODEL_DIR", str(tmp_path))
    assert main(["serve"]) == 1
    assert str(weights_path.resolve()) in capsys.readouterr().err
    assert not list(tmp_path.glob("*.onnx"))


def test_serve_offline_names_model_dir_variable(tmp_path):
    environment = build_environment(data_dir=tmp_path, model_dir=tmp_path)
    environment |= {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    result = run_subprocess("serve", environment=environment)
    assert result.returncode == 1
    assert "TONEFIT_MODEL_DIR" in result.stderr.splitlines()[-1]


class TruncatingHubHandler(BaseHTTPRequestHandler):
    """A model hub that truncates the download of the weights, and then responds with 404."""

    def do_HEAD(self):
        self.send_response(404 if self.server.has_truncated else 200)
        self.send_header("X-Repo-Commit", 40 * "e")
        self.send_header("ETag", "1")
        self.send_header("Content-Length", 10**6)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        if "safetensors" in self.path:
            self.server.has_truncated = True
        self.wfile.write(bytes(1000))


def test_interrupted_fetch_leaves_no_model_file(tmp_path):
    with BackgroundHttpServer(TruncatingHubHandler) as hub:
        hub.has_truncated = False
        environment = build_environment(model_dir=tmp_path / "models")
        environment |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_ENDPOINT": hub.url}
        # A very large inherited value overflows the socket's timeout before any request.
        environment.pop("HF_HUB_ETAG_TIMEOUT", None)
        result = run_subprocess("fetch", environment=environment)
    assert hub.has_truncated
    assert result.returncode == 1
    assert "TONEFIT_MODEL_DIR" in result.stderr.splitlines()[-1]
    model_paths = [*tmp_path.rglob("*.safetensors"), *tmp_path.rglob("*.onnx")]
    assert [path for path in model_paths if path.stat().st_size] == []


def test_fetch_names_corrupt_graph_file(monkeypatch, capsys, tmp_path):
    graph_path = tmp_path / f"{ENCODER_NAME}.onnx"
    graph_path.write_bytes(b"truncated")
    monkeypatch.setenv("TONEFIT_MODEL_DIR", str(tmp_path))
    assert main(["fetch"]) == 1
    assert str(graph_path) in capsys.readouterr().err


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://tonefit:s3cret/name",
        "postgresql://a:b@s3cret@127.0.0.1/name",
        "mysql://a:s3cret@b/c",
    ],
)
def test_invalid_database_url_error_omits_password(monkeypatch, capsys, url):
    monkeypatch.setenv("TONEFIT_DATABASE_URL", url)
    assert main(["corpus", "list"]) == 1
    stderr = capsys.readouterr().err
    assert "TONEFIT_DATABASE_URL" in stderr
    assert "s3cret" not in stderr


def test_sqlite_file_from_database_url_is_private(monkeypatch, tmp_path):
    monkeypatch.setenv("TONEFIT_DATABASE_URL", f"sqlite:///{tmp_path}/custom.db")
    assert main(["corpus", "list"]) == 0
    assert (tmp_path / "custom.db").stat().st_mode & 0o777 == 0o600


@pytest.mark.postgres
@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_postgres_database_requires_utf8(cluster, monkeypatch, capsys, encoding):
    monkeypatch.setenv("TONEFIT_DATABASE_URL", cluster.create_database("template0", encoding))
    assert main(["corpus", "list"]) == 1
    assert "UTF-8" in capsys.readouterr().err
