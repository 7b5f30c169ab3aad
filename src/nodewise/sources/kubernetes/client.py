"""The questions that `sync` asks of the API server. It only lists and watches."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from nodewise.domain.errors import InputError
from nodewise.domain.extras import missing_extra
from nodewise.domain.settings.live import Cluster
from nodewise.sources.live.retry import PassingError

PAGE_SIZE = 500
# The server sends what it remembers at once, and then only waits.
_WATCH_S = 1
_GONE = 410


class ExpiredError(PassingError):
    """The server no longer remembers the version that a list or a watch goes on from."""


class KubernetesClient:
    """Reads plain JSON through the official client. Each method raises `InputError`."""

    def __init__(self, name: str, target: Cluster) -> None:
        try:
            from kubernetes import client, config
        except ImportError:
            raise InputError(missing_extra("kubernetes")) from None
        # A default would be whichever cluster its user last worked on, with all their rights.
        if bool(target.kubeconfig) == target.in_cluster:
            raise InputError(f"Set either kubeconfig or in_cluster under [clusters.{name}].")
        self._section, self._timeout_s = f"clusters.{name}", target.timeout_s
        found = client.Configuration(retries=0)
        loaders: Any = config
        try:
            if target.kubeconfig:
                path = str(Path(target.kubeconfig).expanduser())
                loaders.load_kube_config(path, target.context, found, persist_config=False)
            else:
                loaders.load_incluster_config(found)
        except Exception as error:
            # YAML's errors quote the file, which holds a token.
            said = error if isinstance(error, config.ConfigException) else "It cannot be read."
            raise InputError(
                f"{target.kubeconfig or 'The service account'} gives no cluster: {said} Correct "
                f"kubeconfig and context under [{self._section}]."
            ) from None
        self._server = found.host
        self._api = client.CoreV1Api(client.ApiClient(found))

    def list_all(self, what: Literal["pods", "nodes"], take: Callable[[Any], None]) -> str:
        """Hands over each object of one moment, a page at a time, and returns its version."""
        more = None
        while True:
            with self._asking(what, limit=PAGE_SIZE, _continue=more) as answer:
                page = json.loads(answer.data)
                items, more = page["items"] or (), page["metadata"].get("continue")
            for item in items:
                take({"kind": what[:-1].capitalize(), **item})
            if not more:
                return str(page["metadata"]["resourceVersion"])

    def deleted_pods(self, since: str, until: str) -> Iterator[Any]:
        """Yields the event of each pod that was deleted between two versions, and maybe later."""
        if int(since) > int(until):
            raise ExpiredError("The cluster is not the one that was read before.")
        while int(since) < int(until):
            before = since
            with self._asking(
                "pods", watch=True, resource_version=since, timeout_seconds=_WATCH_S
            ) as answer:
                for event in map(json.loads, answer):
                    if event["type"] == "ERROR":
                        raise self._failure(event["object"].get("code"), "pods")
                    since = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] == "DELETED":
                        yield event
            if since == before:
                return

    @contextmanager
    def _asking(self, what: str, **options: Any) -> Iterator[Any]:
        from kubernetes.client.exceptions import ApiException
        from urllib3.exceptions import HTTPError

        ask: Any = self._api.list_pod_for_all_namespaces if what == "pods" else self._api.list_node
        try:
            with ask(_preload_content=False, _request_timeout=self._timeout_s, **options) as answer:
                if answer.status != 200:
                    raise self._failure(answer.status, what)
                yield answer
        except ApiException as error:
            raise self._failure(error.status, what) from None
        except (HTTPError, OSError) as error:
            cause = type(getattr(error, "reason", None) or error).__name__
            raise PassingError(
                f"{self._server} did not answer ({cause}). Check that it is up, and its address "
                f"and certificate in {self._section}.kubeconfig."
            ) from None
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{self._server} did not answer as Kubernetes does. Correct the server in "
                f"{self._section}.kubeconfig."
            ) from None

    def _failure(self, status: int | None, what: str) -> InputError:
        if status == _GONE:
            return ExpiredError(f"The list of {what} expired while it was read. Sync again.")
        if status == 401:
            return InputError(f"{self._server} refused the credentials. Renew them.")
        if status == 403:
            return InputError(
                f"{self._server} does not let this account list and watch {what}. Bind it to the "
                "role in deploy/kubernetes/rbac.yaml."
            )
        cause = f"status {status}" if status else "no secure connection"
        return PassingError(f"{self._server} gave no {what} ({cause}). Check it and its address.")
