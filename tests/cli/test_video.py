"""`predict` on videos."""

import csv
import json
import os
import shutil
import subprocess
import time
import unittest

from support import TINY_CFG, TRAINER, ProgramTest, clean_environment, write_png

ORDER = ["red", "green", "blue", "green", "red", "red", "blue"]


@unittest.skipUnless(shutil.which("ffmpeg"), "needs ffmpeg")
class Videos(ProgramTest):
    def setUp(self):
        super().setUp()
        self.model = self.trainer_json(*self.tiny_job(TINY_CFG))["model"]
        for number, name in enumerate(ORDER):
            shutil.copy(self.folder / f"colours/val/{name}/{number % 4}.png", self.folder / f"{number}.png")

    def ffmpeg(self, *arguments):
        subprocess.run(["ffmpeg", "-v", "error", "-y", *arguments], cwd=self.folder, check=True)

    def frames(self, *arguments):
        return [
            json.loads(line) for line in self.trainer("predict", self.model, *arguments, "--json").stdout.splitlines()
        ]

    def test_each_frame_has_its_own_time_and_its_images_answer(self):
        self.ffmpeg("-r", "10", "-i", "%d.png", "-vf", "setpts=N*N", "-c:v", "png", "file:a:b ü.MKV")
        frames, images = self.frames("a:b ü.MKV"), self.frames(*(f"{number}.png" for number in range(len(ORDER))))
        self.assertEqual([one["probabilities"] for one in frames], [one["probabilities"] for one in images])
        self.assertEqual([(one["frame"], round(one["time"], 3)) for one in frames], [(n, n * n / 10) for n in range(7)])
        for flag in ("--csv", "--counts"):
            rows = list(csv.reader(self.trainer("predict", self.model, "0.png", "a:b ü.MKV", flag).stdout.splitlines()))
            self.assertEqual([row[1:3] for row in rows[:4]], [["frame", "time"], ["", ""], ["0", "0"], ["1", "0.1"]])

    def test_the_saved_video_has_the_same_frames_at_the_same_pace(self):
        self.ffmpeg("-r", "30000/1001", "-i", "%d.png", "-vf", "scale=201:151,setsar=2", "-c:v", "png", "clip.avi")
        saved = self.frames("clip.avi", "--save", "painted")[0]["saved"]
        first, second = (
            [(one["name"], round(one["time"], 3)) for one in self.frames(path)] for path in ("clip.avi", saved)
        )
        self.assertEqual((saved, first, [name for name, _ in first]), ("painted/clip.mp4", second, ORDER))
        probe = subprocess.run(["ffmpeg", "-i", saved], cwd=self.folder, capture_output=True, text=True, check=False)
        self.assertIn("202x152 [SAR 2:1", probe.stderr)
        self.write(saved, "the user's")
        self.assertIn(
            "exists already", self.trainer("predict", self.model, "clip.avi", "--save=painted", status=1).stderr
        )
        self.assertIn("outside", self.trainer("predict", self.model, "clip.avi", "--save=.", status=2).stderr)

    def test_no_frame_is_lost_where_the_size_changes(self):
        write_png(self.folder / "3.png", 40, 30, bytes([0, 250, 0] * 40 * 30))
        self.ffmpeg("-i", "%d.png", "-c:v", "copy", "clip.mkv")
        self.assertEqual([one["name"] for one in self.frames("clip.mkv")], ORDER)

    def test_bad_videos_and_a_missing_ffmpeg_get_clear_errors(self):
        self.write("text.mp4", "not a video")
        for name, phrase in (("text.mp4", "cannot read this video"), ("absent.mp4", "check the path")):
            self.assert_says(self.trainer("predict", self.model, name, "--save=p", status=1).stderr, name, phrase)
        said = self.trainer("predict", self.model, "text.mp4", status=1, environment={"PATH": "/absent"}).stderr
        self.assertIn("needs the program ffmpeg; install it", said)
        self.assertIn("image files", self.trainer("predict", self.model, "text.mp4", "--sort=s", status=2).stderr)
        self.ffmpeg("-f", "lavfi", "-i", "testsrc=d=8", "-c:v", "mjpeg", "whole.mkv")
        whole = (self.folder / "whole.mkv").read_bytes()
        (self.folder / "cut.mkv").write_bytes(whole[: len(whole) // 2])
        result = self.trainer("predict", self.model, "cut.mkv", "whole.mkv", "--save=kept", status=1)
        self.assert_says(result.stderr, "damaged or missing", "cut.mkv: the video is damaged")
        self.assertEqual(sorted(path.name for path in self.folder.glob("kept/*.mp4")), ["cut.mp4", "whole.mp4"])

    def test_a_signal_leaves_no_part_of_a_video(self):
        self.ffmpeg("-f", "lavfi", "-i", "testsrc=d=200:s=32x32", "-c:v", "mjpeg", "clip.mkv")
        command = [TRAINER, "predict", self.model, "clip.mkv", "--save=painted"]
        with subprocess.Popen(command, cwd=self.folder, env=clean_environment(), stdout=subprocess.PIPE) as child:
            child.stdout.readline()
            child.terminate()
            child.communicate()
        self.assertEqual((child.returncode, os.listdir(self.folder / "painted")), (-15, [".trainer-files"]))

    def test_ffmpeg_is_inside_the_budget(self):
        self.ffmpeg("-f", "lavfi", "-i", "testsrc=d=8:s=640x480", "-c:v", "mjpeg", "clip.mkv")
        command = [TRAINER, "predict", self.model, "clip.mkv", "--threads=1", "--save=painted"]
        start = time.monotonic()
        child = subprocess.Popen(command, cwd=self.folder, env=clean_environment(), stdout=subprocess.DEVNULL)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        self.assertEqual(child.returncode, 0)
        self.assertLess((usage.ru_utime + usage.ru_stime) / (time.monotonic() - start), 1.1)
