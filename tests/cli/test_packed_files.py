"""Every reader takes a file that is compressed or alone in an archive, and says what other files are."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import unittest
import zipfile
from pathlib import Path

from program import ProgramTest, task, workflow

WORKFLOW = json.dumps(workflow(task("a"), task("b", 2, ["a"]))).encode()
WEB_PAGE = b'\n\n<!DOCTYPE html>\n<html lang="en">'
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def tar(files: dict[str, bytes], dialect: int = tarfile.PAX_FORMAT) -> bytes:
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=dialect) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.type = len(content), tarfile.DIRTYPE if name.endswith("/") else tarfile.REGTYPE
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def zipped(files: dict[str, bytes]) -> bytes:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def zstd(content: bytes) -> bytes:
    """One frame with one block that is not compressed."""
    header = b"\x28\xb5\x2f\xfd\xa0" + len(content).to_bytes(4, "little")
    return header + (len(content) << 3 | 1).to_bytes(3, "little") + content


class PackedFiles(ProgramTest):
    def refused(self, content: bytes, *parts: str) -> None:
        self.assert_refused(["run", self.save(content, "packed")], 'packed": ', *parts)

    def test_a_workflow_in_every_wrapping(self) -> None:
        from_a_mac = {"./": b"", "./._é.json": b"notes", "./é.json": WORKFLOW, "__MACOSX/._é.json": b"notes"}
        for name, content in {
            "tar": tar({"a.json": WORKFLOW}, tarfile.GNU_FORMAT),
            "tar.gz": gzip.compress(tar(from_a_mac)),
            "tar.xz": lzma.compress(tar({"a.json": WORKFLOW}), preset=0),
            "zip": zipped(from_a_mac),
            "xz of UTF-16": lzma.compress(WORKFLOW.decode().encode("utf-16"), preset=0),
            "bz2 in two streams": bz2.compress(WORKFLOW[:50]) + bz2.compress(WORKFLOW[50:]),
            "zstd": zstd(WORKFLOW),
        }.items():
            with self.subTest(name):
                self.assertEqual(self.succeed("run", "-", "--time-scale=0", stdin=content)["work_seconds"], 3)

    def test_an_archive_without_exactly_one_file(self) -> None:
        several = {"README": b"text", "a.json": WORKFLOW}
        self.refused(gzip.compress(tar(several)), 'tar archive of 2 files, such as "README" and "a.json"', "Unpack")
        self.refused(zipped({}), "zip archive with no file")
        self.refused(zipped({"[Content_Types].xml": b"", "xl/workbook.xml": b""}), "Office document")
        self.refused(zipped({"a.json.gz": gzip.compress(WORKFLOW)}), "another packed file")

    def test_damage(self) -> None:
        self.refused(tar({"a.json": WORKFLOW})[:600], "tar archive is truncated or damaged")
        self.refused(lzma.compress(WORKFLOW, preset=0)[:-9], "xz data is truncated or damaged")
        self.refused(gzip.compress(tar({"a.json": WORKFLOW}))[:-8] + bytes(8), "gzip data is damaged")

    def test_the_limit_applies_after_unpacking(self) -> None:
        self.assert_refused(["topo", "--topology", self.save(zipped({"a.xml": bytes(17 << 20)}))], "16 MiB")

    def test_every_reader_names_what_was_saved_in_place_of_its_file(self) -> None:
        for content, cause in [
            (WEB_PAGE, "web page"),
            (zipped({"data": POINTER}), "git lfs pull"),
            (tar({"a": b"", "b": b""}), "tar archive of 2 files"),
        ]:
            path = self.save(content, "train-images-idx3-ubyte.zip")
            Path(path).with_name("train-labels-idx1-ubyte").write_bytes(b"\0\0\x08\1\0\0\0\1\0")
            for command in [
                ["run", path],
                ["report", path],
                ["topo", "--topology", path],
                ["bench", "--parts", "replay", "--lifetimes", path],
                ["train", "--data", str(Path(path).parent)],
            ]:
                with self.subTest(cause, command=command[0]):
                    self.assert_refused(command, path, cause)


if __name__ == "__main__":
    unittest.main()
