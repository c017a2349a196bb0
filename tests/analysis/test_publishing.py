"""The tables and the report replace only icl_lab's own files, and all of them or none."""

import errno
import os
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pandas as pd
import pytest

from icl_lab.analysis.publishing import MANIFEST, Folder, publish
from icl_lab.analysis.report import write_report
from icl_lab.analysis.switch import JOURNAL
from icl_lab.analysis.tables import write_tables
from icl_lab.errors import UserError
from tests.analysis.synthetic import lens_run, pair

ROOT = Path(__file__).parents[2]
COMMANDS = {"tables": write_tables, "report": write_report}
PAPER = [
    "tables/gaps.tex",
    "tables/my_means.csv",
    "figures/forest-1.pdf",
    "figures/lens-1.png",
    "report.html",
]


def visible(out):
    """What a reader finds outside the runs."""
    paths = (path.relative_to(out) for path in out.rglob("*") if path.is_file())
    return {
        str(path): (out / path).read_bytes()
        for path in paths
        if path.parts[0] != "runs" and not any(part.startswith(".") for part in path.parts)
    }


def write_own(out, names):
    for name in names:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text(f"my {name}")


@pytest.mark.parametrize("command", COMMANDS)
def test_a_papers_folder_is_left_as_it_is(tmp_path, command):
    write_own(tmp_path, PAPER)
    before = sorted(tmp_path.rglob("*")), visible(tmp_path)
    with pytest.raises(UserError, match="No finished runs"):
        COMMANDS[command](tmp_path)
    assert (sorted(tmp_path.rglob("*")), visible(tmp_path)) == before

    pair(tmp_path)
    with pytest.raises(UserError, match=r"did not write: .*(gaps\.tex|report\.html, .*forest-1\.pdf)\. Move"):
        COMMANDS[command](tmp_path)
    assert visible(tmp_path) == before[1]


def test_the_users_files_stay_even_under_names_that_icl_lab_could_use(tmp_path):
    write_own(
        tmp_path, ["tables/lens.tex", "tables/missing.csv", "tables/my_means.csv", "figures/lens-1.png"]
    )
    pd.DataFrame({"mean": [1]}).to_parquet(tmp_path / "tables/my_means.parquet")
    mine = visible(tmp_path)
    pair(tmp_path)
    write_tables(tmp_path), write_tables(tmp_path), write_report(tmp_path, "pdf=false")
    assert mine.items() < visible(tmp_path).items()


def test_an_error_costs_no_earlier_table(tmp_path):
    pair(tmp_path)
    write_tables(tmp_path)
    before = visible(tmp_path)
    shutil.rmtree(tmp_path / "runs")
    with pytest.raises(UserError, match="No finished runs"):
        write_tables(tmp_path)
    assert visible(tmp_path) == before != {}


def test_edited_files_are_kept(tmp_path, caplog):
    pair(tmp_path)
    lens = lens_run(tmp_path)
    write_tables(tmp_path)
    shutil.rmtree(lens)
    (tmp_path / "tables/lens.csv").write_text("stale, but mine")
    for edit in ("first", "second"):
        (tmp_path / "tables/gaps.tex").write_text(edit)
        write_tables(tmp_path)
    found = visible(tmp_path / "tables")
    assert (found["gaps.edited-1.tex"], found["gaps.edited-2.tex"]) == (b"first", b"second")
    assert b"tabular" in found["gaps.tex"] and "kept as gaps.edited-2.tex" in caplog.text
    assert {name: found[name] for name in found if "lens" in name} == {"lens.csv": b"stale, but mine"}


def test_a_folder_without_manifests_is_brought_up_to_date_and_loses_nothing(tmp_path):
    """As an earlier version left it."""
    out = tmp_path / "out"
    pair(out)
    lens = lens_run(out)
    write_tables(out), write_report(out, "pdf=false")
    for manifest in out.rglob(MANIFEST):
        manifest.unlink()
    with (out / "tables/gaps.tex").open("a") as file:
        file.write("% my edit")
    single = next(out.glob("tables/tex/gaps-*.tex"))
    copies = [shutil.copy(single, single.with_name("final.tex"))]
    copies.append(shutil.copy(out / "figures/lens-1.png", out / "figures/final-1.png"))
    before = visible(out)

    shutil.rmtree(lens)
    pair(out, {"seed": 1})
    fresh = tmp_path / "fresh/out"
    shutil.copytree(out / "runs", fresh / "runs")
    for folder in (out, fresh):
        write_tables(folder), write_report(folder, "pdf=false")

    after = visible(out)
    archived = {name.split("/", 2)[2]: after.pop(name) for name in list(after) if name.startswith("removed/")}
    assert before.items() <= after.items() | archived.items()
    assert after == visible(fresh) | {str(copy.relative_to(out)): copy.read_bytes() for copy in copies}


