"""Code blocks from the documentation, which the tests execute."""

import re
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]


def extract_code_blocks(path, language):
    """Return the fenced `language` blocks of the Markdown file `path`, relative to the root."""
    text = (REPOSITORY_ROOT / path).read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
