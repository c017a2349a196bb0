"""Whether PyTorch can use this machine's GPUs, and if not, which build of it can."""

import os
import re
import subprocess
from dataclasses import dataclass

import torch

from icl_lab.errors import UserError, first_line

# PyTorch's builds, in order of preference: the oldest driver and the compute capabilities that each serves.
# The capabilities are those of torch.cuda.PYTORCH_RELEASES_CODE_CC; drivers go by CUDA's major version.
BUILDS = {"cu130": (580, 7.5, 12.9), "cu126": (525, 5.0, 9.9), "cu129": (525, 7.5, 12.9)}
OLDEST_DRIVER = {"12": 525, "13": 580}
NO_GPU = "This job needs a GPU, but there is none. Check the GPU request and set-up lines, or set device=cpu."
HIDING = ("", "-1", "NoDevFiles")  # values of CUDA_VISIBLE_DEVICES; the last is SLURM's


@dataclass(frozen=True)
class Gpu:
    name: str
    driver: str
    capability: float | None  # old drivers don't tell

    @property
    def driver_branch(self) -> int:
        return int(self.driver.partition(".")[0])


def installed_gpus() -> list[Gpu]:
    """The GPUs that NVIDIA's driver knows of, whatever PyTorch makes of them."""
    for fields in ("name,driver_version,compute_cap", "name,driver_version"):
        command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
        try:
            answer = subprocess.run(command, capture_output=True, text=True, timeout=60)
        except (OSError, subprocess.TimeoutExpired):
            return []
        if "version mismatch" in answer.stdout + answer.stderr:
            raise UserError(
                "NVIDIA's driver and its library are of different versions, as after an update. "
                "Have the machine restarted, or set device=cpu."
            )
        if answer.returncode == 0:
            rows = re.findall(r"^(.+?), (\d+\.[\d.]+)(?:, (\d+\.\d+))?", answer.stdout, re.MULTILINE)
            return [Gpu(name, driver, float(level) if level else None) for name, driver, level in rows]
    return []  # a login node often has the program and no GPU


def usable_gpus() -> int:
    """How many GPUs PyTorch can use. A GPU that it cannot use is an error, not a reason to take the CPU."""
    if torch.cuda.is_available():
        for index in range(torch.cuda.device_count()):
            _require_kernels(index)
        return torch.cuda.device_count()
    if os.environ.get("CUDA_VISIBLE_DEVICES") in HIDING or not (gpus := installed_gpus()):
        return 0
    gpu, cuda = gpus[0], torch.version.cuda
    if cuda is None:
        raise _unusable(gpu, "it is a build for CPUs")
    if gpu.driver_branch < (needed := OLDEST_DRIVER.get(cuda.partition(".")[0], 0)):
        raise _unusable(gpu, f"its CUDA {cuda} needs driver {needed} or later, and this one is {gpu.driver}")
    try:
        torch.cuda.init()
    except RuntimeError as error:
        raise UserError(
            f"PyTorch cannot start CUDA on the {gpu.name}: {first_line(error)} "
            "Check CUDA_VISIBLE_DEVICES and that this job was given the GPU, or set device=cpu."
        ) from error
    return 0


def _require_kernels(index: int) -> None:
    """Machine code runs on later GPUs of its own generation, and PTX (`compute_`) on all later ones."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    major, minor = torch.cuda.get_device_capability(index)
    if not built or any(
        (int(own_major), int(own_minor)) <= (major, minor) and (kind == "compute" or int(own_major) == major)
        for kind, own_major, own_minor in built
    ):
        return
    driver = next((gpu.driver for gpu in installed_gpus()), "999")
    gpu = Gpu(torch.cuda.get_device_name(index), driver, major + minor / 10)
    raise _unusable(gpu, f"it has no kernels for compute capability {major}.{minor}")


def _unusable(gpu: Gpu, cause: str) -> UserError:
    version = torch.__version__.partition("+")[0]
    for build, (driver, lowest, highest) in BUILDS.items():
        if gpu.driver_branch >= driver and lowest <= (gpu.capability or lowest) <= highest:
            fix = (
                f"Run `make install TORCH={build}`, or `pip install torch=={version}+{build} "
                f"--index-url https://download.pytorch.org/whl/{build}`"
            )
            break
    else:
        old = gpu.driver_branch < (oldest := min(OLDEST_DRIVER.values()))
        fix = f"No build of it can. {f'Ask for driver {oldest} or later' if old else 'Use a newer GPU'}"
    return UserError(
        f"PyTorch {torch.__version__} cannot use the {gpu.name}: {cause}. {fix}. device=cpu does without it."
    )
