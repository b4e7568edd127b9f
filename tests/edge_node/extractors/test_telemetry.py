"""ONNX Runtime's official builds report their use, unless they are told not to before they load."""

import os
import subprocess
import sys

import pytest


def test_loading_the_encoder_stores_no_device_id(tmp_path):
    pytest.importorskip("onnx")
    environment = os.environ | {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    environment.pop("ORT_DISABLE_TELEMETRY", None)
    script = "import edge_node.extractors.appearance.encoder"
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert not list(tmp_path.rglob("deviceid"))
