"""Uses the fleet view with the official Kubernetes client, and prints what it sees.

Usage: client.py KUBECONFIG CONTEXT NAMESPACE STALE_VERSION
"""

import sys

from kubernetes import client, config, watch
from kubernetes.client.rest import ApiException
from kubernetes.stream import stream

kubeconfig, context, namespace, stale_version = sys.argv[1:]


def connect(name):
    return client.CoreV1Api(config.new_client_from_config(kubeconfig, name, persist_config=False))


def list_in_pages(core):
    """Prints each page, and returns the list's version."""
    token = None
    while True:
        page = core.list_namespaced_config_map(namespace, limit=3, _continue=token)
        print("page:", *(item.metadata.name for item in page.items))
        token = page.metadata._continue
        if not token:
            return page.metadata.resource_version


def next_event(core, label, version):
    """Prints the first event after a version, and returns the version to resume from."""
    watcher = watch.Watch()
    events = watcher.stream(core.list_namespaced_config_map, namespace, resource_version=version)
    try:
        event = next(events)
    except ApiException as error:
        print(f"{label}: status {error.status}")
        return None
    finally:
        events.close()
    print(f"{label}:", event["type"], event["object"].metadata.name, event["object"].data["home"])
    return watcher.resource_version


def run(core, pod):
    command = ["sh", "-c", 'echo "$PLACE"; echo failed >&2; exit 7']
    try:
        session = stream(core.connect_get_namespaced_pod_exec, pod, namespace, command=command,
                         stdout=True, stderr=True, _preload_content=False)
    except ApiException as error:
        print(f"exec {pod}: refused:", error.reason)
        return
    session.run_forever()
    print(f"exec {pod}:", session.read_stdout(0).strip(), "|", session.read_stderr(0).strip(), "|", session.returncode)


fleet = connect(context)
version = list_in_pages(fleet)

connect("west").delete_namespaced_config_map("a", namespace)
version = next_event(fleet, "watch", version)
connect("east").patch_namespaced_config_map("a", namespace, {"data": {"home": "moved"}})
next_event(fleet, "resumed", version)
next_event(fleet, "stale", stale_version)

for name in ("web-0@east", "web-0@west", "web-0"):
    run(fleet, name)
