import pytest

from netsim.errors import InputError
from runners.scenario.files import find_scenario
from runners.scenario.loading import load_scenario
from runners.scenario.profile import profile_text, profile_warnings
from tests.support import summary_of

TABLES = {
    "network": {"fabric": "switch", "latency": "3 ms", "bandwidth": "8 Mbit/s"},
    "compute": {"step_time": "7 ms", "send_overhead": "1 ms", "receive_speed": "4 MB/s"},
}


def load(name, *overrides):
    return load_scenario(find_scenario(str(name)), overrides)


def write_profile(folder, scenario="ring_k8", tables=TABLES):
    (folder / "profile.toml").write_text(profile_text(tables, {"ranks": 2}, load(scenario)))
    return f"profile={folder / 'profile.toml'}"


def test_a_profile_decides_the_time_and_the_resolved_scenario_does_without_it(tmp_path, simulate):
    folder = simulate("consensus", "topology.nodes=2", "steps=10", write_profile(tmp_path, "consensus"))
    # Compute, overhead, latency, and 4,000 bytes over the link and through the receiver.
    assert summary_of(folder)["time_s"] == pytest.approx(10 * (7 + 1 + 3 + 4 + 1) * 1e-3)
    (tmp_path / "profile.toml").unlink()
    assert summary_of(simulate(folder / "scenario.toml"))["time_s"] == summary_of(folder)["time_s"]


def test_it_replaces_the_files_hardware_keeps_its_mishaps_and_yields_to_overrides(tmp_path):
    write_profile(tmp_path)
    text = 'profile = "profile.toml"\n[network]\nuplink = "1 kbit/s"\nloss = 0.1\n[compute]\njitter = 0.2\nspread = 0.5'
    (tmp_path / "mine.toml").write_text(text)
    scenario = load(tmp_path / "mine.toml", "network.latency=20 ms", "compute.speed=1 GFLOP/s")
    network, compute = scenario.network, scenario.compute
    assert (network.latency, network.bandwidth, network.uplink, network.loss) == (0.02, 1e6, None, 0.1)
    assert (compute.step_time, compute.speed, compute.send_overhead) == (None, 1e9, 0.001)
    assert (compute.jitter, compute.spread) == (0.2, 0)


def test_a_profile_of_one_rank_leaves_the_network(tmp_path):
    scenario = load("ring_k8", write_profile(tmp_path, tables={"compute": {"step_time": "7 ms"}}))
    assert (scenario.network, scenario.compute.step_time) == (load("ring_k8").network, 0.007)


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        (["topology.kind=star", "topology.nodes=64", "algorithm.lr=0.1", "steps=9", "seed=1"], None),
        (["model.hidden=[64]"], "with model.hidden = [32] (here [64]). Calibrate"),
        (["model.hidden=[64]", "compute.step_time=9 ms"], None),
        (["model.hidden=[64]", "compute.speed=1 GFLOP/s"], None),
        (["algorithm.batch_size=8"], "algorithm.batch_size = 30 (here 8)"),
        (["algorithm.name=dsgd"], "with algorithm.name = se-dscgdm (here dsgd). Calibrate"),
        (["full_size.parameters=1e9"], "which timed the small model"),
        (["full_size.parameters=1e9", "compute.step_time=2 s"], None),
    ],
)
def test_a_compute_time_for_other_work_is_warned_of(tmp_path, overrides, named):
    warnings = profile_warnings(load("ring_k8", write_profile(tmp_path), *overrides))
    assert [named in warning for warning in warnings] == ([] if named is None else [True])


def test_the_simulator_prints_that_warning(tmp_path, simulate, capsys):
    simulate("consensus", "steps=1", write_profile(tmp_path))
    assert "warning: compute.step_time may not fit this run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[network]", "is not a profile"),
        ("format_version = 1", "is not a profile"),
        ("format_version = 2\n[network]", "needs a newer gossiplab"),
        ("format_version = 1\nnetwork = 3", "network: a profile holds only the tables"),
        ("format_version = 1\n[network]\n[topology]", "topology: a profile holds only the tables"),
        ("format_version = 1\n[network]\nlatency = 3", "network.latency: 3 has no unit"),
        ("format_version = 1\n[compute]\nstep_tme = 3", "did you mean 'step_time'"),
        ("format_version = 1\n[network", "broken TOML"),
    ],
)
def test_a_bad_profile_is_named(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(InputError, match=rf"bad\.toml.*{message}"):
        load("consensus", f"profile={tmp_path / 'bad.toml'}")
