"""Downloading a backbone from a mirror of the hub, which gives a status and none of the hub's error codes."""

import hashlib
import json
import shutil
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import unquote

import pytest
from helpers import run

LOCATE = """
from sloth.models.store.hub import locate
folder = locate("some/bert")
print(*(file.relative_to(folder) for file in folder.rglob("*.*")))
"""
COMMIT = "0" * 40


class Mirror(BaseHTTPRequestHandler):
    def do_HEAD(self):
        server, path = self.server, self.path.partition("?")[0]
        server.requests.append(path)
        name = unquote(path.partition("/resolve/")[2].partition("/")[2])
        if name:
            content = b"" if name in server.refused else server.files.get(name, b"")
        elif "/tree/" in path:
            listed = [
                {"type": "file", "path": n, "size": len(f), "oid": "1"} for n, f in server.files.items()
            ]
            content = json.dumps(listed).encode()
        else:
            content = json.dumps({"id": "some/bert", "sha": COMMIT}).encode()
        self.send_response(200 if content else 403 if name in server.refused else 404)
        if server.error_code and not content:
            self.send_header("X-Error-Code", server.error_code)
        self.send_header("Content-Length", len(content))
        if content:
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        return content

    def do_GET(self):
        content = self.do_HEAD()
        self.wfile.write(
            content[:100] if self.server.drops and self.path.endswith("safetensors") else content
        )


@pytest.fixture
def mirror(tiny_bert, tmp_path):
    def locate(offline=False, **options):
        server.requests = []
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": str(tmp_path)}
        return run(sys.executable, "-c", LOCATE, env=env | {"HF_HUB_OFFLINE": str(int(offline))}, **options)

    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.files = {file.name: file.read_bytes() for file in tiny_bert.iterdir()}
        server.locate, server.refused, server.error_code, server.drops = locate, [], None, False
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_only_the_needed_files_are_fetched_and_a_pickle_stays_on_the_hub(mirror):
    modules = [{"path": "", "type": "Transformer"}, {"path": "2_[Dense]", "type": "Dense"}]
    mirror.files["modules.json"] = json.dumps(modules).encode()
    mirror.files |= dict.fromkeys(["config_setfit.json", "2_[Dense]/config.json"], b"{}")
    mirror.files["2_[Dense]/pytorch_model.bin"] = b"."
    needed = set(mirror.files)
    mirror.files |= dict.fromkeys(["model_head.pkl", "pytorch_model.bin", "onnx/config.json"], b".")
    assert {"config.json", "model.safetensors"} <= set(mirror.locate().stdout.split()) == needed


def test_an_uploaded_model_folder_loads_by_its_id(mirror, train, tmp_path):
    mirror.files = {file.name: file.read_bytes() for file in (train() / "model").iterdir()}
    env = {"HF_ENDPOINT": f"http://127.0.0.1:{mirror.server_port}", "HF_HUB_CACHE": str(tmp_path)}
    mirror.requests, code = [], "import sloth; print(*sloth.load('some/bert').tasks)"
    for offline in "01":
        assert "sentiment" in run(sys.executable, "-c", code, env=env | {"HF_HUB_OFFLINE": offline}).stdout


def test_a_refusal_is_not_taken_for_an_absent_file(mirror):
    mirror.files["tokenizer_config.json"], mirror.refused = b"{}", ["tokenizer_config.json"]
    assert "could not be fetched" in mirror.locate(ok=False).stderr


def test_a_half_filled_cache_is_completed_and_a_full_one_needs_no_network(mirror, tmp_path):
    mirror.files["tokenizer_config.json"] = b"{}"
    mirror.locate()
    shutil.rmtree(next(tmp_path.glob("*/trees")))  # as another program leaves it
    next(tmp_path.glob("*/snapshots/*/tokenizer_config.json")).unlink()
    assert "model.safetensors" in mirror.locate(offline=True).stdout
    assert "tokenizer_config.json" in mirror.locate().stdout
    mirror.locate()
    assert not mirror.requests


def test_a_gated_repository_is_called_gated(mirror):
    mirror.refused, mirror.error_code = list(mirror.files), "GatedRepo"
    assert "SlothError: some/bert is gated" in mirror.locate(ok=False).stderr


@pytest.mark.slow  # the hub's client tries again for a while
def test_a_dropped_download_is_an_error_of_ours(mirror):
    mirror.drops = True
    last_line = mirror.locate(ok=False).stderr.splitlines()[-1]
    assert "SlothError" in last_line and "Check the network" in last_line
