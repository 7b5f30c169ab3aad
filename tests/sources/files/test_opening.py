import bz2
import gzip
import io
import lzma
import os
import random
import tarfile
import threading
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import zstandard

from nodewise.domain.errors import InputError
from nodewise.domain.progress import silent
from nodewise.sources.files import limits
from nodewise.sources.files import text as text_module
from nodewise.sources.files.opening import open_inputs
from support.staged import read

TEXT = "job_id,job_name,state\n" + "".join(f"{n},café {n * n},FAILED\n" for n in range(300))
DATA = TEXT.encode()


def tar(members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, Path):
                member.type, member.linkname, content = tarfile.SYMTYPE, str(content), b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


PACKINGS = {
    "gzip": gzip.compress,
    "zstd": zstandard.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zip": lambda data: zipped({"a/jobs.csv": data}),
    "tar.gz": lambda data: gzip.compress(tar({"jobs.csv": data})),
    "nested": lambda data: zstandard.compress(tar({"in.zip": zipped({"j": gzip.compress(data)})})),
}


@pytest.fixture
def intake(tmp_path):
    (tmp_path / "scratch").mkdir()
    return SimpleNamespace(scratch=tmp_path / "scratch", progress=silent)


@pytest.fixture
def opened(tmp_path, intake):
    def open_bytes(content, name="input"):
        (tmp_path / name).write_bytes(content)
        return open_inputs([tmp_path / name], intake)

    return open_bytes


def contents(inputs):
    return [file.path.read_bytes() for file in inputs.files]


@pytest.mark.parametrize("packing", PACKINGS)
def test_packed_files_open_whatever_they_are_called(opened, packing):
    assert contents(opened(PACKINGS[packing](DATA))) == [DATA]


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_file_cut_short_is_refused(opened, packing):
    packed = PACKINGS[packing](DATA)
    for kept in (len(packed) // 2, len(packed) - 3):
        with pytest.raises(InputError, match="cut short"):
            opened(packed[:kept])


def test_a_tar_cut_between_its_members_is_refused(opened):
    with pytest.raises(InputError, match="cut short"):
        opened(tar({"a": b"x" * 512, "b": DATA})[:1024])


@pytest.mark.parametrize("packing", ["gzip", "zstd", "bzip2", "xz"])
def test_joined_streams_are_read_and_garbage_after_them_is_noted(opened, packing):
    pack = PACKINGS[packing]
    inputs = opened(pack(DATA[:99]) + pack(DATA[99:]) + b"<html>")
    assert contents(inputs) == [DATA]
    assert "Stray bytes" in inputs.notes[0]


def test_pieces_are_joined_from_any_one_and_a_gap_is_named(tmp_path, intake):
    packed, folder = PACKINGS["tar.gz"](DATA), tmp_path / "pieces"
    folder.mkdir()
    third = len(packed) // 3 + 1
    pieces = [folder / f"t.tar.gz.parta{letter}" for letter in "abc"]
    for index, piece in enumerate(pieces):
        piece.write_bytes(packed[index * third : (index + 1) * third])
    for paths in ([folder], pieces[::-1], pieces[:1]):
        assert contents(open_inputs(paths, intake)) == [DATA]
    pieces[1].unlink()
    with pytest.raises(InputError, match="partab is missing"):
        open_inputs([folder], intake)


def test_members_never_leave_the_scratch_folder(tmp_path, intake, opened):
    (tmp_path / "other").write_text("not in the archive")
    members = {"../out.csv": DATA, f"{tmp_path}/out.csv": DATA, "link": tmp_path / "other"}
    inputs = opened(tar(members))
    assert contents(inputs) == [DATA, DATA]
    assert {file.path.parent for file in inputs.files} == {intake.scratch}
    assert not (tmp_path / "out.csv").exists()


def test_a_pipe_is_read(tmp_path, intake):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[gzip.compress(DATA)], daemon=True).start()
    assert contents(open_inputs([pipe], intake)) == [DATA]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_text_is_normalised_across_chunks(opened, monkeypatch, encoding, line_end):
    monkeypatch.setattr(text_module, "CHUNK_BYTES", 37)
    assert contents(opened(TEXT.replace("\n", line_end).encode(encoding))) == [DATA]


def test_clean_text_is_not_copied(tmp_path, opened):
    assert opened(DATA).files[0].path == tmp_path / "input"


