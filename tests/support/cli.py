"""Results and input files of `tonefit` commands that run in the test's process."""

import json
from typing import NamedTuple


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str

    def parse_json(self):
        return json.loads(self.stdout)


def write_files(directory, content_by_path):
    for path, content in content_by_path.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(content)
