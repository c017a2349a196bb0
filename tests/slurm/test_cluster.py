import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from icl_lab.analysis.tables import write_tables
from icl_lab.cli.doctor.cluster import site_checks
from icl_lab.runs.state import State
from tests.callbacks import listening
from tests.slurm.commands import SLURM, accounted, job_number, slurm, unbroken
from tests.support import wait_until
from tests.troubles import TROUBLED, scored

pytestmark = pytest.mark.slurm


def held_job(lab, trouble):
    wait_until((trouble / "held").exists)
    (folder,) = lab.folders()
    return State.read(folder).slurm_job


@pytest.mark.slow
def test_an_array_ends_in_the_tables_of_a_local_run(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "999")  # as inside an allocation
    monkeypatch.setenv("SLURM_NTASKS", "7")
    lab = lab.at(tmp_path / "with space")
    sweep = ("cipher=bijective,nonbijective", "shuffle=0.3,0.6", "sampling=blocks", "block_items=4")
    habits = listening(heard := tmp_path / "heard"), "+hydra.job.env_set.MINE=r${shuffle}"
    code, output = lab.launch(*SLURM, *sweep, *habits)
    assert code == 0, output
    first, *jobs, last = heard.read_text().splitlines()
    assert (first, last) == ("multirun_start", "multirun_end")
    assert set(jobs) == {"job 1 seed=0 MINE=r0.3", "job 1 seed=0 MINE=r0.6", "COMPLETED True"}
    assert ["gres/gpu=1" in request for request in accounted(job_number(output), "ReqTRES")] == [True] * 4

    local = unbroken(lab, tmp_path, *sweep)
    assert lab.results() == local.results()
    write_tables(lab.out), write_tables(local.out)
    assert (lab.out / "tables/gaps.csv").read_text() == (local.out / "tables/gaps.csv").read_text()

    code, output = lab.launch(*SLURM, *sweep)
    assert code == 0 and "4 already done" in output and "Submitted" not in output


@pytest.mark.parametrize(
    ("interruption", "minutes", "logged"),
    [
        ("sbatch -p other -c 2 -o /dev/null --wrap='sleep 3'", 30, "this job is preempted"),
        ("scancel --signal=USR2 {}", 5, "this job is timed-out"),  # how submitit reads it in a short job
        # This one ends in SIGKILL.
        pytest.param("scontrol requeue {}", 30, "Bypassing signal SIGTERM", marks=pytest.mark.slow),
    ],
    ids=["preemption", "timeout", "requeue"],
)
def test_an_interrupted_job_resumes(lab, trouble, tmp_path, interruption, minutes, logged):
    (trouble / "hold").touch()
    launcher = lab.start(*SLURM, TROUBLED, f"cluster.minutes={minutes}")
    job = held_job(lab, trouble)
    log = State.read(lab.folders()[0]).log
    slurm(*shlex.split(interruption.format(job)))
    wait_until(lambda: slurm("squeue", "-h", "-j", job, "-o", "%T") == "PENDING")
    assert [status.stage for status in lab.statuses()] == ["waiting"]
    (trouble / "hold").unlink()

    output = launcher.communicate(timeout=300)[0]
    assert launcher.returncode == 0, output
    assert lab.results() == unbroken(lab, tmp_path).results()
    assert len(scored(trouble)) == 12
    assert logged in (text := slurm("cat", log)) and "Resuming" in text


@pytest.fixture
def without_warning():
    """SLURM's default: the job's own signal is not sent before a preemption."""
    conf = Path(os.environ["SLURM_CONF"])
    usual = conf.read_text()
    conf.write_text(usual.replace("SlurmctldParameters=preempt_send_user_signal\n", ""))
    slurm("scontrol", "reconfigure")
    yield
    conf.write_text(usual)
    slurm("scontrol", "reconfigure")


