"""Sending jobs to SLURM through hydra-submitit-launcher, and following them."""

import logging
import os
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import submitit
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf
from hydra_plugins.hydra_submitit_launcher.submitit_launcher import SlurmLauncher
from submitit.core.utils import FailedJobError, JobPaths

from icl_lab.cli.planning import prepare
from icl_lab.config import Cell
from icl_lab.errors import UserError
from icl_lab.runs.execute import execute
from icl_lab.runs.identity import Job
from icl_lab.runs.ranks import Ranks
from icl_lab.runs.state import State
from icl_lab.runs.status import Status, survey, tally
from icl_lab.studies.resources import Resources

log = logging.getLogger(__name__)

MAX_ARRAY = 1000  # SLURM's default MaxArraySize admits no more


class FrozenLauncher(SlurmLauncher):
    """Hydra's SLURM launcher, with its settings and its requeueing, changed in two ways.

    A job carries its frozen cell, where Hydra would read the YAML files again when the job starts. And
    submitting returns the jobs at once, where Hydra would wait and stop at the first that fails.
    """

    def submit(self, jobs: Sequence[Job]) -> list[submitit.Job[None]]:
        params = dict(self.params)
        executor = submitit.AutoExecutor(
            params.pop("submitit_folder"), self._EXECUTOR, slurm_max_num_timeout=params.pop("max_num_timeout")
        )
        generic = BaseQueueConf.__dataclass_fields__
        executor.update_parameters(**{k if k in generic else f"slurm_{k}": v for k, v in params.items()})
        # Submitting from inside an allocation would hand its SLURM_* variables on to the jobs.
        site = {k: v for k, v in os.environ.items() if k == "SLURM_CONF" or k.startswith("SBATCH_")}
        with submitit.helpers.clean_env():
            os.environ.update(site)
            return executor.map_array(self, jobs)

    def __call__(self, job: Job) -> None:
        """Runs on the node, once for each task."""
        logging.getLogger("icl_lab").setLevel(logging.INFO)
        logging.getLogger("icl_lab").addHandler(logging.StreamHandler())
        here = submitit.JobEnvironment()
        if here.num_tasks > 1:
            submitit.helpers.TorchDistributedEnvironment().export(
                set_cuda_visible_devices=False, overwrite=True
            )
        slurm_log = Path(here.paths.stdout)
        if failure := execute(job, partial(prepare, job, Resources()), Ranks.join(), here.job_id, slurm_log):
            sys.exit(f"{failure.trace}\nError: {failure.cause}")  # so that SLURM, too, calls the job failed


def submit(jobs: Sequence[Job], shared: Resources) -> None:
    """One array, or one for each set of resources if the cells need different ones."""
    if not jobs:
        return
    if not shutil.which("sbatch") or not shutil.which("srun"):
        raise UserError("SLURM's commands are not on PATH. Submit from a login node, or set cluster=local.")
    for checkpoint in {shared.checkpoint(job.cell) for job in jobs if job.cell.loads_weights}:
        if not checkpoint.has_weights():
            log.warning(
                "%s is not on disk, so its jobs need network. prefetch=true fetches it.", checkpoint.name
            )
    code = _copy_code(jobs[0].cell)
    arrays: dict[str, list[Job]] = {}
    for job in jobs:
        arrays.setdefault(repr(_launcher_params(job.cell, code)), []).append(job)
    for members in arrays.values():
        for start in range(0, len(members), MAX_ARRAY):
            _submit_array(members[start : start + MAX_ARRAY], _launcher_params(members[0].cell, code))


def wait(folders: Sequence[Path]) -> list[Status]:
    """Until no cell is waiting or running. The jobs don't depend on this process."""
    print(
        "Following the jobs. You can stop this and log out; `make status` shows where they stand.", flush=True
    )
    pause, last = 1.0, ""
    while True:
        statuses = survey(folders)
        if not any(status.stage in ("waiting", "running") for status in statuses):
            return statuses
        if (now := tally(statuses)) != last:
            print(f"{time.strftime('%H:%M:%S')}  {now}", flush=True)
        last = now
        time.sleep(pause)
        pause = min(pause * 1.1, 60)  # a controller is shared by everyone


def _submit_array(jobs: Sequence[Job], params: dict[str, Any]) -> None:
    try:
        queued = FrozenLauncher(**params).submit(jobs)
    except FailedJobError as error:
        raise UserError(
            f"SLURM refused the jobs. Check the cluster keys in your site file.\n{error}"
        ) from error
    for job, slurm_job in zip(jobs, queued, strict=True):
        slurm_log = JobPaths(params["submitit_folder"], slurm_job.job_id, task_id=0).stdout
        State.here(str(job.digest), slurm_log, job.items, False, slurm_job.job_id).write(job.folder)
    print(f"Submitted {len(jobs)} as SLURM job {queued[0].job_id.partition('_')[0]}.", flush=True)


def _launcher_params(cell: Cell, code: Path) -> dict[str, Any]:
    params, cluster = dict(cell.launcher), cell.cluster
    # Some sites requeue only the jobs that ask for it.
    params["additional_parameters"] = {"requeue": True, **params["additional_parameters"]}
    if cluster.gpus and not cell.launcher_has_gpus:
        count = ":".join(filter(None, [cluster.gpu_type, str(cluster.gpus * params["tasks_per_node"])]))
        if cluster.gpu_request == "gres":
            params["gres"] = ",".join(filter(None, [params["gres"], f"gpu:{count}"]))
        else:
            params["additional_parameters"] = {**params["additional_parameters"], "gpus-per-node": count}
    params["setup"] = [
        *cluster.setup,
        *(params["setup"] or []),
        f'export PYTHONSAFEPATH=1 PYTHONPATH={shlex.quote(str(code))}:"${{PYTHONPATH:-}}":"$PWD"',
        "export SLURM_KILL_BAD_EXIT=1",  # a dead rank ends the job
        f"export SRUN_CPUS_PER_TASK={params['cpus_per_task'] or 1}",  # srun 22.05 does not inherit it
    ]
    return params


def _copy_code(cell: Cell) -> Path:
    """Jobs import this copy, so that editing the checkout doesn't reach those still in the queue."""
    sweep = JobPaths.get_first_id_independent_folder(cell.launcher["submitit_folder"])
    try:
        sweep.mkdir(parents=True, exist_ok=True)
        code = Path(tempfile.mkdtemp(prefix="code-", dir=sweep))
        shutil.copytree(Path(__file__).parents[1], code / "icl_lab")
    except OSError as error:
        raise UserError(f"Cannot write to {sweep}: {error}. Free some space or change output_dir.") from error
    return code
