import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.server import TOKEN, serving
from support.site import SETTINGS, load_site

QUICK = "--phases fuzzing --max-examples 3 --seed 1"


@pytest.mark.integration
def test_schemathesis_finds_nothing(new_workspace, tmp_path):
    """Set NODEWISE_SCHEMATHESIS to other options, such as `--max-examples 50`, for a long run."""
    with serving(load_site(new_workspace(SETTINGS))) as running:
        command = [
            Path(sys.executable).with_name("schemathesis"),
            *("--config-file", Path(__file__).with_name("schemathesis.toml")),
            *(
                "run",
                f"{running.url}/api/openapi.json",
                "--url",
                running.url,
            ),
            *("--header", f"Authorization: Bearer {TOKEN}", "--request-timeout", "300"),
            *os.environ.get("NODEWISE_SCHEMATHESIS", QUICK).split(),
        ]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
