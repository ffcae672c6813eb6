"""A file past each stated limit is refused by that limit's name, before it takes memory or time."""

import gzip
import os
import resource
import struct
import subprocess
import unittest
from pathlib import Path

from support import ROOT, TRAINER, ProgramTest, clean_environment, write_png

NET = "[net]\nwidth=16\nheight=16\nchannels=3\nbatch=2\n"
END = "[connected]\noutput=2\n[softmax]\n"
DETECTOR = "[convolutional]\nfilters=6\n[yolo]\nclasses=1\nanchors=4,4\n"
SANITIZED = b"__asan_init" in Path(TRAINER).read_bytes()


def cap():
    """A refusal takes milliseconds. These only end a program that has begun the work that it should have refused."""
    if not SANITIZED:  # whose shadow memory is terabytes of address space
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (5, 5))


class Limits(ProgramTest):
    def setUp(self):
        super().setUp()
        self.write("net.cfg", NET + END)
        self.write("a.names", "ant\nbee\n")
        self.write("list.txt", "ant.png\n")
        self.write("net.data", "train=list.txt\nlabels=a.names\n")
        write_png(self.folder / "ant.png", 2, 2, bytes(12))

    def assert_refused(self, *phrases, command=("train", "net.cfg")):
        result = subprocess.run(
            [TRAINER, *command, "--threads=1", "--device=cpu"],
            cwd=self.folder,
            env=clean_environment(),
            preexec_fn=cap,
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual(result.returncode, 1, result.stderr)
        self.assert_says(result.stderr, "limit", *phrases)

    @unittest.skipIf(SANITIZED, "its shadow memory passes any such limit")
    def test_a_limit_without_room_for_every_threads_blas_buffer_still_trains(self):
        command = [TRAINER, *self.tiny_job(), "--threads=8", "--device=cpu"]
        for flag in ("-d", "-v"):
            limited = ["bash", "-c", f'ulimit {flag} 800000 && exec "$@"', "bash", *command, "--fresh"]
            result = subprocess.run(limited, cwd=self.folder, capture_output=True, text=True, timeout=60, check=False)
            self.assertEqual(result.returncode, 0, result.stderr)

    def test_cfgs(self):
        wide = NET.replace("16", "16384")
        for cfg, limit in [
            (NET + "#" * 65537, "65536 bytes"),
            (NET + "[dropout]\n" * 4096, "4096 sections"),
            (NET + "".join(f"key{i}=1\n" for i in range(257)) + END, "256 keys"),
            (NET.replace("width=16", "width=16385") + END, "to 16384"),
            (NET + "[upsample]\nstride=1024\n" * 2 + END, "16384 per side"),
            (NET + "[convolutional]\nfilters=1048577\n" + END, "to 1048576"),
            (NET + "[convolutional]\nsize=1025\n" + END, "to 1024"),
            (wide + "[convolutional]\nfilters=1048576\n" + END, "2147483647 values"),
            (wide.replace("batch=2", "batch=3") + "[avgpool]\n" + END, "2147483647 values"),
            (NET + "[connected]\noutput=1048576\n" * 2 + END, "4294967295 parameters"),
            (NET + "[dropout]\n[route]\nlayers=" + "0," * 17 + "\n" + END, "16 values"),
            (NET + DETECTOR + "num=33\n", "to 32"),
            (NET + "steps=" + "1," * 65 + "\n" + END, "64 values"),
            (NET.replace("batch=2", "batch=1048577") + END, "to 1048576"),
            (NET.replace("batch=2", "batch=99999999999999") + END, "to 1048576"),
        ]:
            with self.subTest(limit):
                self.write("net.cfg", cfg)
                self.assert_refused("net.cfg:", limit)

    def test_names(self):
        for names, limit in [("a" * 1025, "1024 bytes"), ("a\n" * 1000001, "1000000 classes")]:
            with self.subTest(limit):
                self.write("a.names", names)
                self.assert_refused("a.names:", limit)

    def test_lists(self):
        self.write("list.txt", "a/" * 1025)
        self.assert_refused("list.txt:1:", "2048 bytes")
        with (self.folder / "list.txt").open("wb") as file:
            file.writelines([b"a\n" * 1000000] * 100 + [b"a\n"])
        self.assert_refused("list.txt:", "100000000 lines")

    def test_folders(self):
        self.write("deep/" + "a/" * 34 + "1.png", "")
        self.assert_refused("limit of 32", command=("train", "net.cfg", "--data", "deep"))

    def test_boxes(self):
        self.write("net.cfg", NET + DETECTOR)
        self.write("net.data", "train=list.txt\n")
        self.write("ant.txt", "0 .5 .5 .1 .1\n" * 100001)
        self.assert_refused("ant.txt:100001:", "100000 boxes")

    def test_images(self):
        def png(width, height):
            return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)

        jpeg = (ROOT / "tests/fixtures/images/progressive.jpg").read_bytes()
        size, scan = jpeg.index(b"\xff\xc2") + 5, jpeg.rindex(b"\xff\xda")
        for content, limit in [
            (png(65501, 1), "65500 on a side"),
            (png(12000, 12000), "134217728 pixels"),
            (b"BM" + bytes(12) + struct.pack("<IiiHH", 40, 60000, -60000, 1, 24) + bytes(24), "134217728 pixels"),
            (jpeg[:size] + struct.pack(">HH", 60000, 60000) + jpeg[size + 4 :], "134217728 pixels"),
            (jpeg[:scan] + jpeg[scan:-2] * 257 + jpeg[-2:], "256 scans"),
        ]:
            with self.subTest(limit):
                (self.folder / "ant.png").write_bytes(content)
                self.assert_refused("ant.png:", limit)
        os.truncate(self.folder / "ant.png", (1 << 29) + 1)
        self.assert_refused("ant.png:", "512 MiB")

    def test_idx_files(self):
        self.write("net.data", "train=train-images-idx3-ubyte.gz\n")
        for sizes, limit in [
            ((6000000, 28, 28), "4.0 GiB"),
            ((100000001, 1, 1), "100000000"),
            ((1, 70000, 1), "65500"),
        ]:
            with self.subTest(limit):
                content = gzip.compress(struct.pack(">4I", 0x803, *sizes) + bytes(1 << 23), 1)
                (self.folder / "train-images-idx3-ubyte.gz").write_bytes(content)
                self.assert_refused("train-images-idx3-ubyte.gz:", limit)