def test_a_stray_byte_loses_no_row(opened):
    inputs = opened(DATA + b"900,na\xefve,FAILED\n")
    (text,) = contents(inputs)
    assert "read as Windows-1252" in inputs.notes[0]
    assert [line.split(",")[::2] for line in text.decode().splitlines()] == [
        *(line.split(",")[::2] for line in TEXT.splitlines()),
        ["900", "FAILED"],
    ]


def test_a_stray_byte_far_into_a_file_spoils_nothing_else(opened):
    inputs = opened(DATA * 500 + b"900,na\xefve,FAILED\n")
    assert contents(inputs) == [DATA * 500 + "900,na\ufffdve,FAILED\n".encode()]
    assert "not UTF-8" in inputs.notes[0]


def test_accents_far_into_a_file_from_windows_are_kept(opened):
    text = "job_id,user,state\n" + "1,ada,FAILED\n" * 6000 + "2,josé,FAILED\n"
    assert contents(opened(text.replace("\n", "\r\n").encode())) == [text.encode()]


def test_no_name_is_stored_with_a_lost_letter(tmp_path):
    plain = "".join(f"{n},ada,train,FAILED\n" for n in range(3, 5000))
    text = f"job_id,user,job_name,state\n{plain}1,josé,a,FAILED\n2,ada,café,FAILED\n"
    found = read(tmp_path, text.encode("cp1252"))
    assert ("2", "ada", "caf\ufffd") in found.values("job_id", "user_name", "job_name")
    assert list(found.rejects) == [4999]
    assert "is not UTF-8: save it as CSV UTF-8" in found.rejects[4999]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_last_line_without_an_end_is_given_none(opened, encoding):
    assert contents(opened(TEXT[:-3].replace("\n", "\r\n").encode(encoding))) == [DATA[:-3]]


def test_a_control_character_may_be_the_delimiter(opened):
    text = DATA.replace(b",", b"\x01")
    assert contents(opened(text)) == [text]


def test_limits_are_named(opened, monkeypatch):
    monkeypatch.setattr(limits, "RATIO_FREE_BYTES", 2**20)
    for packing in ("gzip", "zstd", "zip"):
        with pytest.raises(InputError, match="limit of 500 times its size"):
            opened(PACKINGS[packing](b"1\n" * 2**21))
    with pytest.raises(InputError, match="line longer than the limit of 16 MiB"):
        opened(b"x" * (2**24 + 1))
    deep = DATA
    for _ in range(8):
        deep = gzip.compress(deep)
    with pytest.raises(InputError, match="packed more than the limit"):
        opened(deep)


def test_json_on_one_line_may_be_long(opened):
    assert opened(b'{"jobs": "' + b"x" * 2**24 + b'"}').files


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n", "is empty"),
        (gzip.compress(b""), "is empty"),
        (random.Random(1).randbytes(5000), "is a binary file"),
        (b"Dear colleague,\nhello.\n", "not in a format"),
        (b"PAR1 and no more", "damaged Parquet"),
        (tar({"README.md": b"Hello"}), "no records"),
    ],
    ids=range(8),
)
def test_a_refusal_is_one_sentence_and_creates_nothing(tmp_path, workspace, run, content, cause):
    if content is not None:
        (tmp_path / "input").write_bytes(content)
    result = run(workspace, "ingest", tmp_path / "input")
    assert (result.exit_code, result.stdout) == (1, "")
    (message,) = [line for line in result.stderr.splitlines() if line.startswith("Error")]
    assert cause in message
    assert ". " not in message
    assert not workspace.path.exists()


def test_a_folder_loads_without_what_is_not_data(tmp_path, run):
    (tmp_path / "jobs [1].csv.gz").write_bytes(gzip.compress(DATA))
    for name in ("README.md", "SHA256SUMS", ".hidden.csv", "notes.txt"):
        (tmp_path / name).write_text("job_id,state\n999,FAILED\n" if name != "notes.txt" else "Hi")
    inside = SimpleNamespace(path=tmp_path / "workspace")
    assert "Skipped 4 files" in run(inside, "ingest", tmp_path).stdout
    assert "300 jobs: 0 new" in run(inside, "ingest", tmp_path).stdout


def test_standard_input(workspace, run):
    assert "300 new" in run(workspace, "ingest", "-", input=gzip.compress(DATA)).stdout
