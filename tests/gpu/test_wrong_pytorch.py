"""A GPU that PyTorch cannot use. A script stands in for nvidia-smi, and answers in its format."""

import os

import pytest
import torch

from icl_lab.engine.gpus import BUILDS, usable_gpus
from icl_lab.errors import UserError
from tests.gpu.pretend import pretend_gpus

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def have(script, cuda="13.0"):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)

    return have


@pytest.mark.parametrize(
    ("script", "cuda", "message"),
    [
        ("echo 'NVIDIA A100, 550.54.15, 8.0'", "13.0", "needs driver 580 .* is 550.54.15.*TORCH=cu126`"),
        ("echo 'NVIDIA B200, 570.86.10, 10.0'", "13.0", r"torch==[\d.]+\+cu129 --index-url"),
        ("echo 'NVIDIA H100, 580.65.06, 9.0'", None, "a build for CPUs.*TORCH=cu130"),
        ("echo 'Tesla V100, 580.65.06, 7.0'", None, "TORCH=cu126"),
        ("echo 'Tesla K80, 535.1, 3.7'", None, "No build of it can. Use a newer GPU"),
        (
            'case "$1" in *compute_cap) exit 2;; esac; echo "Tesla T4, 470.82.01"',
            "12.6",
            "driver 525 or later",
        ),
        ("echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18", "13.0", "restarted"),
    ],
)
def test_the_cause_and_the_build_that_fits(machine, script, cuda, message):
    machine(script, cuda)
    with pytest.raises(UserError, match=message):
        usable_gpus()


@pytest.mark.parametrize(("capability", "works"), [((7, 0), False), ((8, 9), True), ((13, 0), True)])
def test_a_gpu_without_kernels_is_refused_though_pytorch_sees_it(machine, monkeypatch, capability, works):
    machine("echo 'Tesla V100, 580.65.06, 7.0'")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: CUDA_13)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    with pretend_gpus():
        if works:
            assert usable_gpus() == 1
        else:
            with pytest.raises(UserError, match=r"no kernels for compute capability 7\.0.*TORCH=cu126"):
                usable_gpus()


def test_the_builds_are_those_that_pytorch_lists():
    for build, (_, lowest, highest) in BUILDS.items():
        listed = torch.cuda.PYTORCH_RELEASES_CODE_CC[f"{build[2:4]}.{build[4]}"]["x86_64"]
        assert (min(listed) / 10, max(listed) // 10) == (lowest, int(highest))


def test_no_gpu_or_a_hidden_one_is_no_fault(machine, monkeypatch):
    machine("echo 'NVIDIA-SMI has failed because it could not communicate with the driver.'; exit 9")
    assert usable_gpus() == 0
    machine("echo 'NVIDIA A100, 550.54.15, 8.0'")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert usable_gpus() == 0


def test_a_sweep_stops_unless_it_wants_the_cpu(lab, machine):
    machine("echo 'NVIDIA A100, 550.54.15, 8.0'", cuda=None)
    with pytest.raises(UserError, match="cannot use the NVIDIA A100"):
        lab.run("device=auto")
    assert not lab.out.exists()
    assert lab.run("device=auto", "model=overlap") == lab.run("device=cpu") == 0
    assert (
        lab.run("device=auto", "cluster=slurm", "dry_run=true") == 0
    )  # the login node's GPU is not the job's
