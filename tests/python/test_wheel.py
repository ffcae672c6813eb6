"""What pip has installed needs nothing of the system but its C library."""

import hashlib
import http.server
import re
import subprocess
import sys
import threading
from pathlib import Path

import cnn_trainer
import cnn_trainer_program
from PIL import Image
from support import ProgramTest

PACKAGE = Path(cnn_trainer.__file__).resolve().parent


class Wheel(ProgramTest):
    def test_every_library_is_the_wheels_own_or_the_c_librarys(self):
        files = [PACKAGE / "bin/trainer", PACKAGE / "lib/libtrainer.so", *PACKAGE.glob("lib/trainer/trainer-lib*")]
        self.assertGreater(len(files), 8)
        for file in files:
            for name, path in re.findall(r"(\S+) => (\S+)", subprocess.check_output(["ldd", file], text=True)):
                self.assertTrue(
                    path.startswith(str(PACKAGE)) or re.match(r"lib(c|m|dl|rt|pthread)\.so", name), (file, path)
                )

    def test_every_format_is_read_with_the_wheels_own_library(self):
        model = self.trainer_json(*self.tiny_job())["model"]
        for name in ("a.webp", "a.tif", "a.jpg"):
            Image.open(self.folder / "colours/val/red/0.png").save(self.folder / name, compression="tiff_lzw")
        result = self.trainer(
            "predict", model, "a.webp", "a.tif", "a.jpg", environment={"LD_DEBUG": "files", "PATH": ""}
        )
        self.assertEqual(len(re.findall(r"\n +\S+ +red\n +\S+ +\w+\n +\S+ +\w+\n", result.stdout)), 3, result.stdout)
        for name in ("openblas", "webp", "tiff", "gomp"):
            self.assertRegex(result.stderr, f"calling init: {re.escape(str(PACKAGE))}.*trainer-lib{name}")

    def test_a_job_script_runs_outside_the_virtual_environment(self):
        script = self.trainer("submit", *self.tiny_job()[1:], "--threads=1", "--scheduler=pbs", "--dry-run").stdout
        environment = {"PATH": "/usr/bin:/bin", "PBS_O_WORKDIR": str(self.folder)}
        subprocess.run(["bash", self.write("job.sh", script)], env=environment, check=True, capture_output=True)
        self.assertTrue((self.folder / "out/net.safetensors").exists())

    def test_python_downloads_asks_again_and_checks(self):
        answers = [429, 200, 404, 200]

        class Hub(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(answers.pop(0))
                self.send_header("Retry-After", "0")
                self.end_headers()
                self.wfile.write(b"weights")

            def log_message(self, *_):
                pass

        server = http.server.HTTPServer(("127.0.0.1", 0), Hub)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.addCleanup(server.shutdown)
        address, tools = f"http://127.0.0.1:{server.server_port}", [sys.executable, cnn_trainer_program.__file__]
        subprocess.run([*tools, "download", address, self.folder / "a", "7"], check=True, env={})
        self.assertEqual((self.folder / "a").read_bytes(), b"weights")
        self.tiny_job()
        environment = {
            "HF_ENDPOINT": address,
            "XDG_CACHE_HOME": str(self.folder),
            "HF_HUB_CACHE": "none",
            "PATH": "",
            "no_proxy": "*",
        }
        for phrase in ("404", hashlib.sha256(b"weights").hexdigest()):
            self.assertIn(
                phrase, self.trainer("new", "a.cfg", "--data=colours", status=1, environment=environment).stderr
            )
