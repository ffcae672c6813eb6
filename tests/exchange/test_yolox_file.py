"""YOLOX-nano's ONNX file gives ONNX Runtime's answers, and a changed file gives the right weights or a clear error."""

import sys
import unittest

import cv2
import numpy as np
import onnx
import onnxruntime
from support import ROOT, SHARED, ProgramTest

WEIGHTS, CFG = SHARED / "models/yolox-nano/yolox_nano.onnx", ROOT / "cfg/yolox-nano.cfg"
FLAGS = ["--set=width=416", "--set=height=416", "--thresh=0.02", "--nms=1"]


@unittest.skipUnless(WEIGHTS.exists(), "needs ../shared/models/yolox-nano")
class File(ProgramTest):
    def setUp(self):
        super().setUp()
        self.picture = cv2.resize(cv2.imread(str(min((SHARED / "data/aquarium/images/val").iterdir()))), (416, 416))
        cv2.imwrite(str(self.folder / "in.png"), self.picture)

    def test_the_answers_are_those_of_onnx_runtime_before_and_after_new(self):
        session = onnxruntime.InferenceSession(WEIGHTS)
        (values,) = session.run(None, {"images": np.float32(self.picture).transpose(2, 0, 1)[None]})[0]
        cells = np.float32([(x, y, 416 // s) for s in (8, 16, 32) for y in range(416 // s) for x in range(416 // s)])
        boxes = np.hstack([values[:, :2] + cells[:, :2], np.exp(values[:, 2:4])]) / cells[:, 2:]
        scores = values[:, 4:5] * values[:, 5:]
        ours = self.trainer_json("predict", CFG, WEIGHTS, "in.png", *FLAGS)["detections"]
        best = scores.max(0).argsort()[-1]
        names = (ROOT / "src/new/models.c").read_text().split("char text[] =")[1].split(";")[0]
        name = "".join(part.strip().strip('"') for part in names.splitlines()).split(",")[best]
        self.write("set/classes.txt", f"other\n{name}\n")
        for index in range(3):
            cv2.imwrite(str(self.folder / f"set/{index}.png"), np.roll(self.picture, 99 * index, 0))
            self.write(f"set/{index}.txt", "0 .5 .5 .2 .2\n1 .3 .3 .2 .2\n")
        self.assertEqual(self.trainer_json("new", "n.cfg", "--data=set", "--weights", WEIGHTS)["classes_kept"], 1)
        kept = self.trainer_json("predict", "n.cfg", "n.start.weights", "in.png", *FLAGS)["detections"]
        kept = [{**one, "class": best} for one in kept if one["class"] == 1]
        self.assertAlmostEqual(len(ours), (scores > 0.02).sum(), delta=1)
        for found in (ours, kept):
            gap = max(
                np.maximum(np.abs(boxes - one["box"]).max(1), np.abs(scores[:, one["class"]] - one["confidence"])).min()
                for one in found
            )
            print(f"{len(found)} boxes differ by {gap:.1e}", file=sys.stderr)
            self.assertLess(gap, 1e-4)

    def test_other_names_and_another_order_of_the_constants_change_nothing(self):
        model = onnx.load(WEIGHTS)
        constants = list(model.graph.initializer)[::-1]
        del model.graph.initializer[:]
        for constant in constants:
            model.graph.initializer.append(constant)
            model.graph.initializer[-1].name = "x" + constant.name
            model.graph.node.insert(0, onnx.helper.make_node("Identity", ["x" + constant.name], [constant.name]))
        onnx.save(model, self.folder / "m.onnx")
        self.assertEqual(*(self.trainer_json("predict", CFG, path, "in.png", *FLAGS) for path in (WEIGHTS, "m.onnx")))

    def test_cut_foreign_and_reordered_files_are_refused(self):
        whole, model = WEIGHTS.read_bytes(), onnx.load(WEIGHTS)
        nodes = list(model.graph.node)
        first, second = [i for i, node in enumerate(nodes) if node.op_type == "Conv"][3:5]  # Both read one value.
        nodes.insert(first, nodes.pop(second))
        del model.graph.node[:]
        model.graph.node.extend(nodes)
        self.trainer("export", CFG, WEIGHTS, "--out=ours.onnx")
        cases = [(whole[:size], "cut short") for size in (0, 100, len(whole) // 2, len(whole) - 1)]
        cases += [(b"<html>" * 9, "not an ONNX file"), (model.SerializeToString(), "another place")]
        for content, phrase in [*cases, ((self.folder / "ours.onnx").read_bytes(), "another shape")]:
            (self.folder / "m.onnx").write_bytes(content)
            self.assert_says(self.trainer("predict", CFG, "m.onnx", "in.png", status=1).stderr, "m.onnx", phrase)
