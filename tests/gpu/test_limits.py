"""A GPU's memory: how many runs share it, and what a run says when it is full."""

import pytest
import torch

from netsim.limits import usable_cores
from runners import sim
from runners.scenario.files import find_scenario
from runners.sweeps.checks import check_points
from runners.sweeps.definition import load_sweep
from tests.support import sets

pytestmark = pytest.mark.gpu


def test_small_models_share_a_gpu_and_large_ones_have_their_own():
    def jobs(*settings):
        return check_points(load_sweep(find_scenario("language"), ["sweep.seed=[0]", *settings]), "auto")[1]

    gpus, cores = torch.cuda.device_count(), len(usable_cores())
    assert min(gpus + 1, cores) <= jobs() <= cores
    assert jobs("model.width=512", "model.layers=4") == min(gpus, cores)


def test_a_full_gpu_is_reported_with_the_mend(tmp_path, capsys):
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 500e6
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        status = sim.main(["ring_k8", *sets("model.hidden=[4096, 4096]", "steps=2"), "--out", str(tmp_path / "run")])
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert status == 1
    assert "the GPU is out of memory" in capsys.readouterr().err
