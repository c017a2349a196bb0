"""A real one-node SLURM with accounting and pretend GPUs, all of it in a temporary folder."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import wait_until

SLURM_CONF = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={root}/munge.sock,cred_expire=5
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd.pid
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
KillWait=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmctldParameters=preempt_send_user_signal
JobRequeue=0
ReturnToService=2
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=localhost
AccountingStoragePass={root}/munge.sock
AccountingStorageTRES=gres/gpu
AccountingStorageEnforce=limits,qos
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000 Gres=gpu:2 Features=fast
PartitionName=gpu Nodes=localhost Default=YES MaxTime=INFINITE State=UP
PartitionName=harsh Nodes=localhost PreemptMode=CANCEL MaxTime=INFINITE State=UP
PartitionName=other Nodes=localhost PriorityTier=9 MaxTime=INFINITE State=UP
"""

SLURMDBD_CONF = """\
AuthInfo=socket={root}/munge.sock
DbdHost=localhost
SlurmUser=root
PidFile={root}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageUser=root
"""

ACCOUNTS = (
    "add cluster far",
    "add qos capped set MaxSubmitJobsPerUser=2",
    "modify user root set qos=normal,capped defaultqos=normal",
)


def succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="session", autouse=True)
def slurm():
    if not os.environ.get("PRIVATE_NETWORK"):
        pytest.exit("Run the SLURM tests with `make test-slurm`, which gives them a network of their own.", 1)
    root = Path(tempfile.mkdtemp(prefix="slurm-"))
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, root, ignore_errors=True)
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("SLURM_CONF", str(root / "slurm.conf"))
        patch.setenv("MYSQL_UNIX_PORT", str(root / "mysql.sock"))
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")

        def start(*command):
            log = stack.enter_context((root / f"{command[0]}.log").open("w"))
            daemon = subprocess.Popen(command, stdout=log, stderr=log)
            stack.callback(daemon.wait)
            stack.callback(daemon.kill)

        root.chmod(0o755)
        for name in ("state", "spool", "db/mysql"):
            (root / name).mkdir(parents=True)
        for name in ("gpu0", "gpu1"):
            (root / name).symlink_to("/dev/null")
        (root / "slurm.conf").write_text(SLURM_CONF.format(root=root))
        (root / "gres.conf").write_text(f"Name=gpu File={root}/gpu[0-1]\n")
        (root / "slurmdbd.conf").write_text(SLURMDBD_CONF.format(root=root))
        (root / "munge.key").write_bytes(os.urandom(128))
        for name in ("slurmdbd.conf", "munge.key"):
            (root / name).chmod(0o600)

        munge_files = [f"--{kind}-file={root}/munge.{kind}" for kind in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={root}/munge.sock", *munge_files)
        database = ["--no-defaults", "--user=root", f"--datadir={root}/db", "--skip-networking"]
        subprocess.run(["mariadb-install-db", *database], check=True, capture_output=True)
        start("mariadbd", *database, f"--socket={root}/mysql.sock")
        wait_until((root / "mysql.sock").exists)
        start("slurmdbd", "-D")
        wait_until(lambda: listening(6819) and succeeds("sacctmgr", "--immediate", "add", "cluster", "test"))
        for command in ACCOUNTS:
            subprocess.run(["sacctmgr", "--immediate", *command.split()], check=True, capture_output=True)
        start("slurmctld", "-D")
        # A second cluster, with a controller and no running node: its jobs wait for ever.
        (root / "far").mkdir()
        for name in ("state", "spool"):
            (root / "far" / name).mkdir()
        far = SLURM_CONF.replace("=test", "=far").replace("{root}/s", "{root}/far/s").format(root=root)
        (root / "far/slurm.conf").write_text(f"{far}SlurmctldPort=6827\nSlurmdPort=6828\n")
        shutil.copy(root / "gres.conf", root / "far")
        start("env", f"SLURM_CONF={root}/far/slurm.conf", "slurmctld", "-D")
        wait_until(lambda: listening(6817))
        start("slurmd", "-D", "-N", "localhost")
        wait_until(lambda: "idle\n" in subprocess.getoutput("sinfo --noheader --format=%T") + "\n")
        yield
        succeeds("scancel", "--user=root")
        wait_until(lambda: not subprocess.getoutput("squeue --noheader"))
