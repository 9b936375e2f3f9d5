"""`rwflow run augment`."""

import json
import tempfile
import unittest
from pathlib import Path

from program import ProgramTest, rwflow


class Augment(ProgramTest):
    @classmethod
    def setUpClass(cls) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "sheet.jpg")
            cls.generated = json.loads(rwflow("run", "augment", "--epochs=1", f"--save={path}", "--json").stdout)
            cls.picture = path.read_bytes()

    def folder(self, count: int) -> Path:
        folder = Path(self.save(self.picture, "0.jpg")).parent
        for index in range(count):
            (folder / f"{index}.jpg").write_bytes(self.picture)
            (folder / f"{index}.txt").write_text("1 0.5 0.5 0.4 0.4\n")
        return folder

    def test_without_a_folder_it_generates_pictures_and_saves_a_batch(self) -> None:
        self.assertEqual((self.generated["images"], self.generated["corrupt"]), (40, 0))
        self.assertGreaterEqual(self.generated["boxes"], 40)
        self.assertTrue(self.picture.startswith(b"\xff\xd8"))

    def test_the_result_depends_on_the_seed_and_not_on_the_workers(self) -> None:
        folder = str(self.folder(3))
        for recipe in ["detection", "classification", "crop"]:
            command = ["run", "augment", folder, "--recipe", recipe]
            one = self.succeed(*command, "--workers=1")
            self.assertEqual((one["images"], one["boxes"]), (3, 3 if recipe == "detection" else 0))
            self.assertEqual(self.succeed(*command, "--workers=8")["digest"], one["digest"])
        self.assertEqual(self.succeed(*command, RWFLOW_SCHEDULE="seed:3")["digest"], one["digest"])
        self.assertNotEqual(self.succeed(*command, "--seed=1")["digest"], one["digest"])

    def test_a_corrupt_file_is_named_once_and_left_out(self) -> None:
        folder = self.folder(3)
        (folder / "1.jpg").write_bytes(self.picture[:-1000])
        process = rwflow("run", "augment", str(folder), "--epochs=2", "--json")
        result = json.loads(process.stdout)
        self.assertEqual((process.returncode, result["images"], result["corrupt"]), (0, 4, 2))
        self.assertEqual(process.stderr.count(b'1.jpg": its JPEG data is truncated'), 1)

    def test_what_is_left_out_of_a_folder_is_named(self) -> None:
        folder = self.folder(1)
        (folder / "gone.txt").write_text("1 0.5 0.5 0.4 0.4\n")
        process = rwflow("run", "augment", str(folder), "--json")
        self.assertIn("gone.txt", json.loads(process.stdout)["warnings"][0])
        self.assertIn(b"gone.txt", process.stderr)

    def test_bad_input_is_refused(self) -> None:
        good = str(self.folder(1))
        for arguments, *parts in [
            (["augment", good + "/none"], "/none", "No such file"),
            (["augment", str(Path(self.save(b"", "a.md")).parent)], "*.jpg"),
            (["augment", good, "--recipe", "best"], '"best"', "classification"),
            (["augment", good, "--save", good + "/none/a.jpg"], "cannot write", "/none/a.jpg"),
            (["augment", good, "--save", good + "/a.png"], "JPEG", "a.png"),
            (["augment", "--size", "8"], "--size"),
            (["--save", "a.jpg"], "--save", "augment"),
        ]:
            with self.subTest(arguments):
                self.assert_refused(["run", *arguments], *parts)

    def test_a_folder_of_which_nothing_loads_is_refused(self) -> None:
        process = rwflow("run", "augment", str(Path(self.save(b"GIF89a", "a.jpg")).parent), "--json")
        self.assertEqual(process.returncode, 2)
        self.assertIn('a.jpg": it is in the format GIF', json.loads(process.stdout)["error"])


if __name__ == "__main__":
    unittest.main()
