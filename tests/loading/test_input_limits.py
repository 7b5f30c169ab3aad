"""Input that is made to exhaust the machine, at its real size, against a capped process."""

import gzip
import io
import resource
import subprocess
import zipfile

import pytest

from support.faults import NODEWISE

MIB = 2**20
# The kernel enforces these, so a reader that tried to take it all in would die of them.
CAPS = {
    resource.RLIMIT_DATA: 1024 * MIB,
    resource.RLIMIT_FSIZE: 4096 * MIB,
    resource.RLIMIT_CPU: 60,
}


def many_members():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for number in range(100_001):
            archive.writestr(f"{number}.png", "")
    return packed.getvalue()


def nested(times):
    return gzip.compress(nested(times - 1)) if times else b"job_id,state\n1,FAILED\n"


def sacct(node_lists):
    rows = (f"{number}|FAILED|{nodes}\n" for number, nodes in enumerate(node_lists))
    return "".join(["JobID|State|NodeList\n", *rows]).encode()


INPUTS = {
    # 8 GiB of text.
    "500 times its size": lambda: gzip.compress(b"1\n" * 4 * MIB) * 1024,
    "longer than the limit of 16 MiB": lambda: b"job_id,state\n" + b"x" * 40 * MIB,
    "limit of 6 times over": lambda: nested(50),
    "limit of 100,000 files": many_members,
    "200,000": lambda: sacct(["g[1-999999999]"]),
    "The node lists expand to": lambda: sacct(f"g{n}x[1-150000]" for n in range(5000)),
    "over 2,000 keys": lambda: b"".join(
        b'{"job_id": "%d", "state": "FAILED", "key%d": 1}\n' % (n, n) for n in range(100_000)
    ),
}


def capped():
    for kind, most in CAPS.items():
        resource.setrlimit(kind, (most, most))


@pytest.mark.integration
@pytest.mark.parametrize("limit", INPUTS)
def test_input_past_a_limit_is_refused_within_a_gib_of_memory(tmp_path, new_workspace, limit):
    (tmp_path / "input").write_bytes(INPUTS[limit]())
    workspace = new_workspace("[engine]\nthreads = 2")
    command = [*NODEWISE, "--workspace", workspace.path, "ingest", "--strict", tmp_path / "input"]
    refusal = subprocess.run(
        command, capture_output=True, text=True, preexec_fn=capped, check=False
    )
    assert refusal.returncode == 1
    assert limit in refusal.stderr.splitlines()[-1]
    assert "Traceback" not in refusal.stderr
    assert [path.name for path in workspace.path.iterdir()] == ["nodewise.toml"]
