"""The doctor's checks. Every rank makes each of them, and gets the same findings. Without MPI, `world` is None."""

import platform
import shutil
import subprocess
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from netsim.backends.mpi.launch import MATCHING_MEND, launched_as
from netsim.backends.mpi.wire import Wire
from netsim.errors import InputError, first_few
from runners.common.annotations import World
from runners.storage.destination import LockedError, holding, is_visible, trial_folder
from runners.tasks.devices import DeviceRequest, gpu_count

T = TypeVar("T")

# One travels inside its header, and one is far past any library's eager limit.
RING_NUMBERS = 100, 250_000
SEND_MEND = (
    "With GPUs, set GOSSIPLAB_GPU_MESSAGES=staged. Otherwise make sure that all hosts have the same MPI library, and "
    "reach each other on any port"
)


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "FAILED"]
    text: str


def check_launcher(world: World) -> list[Finding]:
    if world.size > 1:
        text = f"{world.library} has joined {world.size} ranks on {world.hosts} host{'s' * (world.hosts > 1)}"
        return [Finding("ok", text + "; they outnumber the cores, so times will say little" * world.oversubscribed)]
    if launched_as().launcher is not None:
        return [Finding("ok", f"{world.library} runs as one rank; start more to try the launcher")]
    if (mpirun := shutil.which("mpirun")) is None:
        return [Finding("note", f"{world.library} is loaded, but PATH has no mpirun; activate the environment")]
    said = subprocess.run([mpirun, "--version"], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if said.returncode:
        return [Finding("FAILED", f"`{mpirun} --version` fails. {MATCHING_MEND}")]
    # The other common libraries descend from MPICH, and take each other's launchers.
    if any(name in said.stdout for name in (b"Open MPI", b"OpenRTE")) != world.library.startswith("Open MPI"):
        return [Finding("FAILED", f"{mpirun} does not belong to {world.library}, which mpi4py loads. {MATCHING_MEND}")]
    return [Finding("ok", f"{mpirun} fits {world.library}; now try `mpirun -n 2 gossiplab doctor`")]


def check_devices(world: World | None, kind: str) -> tuple[list[Finding], str]:
    """A line for each host, and one for each fault. Also returns this rank's device, or the CPU if that fails."""
    import torch

    # Under `auto` a run would do without a GPU that it cannot use, which is just what a newcomer should hear of.
    wants_gpu = kind == "cuda" or (kind == "auto" and gpu_count() > 0)
    name, fault = "cpu", None
    try:
        device = DeviceRequest("cuda" if wants_gpu else "cpu", world.rank_on_host if world else 0).open()
        name = f"{device} ({torch.cuda.get_device_name(device)})" if wants_gpu else device
        ones = torch.ones(64, 64, device=device)
        if (ones @ ones).sum().item() != 64**3:
            raise RuntimeError("a product of matrices came out wrong")
    except InputError as error:
        fault = str(error)
    except RuntimeError as error:
        fault = f"{str(error).splitlines()[0]}; install a build of torch for this device"
    if fault:
        device, name = "cpu", "no device"
    elif kind == "auto" and not wants_gpu:
        name += f" (torch {torch.__version__} finds no GPU)"
    hosts: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for rank, its_name in enumerate(_of_all(world, name)):
        hosts[world.host_names[rank] if world else platform.node()][its_name].append(rank)
    faults = _faults(world, fault)
    findings = [
        Finding(
            "note" if "no device" in places else "ok",
            f"{host}: "
            + ", ".join(f"{_ranks(ranks)} on {place}" for place, ranks in places.items())
            + "; a kernel runs there" * ("no device" not in places),
        )
        for host, places in hosts.items()
    ]
    return findings + faults, device


def check_ring(world: World, device: str) -> list[Finding]:
    """Each rank's tensors go all the way round, and are compared at every stop."""
    import torch

    def tensors_of(rank: int) -> list[torch.Tensor]:
        return [torch.rand(size, generator=torch.Generator().manual_seed(rank)) for size in RING_NUMBERS]

    with world.agreeing_on_input():
        staged = device != "cpu" and not world.cuda_aware
    wire, fault = Wire(device, staged), None
    held = [tensor.to(device) for tensor in tensors_of(world.rank)]
    for stop in range(1, world.size + 1):
        held = [world.pass_on(tensor, wire) for tensor in held]
        for tensor, sent in zip(held, tensors_of((world.rank - stop) % world.size), strict=True):
            if str(tensor.device) != device or not torch.equal(tensor.cpu(), sent):
                fault = f"a tensor arrived changed. {SEND_MEND}"
    way = "host memory" if device == "cpu" else "pinned host memory" if staged else "CUDA-aware MPI"
    ways = " and ".join(dict.fromkeys(_of_all(world, way)))
    trip = f"round {world.size} ranks" if world.size > 1 else "from this rank to itself"
    return _faults(world, fault) or [Finding("ok", f"tensors of 400 B and 1 MB went {trip} unchanged, through {ways}")]


def check_folder(world: World | None, folder: Path) -> list[Finding]:
    """Rank 0 locks a folder that all should then see, and find locked. Nothing is left behind."""
    trial, fault, has_flock = None, None, True
    with ExitStack() as stack:
        if world is None or world.rank == 0:
            try:
                trial = stack.enter_context(trial_folder(folder))
                has_flock = stack.enter_context(holding(trial, "run"))
            except InputError as error:
                fault = str(error)
        trial, fault, has_flock = _of_all(world, (trial, fault, has_flock))[0]
        if fault or trial is None:
            return [Finding("FAILED", f"{fault}; results need a folder that can be written and locked")]
        if not is_visible(trial):
            fault = (
                f"{folder} is not rank 0's folder of that name. `real` works all the same, but `sweep` is refused, "
                "and a run resumes only where rank 0 was; choose an --out on a file system that all hosts mount"
            )
        elif not _is_locked(trial):
            fault = (
                f"rank 0's lock in {folder} does not hold, so two runs could write into one folder; choose another "
                "--out, or have the file system mounted with locks that all hosts see (on Lustre, `flock`)"
            )
        faults = _faults(world, fault)
    if not (faults or has_flock):
        text = f"{folder} has no flock, so the lock of a killed run may stay; the next run then says what to delete"
        return [Finding("note", text)]
    shared = f"is shared by all {world.size} ranks" if world and world.size > 1 else "can be written"
    return faults or [Finding("ok", f"{folder} {shared}, and can be locked")]


def _is_locked(folder: Path) -> bool:
    try:
        with holding(folder, "run"):
            return False
    except InputError as error:
        return isinstance(error, LockedError)


def _of_all(world: World | None, value: T) -> list[T]:
    return world.of_all(value) if world else [value]


def _faults(world: World | None, own: str | None) -> list[Finding]:
    ranks = defaultdict(list)
    for rank, fault in enumerate(_of_all(world, own)):
        if fault:
            ranks[fault].append(rank)
    return [Finding("FAILED", f"on {_ranks(some)}: {fault}") for fault, some in ranks.items()]


def _ranks(ranks: list[int]) -> str:
    if len(ranks) > 2 and ranks[-1] - ranks[0] == len(ranks) - 1:
        return f"ranks {ranks[0]} to {ranks[-1]}"
    return f"rank{'s' * (len(ranks) > 1)} {first_few(ranks)}"
