"""A `tonefit serve` subprocess on a free port."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
import psutil
from prometheus_client.parser import text_string_to_metric_families

API_KEY = "test-key"
TONEFIT_EXECUTABLE = Path(sys.executable).with_name("tonefit")


@dataclass(frozen=True)
class ServerProcess:
    port: int
    client: httpx2.Client
    process: subprocess.Popen[bytes]
    log_path: Path
    startup_s: float

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def get_websocket_url(self, path: str) -> str:
        return f"ws://127.0.0.1:{self.port}{path}"

    def read_log(self) -> str:
        return self.log_path.read_text()

    def send_request(self, method: str, path: str, **options: Any) -> httpx2.Response:
        """Send a request, and raise unless it succeeds."""
        return self.client.request(method, path, **options).raise_for_status()

    def predict_clip(self, user_id: str, audio: bytes) -> httpx2.Response:
        return self.send_request("POST", f"/users/{user_id}/predict", content=audio)

    def upload_sample(self, user_id: str, audio: bytes, label: str = "") -> httpx2.Response:
        path = f"/users/{user_id}/samples"
        return self.send_request("POST", path, content=audio, params={"label": label})

    def get_metric(self, name: str, **labels: str) -> float:
        """Return the Prometheus metric `name`, summed over the labels not in `labels`."""
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def get_rss_mb(self) -> float:
        return float(psutil.Process(self.process.pid).memory_info().rss / 1e6)

    def pop_peak_rss_mb(self) -> float:
        """Return the largest peak RSS of any worker, and reset the peaks. Linux only."""
        peaks_kib = []
        for process in self._list_processes():
            proc_directory = Path(f"/proc/{process.pid}")
            status = (proc_directory / "status").read_text()
            peaks_kib.append(int(status.partition("VmHWM:")[2].split()[0]))
            (proc_directory / "clear_refs").write_text("5")
        return max(peaks_kib) * 1024 / 1e6

    def get_cpu_time_s(self) -> float:
        return float(sum(sum(process.cpu_times()[:2]) for process in self._list_processes()))

    def _list_processes(self) -> list[psutil.Process]:
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children()]


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        return int(server_socket.getsockname()[1])


def build_auth_header(credential: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {credential}"}


def build_environment(**settings: object) -> dict[str, str]:
    """Return this process's environment, with `settings` replacing its `TONEFIT_*` variables.

    A subprocess must never reach the developer's database or webhook.
    """
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("TONEFIT_") or name == "TONEFIT_MODEL_DIR"
    }
    settings = {"api_keys": API_KEY, **settings}
    return inherited | {f"TONEFIT_{name.upper()}": str(value) for name, value in settings.items()}


@contextmanager
def start_server(
    data_dir: Path,
    executable: Path = TONEFIT_EXECUTABLE,
    /,
    *options: str,
    workers: int = 1,
    **settings: object,
) -> Iterator[ServerProcess]:
    """Run `executable serve` with the command-line `options`, and yield it once it is ready."""
    port = find_free_port()
    environment = build_environment(data_dir=data_dir, **settings)
    data_dir.mkdir(exist_ok=True)
    log_path = data_dir / f"server-{port}.log"
    command = [str(executable), "serve", "--port", str(port), "--workers", str(workers), *options]
    headers = build_auth_header(API_KEY)
    start_time = time.perf_counter()
    with (
        log_path.open("w") as log_file,
        subprocess.Popen(command, env=environment, stdout=log_file, stderr=log_file) as process,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=900) as client,
    ):
        try:
            while not _is_ready(client):
                if process.poll() is not None:
                    raise RuntimeError(f"The server exited during startup:\n{log_path.read_text()}")
                time.sleep(0.02)
            yield ServerProcess(port, client, process, log_path, time.perf_counter() - start_time)
        finally:
            process.terminate()


def _is_ready(client: httpx2.Client) -> bool:
    with suppress(httpx2.ConnectError):
        return client.get("/readyz").is_success
    return False
