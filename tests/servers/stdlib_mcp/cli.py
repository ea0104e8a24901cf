"""The command line of a calibration build."""

import argparse
import signal
import sys
from pathlib import Path

from stdlib_mcp.http_server import HttpServer


def run_server(service_class, defects, variants=()):
    parser = argparse.ArgumentParser(description=service_class.__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--defect", action="append", default=[], choices=list(defects))
    parser.add_argument("--variant", action="append", default=[], choices=list(variants))
    options = parser.parse_args()
    data_directory = options.data_dir.resolve()
    data_directory.mkdir(parents=True, exist_ok=True)

    server = HttpServer()
    server.service = service_class(server.origin, data_directory)
    for apply_patch in [variants[name] for name in options.variant] + [defects[name] for name in options.defect]:
        apply_patch(server.service)
    profile_path = data_directory / "profile.toml"
    profile_path.write_text(server.service.render_profile())
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    print(profile_path, flush=True)
    server.serve_forever()