@contextmanager
def files_of_at_most(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


KILLED = """
import os, signal, sys
from icl_lab.cli.main import main

def kill_midway(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith((".tex", "-column.pdf")):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill_midway)
main()
"""


@pytest.mark.parametrize("command", COMMANDS)
def test_a_failed_write_and_a_kill_leave_the_old_set(tmp_path, command):
    pair(tmp_path)
    COMMANDS[command](tmp_path)
    old = visible(tmp_path)
    pair(tmp_path, {"seed": 1})
    paths = sorted(tmp_path.rglob("*"))

    with pytest.raises(UserError, match=r"Cannot write .* File too large"), files_of_at_most(2000):
        COMMANDS[command](tmp_path)
    assert visible(tmp_path) == old and sorted(tmp_path.rglob("*")) == paths

    killed = subprocess.run([sys.executable, "-c", KILLED, command, tmp_path], cwd=ROOT)
    assert killed.returncode == -signal.SIGKILL and visible(tmp_path) == old

    COMMANDS[command](tmp_path)
    assert visible(tmp_path) != old and not any(path.is_symlink() for path in tmp_path.rglob("*"))
    assert not list(tmp_path.rglob("*edited*"))


def publish_version(out, version):
    names = {"old": ("kept", "edited", "gone"), "new": ("kept", "edited", "added")}[version]
    files = {f"{name}.txt": f"{version} {name}".encode() for name in names}
    publish(
        out,
        Folder(out, {"page.txt": version.encode()}, lambda _: False),
        Folder(out / "figures", files, lambda _: False),
    )


def interrupted(out, step, trouble):
    """Publish in a child process, which meets trouble at that call to the file system. Its exit code."""
    child = os.fork()
    if child:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    calls, code = count(), 1

    def before_call(event, arguments):
        is_journal = event == "open" and str(arguments[0]).endswith(JOURNAL)
        if (is_journal or event in ("os.link", "os.symlink", "os.rename")) and next(calls) == step:
            trouble()

    try:
        sys.addaudithook(before_call)
        publish_version(out, "new")
        code = 0 if next(calls) <= step else 2  # 0 once there is no step left to interrupt
    except UserError:
        code = 2
    finally:
        os._exit(code)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("trouble", [kill, fill_the_disk])
def test_trouble_at_any_step_leaves_one_whole_set(tmp_path, trouble):
    start = tmp_path / "start"
    start.mkdir()
    publish_version(start, "old")
    write_own(start, ["figures/edited.txt", "figures/mine.txt"])
    finished = shutil.copytree(start, tmp_path / "finished")
    publish_version(finished, "new")
    sets, met = [visible(start), visible(finished)], set()

    for step in count():
        out = shutil.copytree(start, tmp_path / str(step))
        code = interrupted(out, step, trouble)
        if code == 0:
            break
        assert code in (2, -signal.SIGKILL)
        met.add(sets.index(visible(out)))
        publish_version(out, "new")
        assert visible(out) == sets[1] and not any(path.is_symlink() for path in out.rglob("*"))
    assert met == {0, 1}


def test_a_file_system_without_links_gets_the_same_files(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    monkeypatch.setattr(Path, "hardlink_to", refuse)
    publish_version(tmp_path, "old"), publish_version(tmp_path, "new")
    figures = {f"figures/{name}.txt": f"new {name}".encode() for name in ("kept", "edited", "added")}
    assert visible(tmp_path) == figures | {"page.txt": b"new"}


def test_the_folder_may_be_a_link_into_a_paper(tmp_path):
    out, paper = tmp_path / "out", tmp_path / "thesis/chapter/tables"
    pair(out)
    write_own(paper, ["mine.tex"])
    (out / "tables").symlink_to(paper)
    write_tables(out), write_tables(out)
    assert {"mine.tex", "gaps.tex"} < visible(paper).keys() and (out / "tables").is_symlink()