@pytest.mark.slow
def test_a_job_that_preemption_cancels_says_so_and_goes_on_when_repeated(
    lab, trouble, tmp_path, without_warning, monkeypatch
):
    sweep = (*SLURM, TROUBLED, "cluster.partition=harsh")
    assert "a preempted job is not requeued" in next(site_checks([lab.cell(*sweep)])).text
    assert "PreemptMode" not in next(site_checks([lab.cell(*SLURM)])).text

    (trouble / "hold").touch()
    launcher = lab.start(*sweep)
    held_job(lab, trouble)
    slurm("sbatch", "-p", "other", "-c", "2", "-o", "/dev/null", "--wrap=true")
    output = launcher.communicate(timeout=300)[0]
    said = r"preempted, and the site cancels such jobs .* 2/12 items are saved; repeat the command"
    assert launcher.returncode == 1 and re.search(said, output), output
    with monkeypatch.context() as patch:  # a site that keeps no accounts
        (tmp_path / "sacct").symlink_to(shutil.which("false"))
        patch.setenv("PATH", str(tmp_path), prepend=":")
        assert re.search(said, lab.statuses()[0].detail)

    (trouble / "hold").unlink()
    assert lab.launch(*sweep)[0] == 0
    assert lab.results() == unbroken(lab, tmp_path).results() and len(scored(trouble)) == 12


@pytest.mark.slow
def test_a_killed_job_is_reported_after_the_launcher_has_gone(lab, trouble):
    (trouble / "hold").touch()
    launcher = lab.start(*SLURM, TROUBLED)
    job = held_job(lab, trouble)
    launcher.kill(), launcher.communicate()
    (status,) = lab.statuses()
    assert status.stage == "running" and re.match(rf"[1-9]/12 items, job {job}", status.detail)

    code, output = lab.launch(*SLURM, TROUBLED, "cluster.wait=false")
    assert code == 0 and "1 already in the queue" in output and "Submitted" not in output

    slurm("scancel", job)
    wait_until(lambda: "cancelled" in lab.statuses()[0].detail)
    (status,) = lab.statuses()
    assert status.stage == "failed" and "Running" in slurm("cat", status.log)
    assert lab.results() == {}


def test_two_tasks_share_one_cell(lab, trouble, tmp_path):
    code, output = lab.launch(*SLURM, TROUBLED, "cluster.tasks=2", "cluster.gpu_request=gpus_per_node")
    assert code == 0, output
    assert "gres/gpu=2" in accounted(job_number(output), "ReqTRES")[0]
    assert lab.results() == unbroken(lab, tmp_path).results()
    assert {rank for rank, _ in scored(trouble)} == {0, 1} and len(scored(trouble)) == 12
    assert json.loads((lab.folders()[0] / "provenance.json").read_text())["ranks"] == 2


@pytest.mark.slow
def test_a_failure_on_the_second_task_fails_the_job(lab, trouble):
    (trouble / "fail-1").touch()
    code, output = lab.launch(*SLURM, TROUBLED, "cluster.tasks=2")
    assert code == 1 and "Rank 1: ZeroDivisionError: trouble on cue" in output
    wait_until(lambda: accounted(job_number(output), "State")[0] not in ("RUNNING", "PENDING"))
    assert accounted(job_number(output), "State") != ["COMPLETED"]
    assert "troubles.py" in (lab.folders()[0] / "log.txt").read_text()


@pytest.mark.slow
def test_a_job_without_its_gpu_fails_beside_a_good_one(lab):
    code, output = lab.launch(*SLURM, "device=cuda,cpu")  # the GPUs here are pretend
    assert code == 1 and "needs a GPU" in output and "1 done, 1 failed" in output
    wait_until(lambda: sorted(accounted(job_number(output), "State")) == ["COMPLETED", "FAILED"])


@pytest.mark.slow
def test_edits_do_not_reach_queued_jobs(lab, data_dir, tmp_path):
    """An edited config is ignored, since the job was frozen; edited data fails its job by name."""
    data = shutil.copytree(data_dir, tmp_path / "data")
    preset = tmp_path / "conf/experiment/mine.yaml"
    preset.parent.mkdir(parents=True)
    preset.write_text("# @package _global_\nshuffle: 0.4\n")
    sweep = (f"--config-dir={preset.parents[1]}", "+experiment=mine", "dataset=demo,sst2", f"data_dir={data}")
    slurm("scontrol", "update", "PartitionName=gpu", "State=DOWN")
    try:
        code, output = lab.launch(*SLURM, *sweep, "cluster.wait=false")
        assert code == 0 and "2 waiting" in output, output
        preset.write_text("# @package _global_\nshuffle: [0.9\n")
        shutil.copy(data / "sst2/train.parquet", data / "sst2/validation.parquet")
    finally:
        slurm("scontrol", "update", "PartitionName=gpu", "State=UP")
    wait_until(lambda: {status.stage for status in lab.statuses()} == {"done", "failed"})
    assert {row["shuffle"] for row in lab.rows()} == {0.4}
    assert "changed after it was submitted (dataset.fingerprint" in lab.statuses()[1].detail
