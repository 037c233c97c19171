"""What wandb's own client sends to a stand-in for the service, on this machine."""

import gzip
import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from helpers import TRAIN, run, start

pytestmark = pytest.mark.slow


class Service(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        asked = json.loads(gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body)
        if self.path.endswith("file_stream"):
            sent = asked.get("files", {}).get("wandb-history.jsonl", {"content": [], "offset": 0})
            lines = self.server.history[self.path.split("/")[-2]]
            lines[sent["offset"] : sent["offset"] + len(sent["content"])] = sent["content"]
            return self.answer({})
        return self.answer({"data": self.query(asked["query"], asked.get("variables") or {})})

    def do_PUT(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.answer({})

    def query(self, query, variables):
        project = {"name": "sloth", "entity": {"name": "team"}}
        if "upsertBucket" in query:
            known = self.server.runs.setdefault(variables.get("name") or variables["id"], {})
            known |= {key: value for key, value in variables.items() if value}
            bucket = {"id": known["name"], "name": known["name"], "project": project}
            return {"upsertBucket": {"bucket": bucket, "inserted": True}}
        if "createRunFiles" in query:
            address = f"http://127.0.0.1:{self.server.server_port}/upload"
            files = [{"name": name, "uploadUrl": address} for name in variables["files"]]
            return {"createRunFiles": {"runID": variables["run"], "uploadHeaders": [], "files": files}}
        if "historyTail" in query:
            lines = self.server.history[variables["name"]]
            counts = {
                "historyLineCount": len(lines),
                "logLineCount": 0,
                "eventsLineCount": 0,
                "eventsTail": "[]",
            }
            bucket = counts | {
                "name": variables["name"],
                "historyTail": json.dumps(lines[-1:]),
                "config": "{}",
            }
            bucket |= {"summaryMetrics": lines[-1] if lines else "{}", "wandbConfig": '{"t": 1}'}
            return {"model": project | {"bucket": bucket if variables["name"] in self.server.runs else None}}
        return {
            "viewer": {"id": "1", "entity": "team", "username": "user", "flags": "{}", "teams": {"edges": []}}
        }

    def answer(self, content):
        self.send_response(200)
        self.send_header("Content-Length", len(body := json.dumps(content).encode()))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def service(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.runs, server.history = {}, defaultdict(list)
        server.env = {
            "WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}",
            "WANDB_API_KEY": "0" * 40,
            "NETRC": str(tmp_path / "netrc"),
            "PYTHONPATH": str(Path(__file__).parent),
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


ONLINE = ["wandb.mode=online", "wandb.log_tables=false", "trainer.log_every_n_steps=1"]


def test_jobs_have_readable_names_and_a_group_gathers_seeds(service, quick, tmp_path):
    sweep = ["-m", "reg=rdrop,none", "seed=0,1", f"hydra.sweep.dir={tmp_path}/idea"]
    said = run(*TRAIN, *quick, *ONLINE, *sweep, env=service.env).stderr
    assert "=== reg=rdrop seed=1 ===" in said and "W&B failed" not in said
    assert {(each["displayName"], each["groupName"]) for each in service.runs.values()} == {
        (f"reg={reg} seed={seed}", f"idea reg={reg}") for reg in ("none", "rdrop") for seed in (0, 1)
    }


def test_a_killed_and_resumed_run_has_each_step_once(service, quick, tmp_path):
    keys = [
        *quick,
        *ONLINE,
        "trainer.max_steps=8",
        "checkpoint.every_n_steps=2",
        f"output_dir={tmp_path}/run",
    ]
    keys += ["+aux.probe._target_=probes.Probe", "+aux.probe.weight=1"]
    killed = start(*TRAIN, *keys, env=service.env | {"PROBE_SIGNAL": "SIGKILL@0.75"})
    said, _ = killed.communicate()
    assert killed.returncode == -9, said
    run(*TRAIN, *keys, "resume=true", env=service.env)
    (name,) = service.runs
    steps = [row["step"] for row in map(json.loads, service.history[name]) if "loss/total" in row]
    assert steps == list(range(1, 9))
