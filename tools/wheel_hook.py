"""The build back end's hook. It lets make build the wheel's native files, in the folder that BUILD names."""

from __future__ import annotations

import os
import subprocess
import sys
import sysconfig
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Hook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux":
            raise RuntimeError("trainer runs only on Linux. On Windows, install it inside WSL.")
        # Installing a Python package must not change the system, so what is missing goes into .deps/.
        environment = {**os.environ, "UNPACK_ONLY": "1"}
        subprocess.run(["make", "wheel-files", f"PYTHON={sys.executable}"], cwd=self.root, env=environment, check=True)
        files = os.path.join(self.root, os.environ.get("BUILD", "build"), "wheel")
        build_data["force_include"][files] = "cnn_trainer"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")
