"""Downloading a backbone from a mirror of the hub, which gives a status and none of the hub's error codes."""

import hashlib
import shutil
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from helpers import run

LOCATE = "from sloth.store.hub import locate; print(*(file.name for file in locate('some/bert').iterdir()))"


@pytest.fixture
def locate_on_mirror(tiny_bert, tmp_path):
    class Mirror(BaseHTTPRequestHandler):
        def do_HEAD(self):
            file = tiny_bert / self.path.rpartition("/")[2]
            content = file.read_bytes() if file.is_file() else locate.added.get(file.name, b"")
            server.requests.append(self.path)
            if server.error_code:
                content = b""
            self.send_response(200 if content else server.status_of_absent)
            if server.error_code:
                self.send_header("X-Error-Code", server.error_code)
            self.send_header("Content-Length", len(content))
            if content:
                self.send_header("ETag", hashlib.sha256(content).hexdigest())
                self.send_header("X-Repo-Commit", "0" * 40)
            self.end_headers()
            return content

        def do_GET(self):
            content = self.do_HEAD()
            self.wfile.write(content[:100] if server.drops and self.path.endswith("safetensors") else content)

    def locate(status_of_absent, error_code=None, drops=False, **options):
        server.status_of_absent, server.error_code, server.drops = status_of_absent, error_code, drops
        server.requests = locate.requests = []
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": str(tmp_path)}
        return run(sys.executable, "-c", LOCATE, env=env | {"HF_HUB_OFFLINE": "0"}, **options)

    locate.added = {}
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield locate
        server.shutdown()


def test_a_bare_404_means_that_an_optional_file_is_absent(locate_on_mirror):
    assert {"config.json", "model.safetensors"} <= set(locate_on_mirror(404).stdout.split())


def test_another_refusal_is_not_taken_for_an_absent_file(locate_on_mirror):
    assert "could not be fetched" in locate_on_mirror(403, ok=False).stderr


def test_a_half_filled_cache_is_completed_and_a_full_one_needs_no_network(locate_on_mirror, tmp_path):
    locate_on_mirror(404)
    shutil.rmtree(next(tmp_path.glob("*/.no_exist")))
    locate_on_mirror(404)
    assert any(path.endswith("tokenizer_config.json") for path in locate_on_mirror.requests)
    locate_on_mirror(404)
    assert not locate_on_mirror.requests


def test_a_gated_repository_is_called_gated(locate_on_mirror):
    assert "SlothError: some/bert is gated" in locate_on_mirror(403, "GatedRepo", ok=False).stderr


@pytest.mark.slow  # the hub's client tries again for a while
def test_a_dropped_download_is_an_error_of_ours(locate_on_mirror):
    last_line = locate_on_mirror(404, drops=True, ok=False).stderr.splitlines()[-1]
    assert "SlothError" in last_line and "Check the network" in last_line


def test_a_setfit_model_is_known_by_its_config_and_its_pickle_stays_on_the_hub(locate_on_mirror):
    locate_on_mirror.added |= {"config_setfit.json": b"{}", "model_head.pkl": b"."}
    assert locate_on_mirror.added.keys() & locate_on_mirror(404).stdout.split() == {"config_setfit.json"}
