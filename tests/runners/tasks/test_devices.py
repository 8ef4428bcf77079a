"""The choice of device, with mocks in the place of GPUs. tests/gpu has what needs a real one."""

import pytest
import torch

import gossiplab
from netsim import InputError
from runners import sim
from runners.scenario.files import find_scenario
from runners.scenario.loading import load_scenario
from runners.sweeps.checks import _jobs_on_gpus
from runners.tasks import devices
from runners.tasks.devices import DeviceRequest, keeping_torch_settings
from runners.training.experiment import Experiment
from tests.support import python


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(devices, "_UNUSABLE", {})


def test_ranks_take_their_local_gpu_and_share_when_there_are_fewer(two_gpus, monkeypatch):
    monkeypatch.setattr(devices, "_try_kernel", lambda device: "")
    with keeping_torch_settings():
        assert [DeviceRequest("auto", rank).open() for rank in range(3)] == ["cuda:0", "cuda:1", "cuda:0"]
        assert torch.are_deterministic_algorithms_enabled()
        assert not torch.backends.cudnn.allow_tf32
    assert not torch.are_deterministic_algorithms_enabled()
    assert torch.backends.cudnn.allow_tf32
    assert DeviceRequest("cpu", 1).open() == "cpu"


def test_without_a_gpu_only_cuda_is_refused():
    assert DeviceRequest("auto").open() == "cpu"
    with pytest.raises(InputError, match="finds no GPU"):
        DeviceRequest("cuda").open()


def test_a_gpu_on_which_no_kernel_runs_is_passed_over_with_the_reason(two_gpus, monkeypatch, tmp_path, capsys):
    def fail(device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nSearch for ...")

    monkeypatch.setattr(torch.cuda, "set_device", fail)
    run = gossiplab.run("ring_k8", steps=1, out=tmp_path / "auto")
    assert run.summary["device"] == "cpu"
    assert "for execution on the device), so this run is on the CPU" in " ".join(capsys.readouterr().err.split())
    with pytest.raises(InputError, match=r"fails on cuda:0 .*no kernel image.*--device cpu"):
        gossiplab.run("ring_k8", steps=1, out=tmp_path / "cuda", device="cuda")


def test_the_user_can_say_whether_mpi_reads_a_gpu_without_the_library_being_asked():
    script = """
import ctypes, os
from netsim.backends.mpi.launch import join
world, ctypes.CDLL = join(), None
for os.environ["GOSSIPLAB_GPU_MESSAGES"] in "staged", "direct", "yes":
    print(world.cuda_aware)
"""
    job = python("-c", script)
    assert job.stdout.split() == ["False", "True"]
    assert "GOSSIPLAB_GPU_MESSAGES is 'yes'; set it to staged or direct" in job.stderr


def test_a_full_gpu_gets_one_line(tmp_path, monkeypatch, capsys):
    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr("runners.tasks.supervised.perceptron.Perceptron.forward", fail)
    assert sim.main(["ring_k8", "--out", str(tmp_path / "run")]) == 1
    assert capsys.readouterr().err.startswith("error: the GPU is out of memory")


@pytest.mark.parametrize(("hidden", "free_gb", "jobs"), [(32, 9, 8), (32, 1, 2), (2048, 80, 2)])
def test_a_sweep_gives_small_models_as_many_jobs_as_fit(two_gpus, monkeypatch, hidden, free_gb, jobs):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free_gb * 10**9, 80 * 10**9))
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda: 10**8)
    scenario = load_scenario(find_scenario("ring_k8"), [f"model.hidden=[{hidden}, {hidden}]"])
    assert _jobs_on_gpus(Experiment(scenario, devices.CPU)) == jobs
