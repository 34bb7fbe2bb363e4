import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image


def parse_photo(folder, *options, **environment):
    Image.fromarray(np.full((48, 64, 3), 90, np.uint8)).save(folder / "photo.png")
    (folder / "torch.py").write_text("raise ImportError")  # it hides the real one
    command = [sys.executable, "-m", "evgram", "parse", "photo.png", *options]
    environment = os.environ | environment
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


class CutShort(BaseHTTPRequestHandler):
    """A hub that promises a megabyte, and sends less."""

    def do_HEAD(self):
        self.send_response(200)
        headers = {"X-Repo-Commit": "0" * 40, "ETag": '"abc"', "Content-Length": 10**6}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(bytes(1000))

    def log_message(self, *_):
        pass


def test_a_download_that_is_cut_short_leaves_nothing_and_names_the_way_out(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), CutShort) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "NO_PROXY": "127.0.0.1"}
        done = parse_photo(tmp_path, **hub, HF_HUB_CACHE=str(tmp_path / "hub"), HF_HUB_OFFLINE="0")
        server.shutdown()
    assert done.returncode == 1
    assert "--model kitti2015" in done.stderr.splitlines()[-1]
    assert not [x for x in tmp_path.glob("hub/*/[bs]*/**/*") if x.is_file()]
    assert not (tmp_path / "evgram-out").exists()


def test_with_no_network_and_no_copy_the_classical_model_still_parses(tmp_path):
    offline = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    (message,) = parse_photo(tmp_path, **offline).stderr.splitlines()
    assert "--model kitti2015" in message
    assert parse_photo(tmp_path, "--model", "kitti2015", **offline).returncode == 0


@pytest.mark.dinov2
def test_with_a_copy_the_default_model_needs_neither_a_network_nor_torch(tmp_path):
    done = parse_photo(tmp_path, HF_HUB_OFFLINE="1")
    (warning,) = done.stderr.splitlines()
    assert done.returncode == 0 and "photo is unlike the streets" in warning
    assert "with the model general" in done.stdout
