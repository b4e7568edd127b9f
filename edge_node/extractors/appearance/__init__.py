"""The appearance extractor: what the changed parts of a picture look like."""

import os

# Unless this is set before it loads, ONNX Runtime stores a device id and reports to Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
