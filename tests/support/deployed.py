"""Runs the files in deploy/ without installing them."""

import configparser
import re
import shlex
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from support.slurm import wait_until

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
BIN = Path(sys.executable).parent


def moved(name, folder, **others):
    """The text of a file in deploy/, with its system paths in `folder`."""
    text = (DEPLOY / name).read_text().replace("/opt/nodewise/bin", str(BIN))
    text = re.sub(r"/(var/lib|run|etc/nginx)/nodewise", str(folder), text)
    for old, new in others.items():
        assert old in text
        text = text.replace(old, new)
    return text


def service(name, folder):
    """The arguments for `subprocess` that start a unit's command."""
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(moved(f"systemd/{name}.service", folder))
    variables = dict(pair.split("=", 1) for pair in shlex.split(unit["Service"]["Environment"]))
    environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(folder), **variables}
    return {"args": shlex.split(unit["Service"]["ExecStart"]), "env": environment, "cwd": "/"}


@contextmanager
def running(port_or_path, **command):
    """Runs a server until the block ends, and checks that it then stops cleanly."""
    is_port = isinstance(port_or_path, int)

    def listens():
        assert process.poll() is None, "the server has ended"
        with socket.socket(socket.AF_INET if is_port else socket.AF_UNIX) as probe:
            address = ("127.0.0.1", port_or_path) if is_port else str(port_or_path)
            return probe.connect_ex(address) == 0

    with subprocess.Popen(**command) as process:
        try:
            wait_until(listens, "the server", seconds=300)
            yield
        finally:
            process.terminate()
    assert process.returncode == 0
