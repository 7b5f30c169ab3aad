#!/usr/bin/env bash
# Builds the wheel, installs it with only its declared dependencies, and uses it away from the
# checkout. Run it with `make wheel-check`.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
server=
trap '[ -z "$server" ] || kill "$server"; rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv env
env/bin/pip wheel --quiet --no-deps --wheel-dir dist "$root"
env/bin/pip install --quiet --constraint "$root/requirements-dev.txt" dist/*.whl

# No other program is in reach, Node included, and nothing of the developer's settings.
alone=(env -i HOME="$scratch" PATH="$scratch/env/bin")

"${alone[@]}" python - <<'PYTHON'
import importlib, pkgutil, re
import nodewise

for module in pkgutil.walk_packages(nodewise.__path__, "nodewise.", onerror=lambda name: None):
    if not re.search("__main__|spark|mcp", module.name):
        importlib.import_module(module.name)
PYTHON

"${alone[@]}" nodewise demo >demo.txt
grep -q 'data is simulated' demo.txt

"${alone[@]}" nodewise ingest --strict "$root/tests/data/sacct/sacct_P_wide.txt" >/dev/null
"${alone[@]}" nodewise overview >overview.txt
grep -q 'GPU-hours' overview.txt
"${alone[@]}" nodewise report --to cluster.html --full >/dev/null
grep -q '<svg' cluster.html

"${alone[@]}" nodewise report --to cluster.pdf 2>refusal.txt && exit 1
grep -q "$scratch/env/bin/python.* -m pip install 'weasyprint" refusal.txt
"${alone[@]}" nodewise mcp </dev/null 2>refusal.txt && exit 1
grep -q "pip install 'mcp" refusal.txt

"${alone[@]}" nodewise serve --public --socket web.sock >/dev/null 2>server.log &
server=$!
"${alone[@]}" python - <<'PYTHON' || { cat server.log; exit 1; }
import re
import httpx

transport = httpx.HTTPTransport(uds="web.sock", retries=8)
with httpx.Client(transport=transport, base_url="http://localhost", timeout=120) as client:
    files = re.findall(r'"(/static/[^"]+)"', client.get("/").raise_for_status().text)
    assert files
    for path in files:
        client.get(path).raise_for_status()
PYTHON

echo "The wheel works."
