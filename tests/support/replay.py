"""What scripts/replay runs."""

import sys
import tempfile
from itertools import batched
from pathlib import Path
from urllib.parse import urlsplit

from anchorwatch.captures.files import read_capture
from anchorwatch.demo.model.server import Reply, ScriptedModel
from support.serving import serving

TRANSPORT = ("host", "content-length", "content-encoding", "transfer-encoding", "connection", "accept-encoding")


def replay(paths):
    changed = sent = 0
    with ScriptedModel() as model, tempfile.TemporaryDirectory() as folder:
        flags = "--audit-host", model.host, "--upstream-ca", model.ca_file, "--guard", "restore", "--guard", "loops"
        with (
            serving(Path(folder), *flags, env={"ANCHORWATCH_GUARD_DEADLINE_MS": "10000"}) as serve,
            serve.client() as client,
        ):
            for path in paths:
                for request, response in batched(read_capture(Path(path)), 2):
                    if not request.inference or request.method != "POST":
                        continue
                    model.requests.clear()
                    model.script = lambda _, response=response: Reply(
                        raw=[response.body], status=response.status or 502
                    )
                    headers = [pair for pair in request.headers if pair[0].lower() not in TRANSPORT]
                    client.post(model.url + urlsplit(request.url).path, content=request.body, headers=headers)
                    sent += 1
                    if [arrived.body for arrived in model.requests] != [request.body]:
                        changed += 1
                        print(f"{path}: entry {request.entry} did not reach the model as it was sent")
            missed = serve.wait_until_idle(sent)["guard"]["missed"]
    print(f"{sent - changed} of {sent} requests reached the model byte for byte; the guard missed {missed} deadlines")
    return int(bool(changed or missed or not sent))


if __name__ == "__main__":
    sys.exit(replay(sys.argv[1:]))
