import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netsim import InputError
from runners import sim
from runners.scenario.files import BUNDLED, find_scenario
from runners.scenario.loading import load_scenario
from runners.tasks.registry import TASKS
from tests.support import python, sets

RING = BUNDLED / "ring_k8.toml"


@pytest.fixture
def refusal(tmp_path, capsys, monkeypatch):
    """The one line with which the command refuses a scenario."""
    monkeypatch.chdir(tmp_path)

    def refuse(text, *overrides):
        (tmp_path / "s.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        assert sim.main(["s.toml", *sets(*overrides)]) == 2
        printed = capsys.readouterr()
        assert (printed.out, printed.err.count("\n")) == ("", 1)
        assert not (tmp_path / "results").exists()
        return printed.err

    return refuse


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stpes = 3", "s.toml: stpes: unknown key; did you mean 'steps'?"),
        ("format_version = 1\n[measured_on]", "s.toml is a profile; name a scenario, and add --set profile=s.toml"),
        ("[netwrok]", "s.toml: netwrok: unknown key; did you mean 'network'?"),
        ("network.latancy = '5 ms'", "s.toml: network.latancy: unknown key; did you mean 'latency'?"),
        ("topology.name = 'ring'", "topology.name: unknown key; did you mean 'kind'?"),
        ("nodes = 4", "nodes: unknown key here; it belongs under [topology]"),
        ("[model]\nsteps = 4", "model.steps: unknown key here; it belongs at the top"),
        ("algorithm.period = 4", "algorithm.period: not an option of se-dscgdm, but of ce-dscgdm"),
        ("algorithm.name = 'se_dscgdm'", "algorithm.name: 'se_dscgdm' is unknown; did you mean 'se-dscgdm'?"),
        ("algorithm.name = 3", "algorithm.name: expected a name in quotes"),
        ("algorithm = 'soap'", "expected a table, not a value; write algorithm.name = 'soap'"),
        ("algorithm.surrogate = 'sigmod'", "did you mean 'sigmoid'?"),
        ("data.partition = 'dirichlett'", "did you mean 'dirichlet'?"),
        ("steps = '40'", "steps: expected a whole number, got the text '40'"),
        ("steps = true", "steps: expected a whole number, got true"),
        ("steps = 1.5", "steps: expected a whole number, got 1.5"),
        ("steps = -1", "steps: must be 1 or more, not -1"),
        ("model.hidden = 32", "model.hidden: expected a list"),
        ("model.hidden = [32, 0]", "model.hidden: must be 1 or more, not 0"),
        ("algorithm.lr = nan", "algorithm.lr: expected a finite number, got nan"),
        ("algorithm.lr = inf", "algorithm.lr: expected a finite number, got inf"),
        ("algorithm.lr = -0.1", "algorithm.lr: must be above 0, not -0.1"),
        ("algorithm = {lr_schedule = 'cosine', lr_drops = [3]}", "lr_drops has no effect"),
        ("network.bandwidth = 1600", 'network.bandwidth: 1600 has no unit; write it like "100 Mbit/s", with one of'),
        ("network.latency = '-5 ms'", "network.latency: must be zero or more"),
        ("network.uplink = '0 Mbit/s'", "network.uplink: must be above zero"),
        ("compute = {step_time = '1 ms', speed = '1 GFLOP/s'}", "[compute]: set step_time or speed, not both"),
        ("topology = {kind = 'hypercube', nodes = 12}", "set nodes to 8 or 16"),
        ("topology = {kind = 'torus', nodes = 7}", "set nodes to 6 or 8"),
        ("topology = {kind = 'complete', nodes = 5000}", "at most 1,024 nodes"),
        ("topology.nodes = 1_000_000_000", "must be 65,536 or less"),
        ("data.path = 'absent.csv'", "absent.csv does not exist"),
        ("data.path = '~nobody-at-all/x.csv'", "cannot be followed"),
        pytest.param(f"data.path = '{'x' * 300}'", "cannot be followed: File name too long", id="long path"),
        ("model.name = './absent.py:make'", "absent.py does not exist"),
        ("model.name = 'mine.py'", 'expected "./file.py:name"'),
        ("gradient_norm = true\nalgorithm.name = 'consensus'", "consensus trains no [model]"),
        ("task = 'least_squares'", "s.toml: task: 'least_squares' is unknown; did you mean 'least-squares'?"),
        ("task = ['binary']", "task: ['binary'] is unknown"),
        ("[data]\ntask = 'logistic'", "data.task: unknown key here; it belongs at the top"),
        ("task = 'logistic'\nalgorithm.name = 'soap'", "soap does not work with logistic, but with binary; change"),
        (
            "task = 'multiclass'\ndata.positive = 1",
            'positive: not a key of this task; remove it, or set task = "binary"',
        ),
        ("data.heterogeneity = 1", 'set task = "least-squares" or "logistic"'),
        ("task = 'logistic'\ndata.l2 = 0", "data.l2: must be 1e-08 or more"),
        ("task = 'logistic'\nalgorithm.positives_per_batch = 2", "the logistic task has no positives"),
        ("algorithm = {name = 'dsgd', batch_size = 'full'}", "or \"all\" for exact gradients; got 'full'"),
        ("algorithm = {name = 'dsgd', batch_size = true}", "expected a whole number of rows"),
        (
            "seed = 0\n[network]\nlatency = 5 ms",
            "after a statement (at line 3,",
        ),
        ("seed = 0\nseed = 1\n", "s.toml: broken TOML: Cannot overwrite a value (at line 2,"),
        ("[model]\nhidden = [3,", "broken TOML: Invalid value (at end of document)"),
        ('data.path = "C:\\Users\\x.csv"', "broken TOML: Invalid hex value (at line 1,"),
        ('data.path = "data\\train.csv"', "forward slashes"),
        (b"seed = 0\n# caf\xe9", "line 2: not UTF-8"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("#" * 2_000_000, "too large for a scenario", id="huge"),
    ],
)
def test_a_bad_scenario_gets_one_message_with_the_place_and_the_mend(refusal, text, message):
    assert message in refusal(text)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("steps", "--set steps: expected KEY=VALUE"),
        ("topology.node=3", "--set topology.node: unknown key; did you mean 'nodes'?"),
        ("topolgy.nodes=3", "--set topolgy: unknown key; did you mean 'topology'?"),
        ("network.latency=5", "--set network.latency: 5 has no unit"),
        ("steps.more=1", "steps is a value, not a table"),
        ("data.positive=[cat]", "not a TOML list"),
    ],
)
def test_a_bad_override_is_blamed_on_the_command_line(refusal, override, message):
    assert message in refusal("steps = 3", override)


def test_a_missing_scenario_suggests_a_bundled_one():
    with pytest.raises(InputError, match=r"ring_8\.toml: no such file.*did you mean 'ring_k8'"):
        find_scenario("scenarios/ring_8.toml")


def test_a_file_on_disk_goes_before_the_bundled_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert find_scenario("scenarios/ring_k8.toml") == find_scenario("ring_k8") == RING
    (tmp_path / "ring_k8.toml").touch()
    assert find_scenario("ring_k8.toml").resolve() == tmp_path / "ring_k8.toml"


def test_bad_input_is_answered_before_any_heavy_import():
    code = """
import sys
from runners import sim
for scenario in "ring_k8", "consensus":
    assert sim.main([scenario, "--set", "algorithm.nonsense=1"]) == 2
print(*{name.split(".")[0] for name in sys.modules})
"""
    loaded = set(python("-c", code).stdout.split())
    assert "pydantic" in loaded
    assert not loaded & {"torch", "sklearn", "scipy", "networkx", "matplotlib", "numba", "pandas", "simpy", "mpi4py"}


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r").encode(),
    ],
)
def test_a_scenario_from_another_editor_reads_the_same(tmp_path, save):
    (tmp_path / "s.toml").write_bytes(save(RING.read_text()))
    assert load_scenario(tmp_path / "s.toml") == load_scenario(RING)


def test_overrides_take_toml_bare_text_and_removal():
    scenario = load_scenario(
        RING, ["network.latency=20 ms", "model.hidden=[4, 5]", "algorithm.lr=.5", "network.uplink=", "steps=100"]
    )
    assert (scenario.network.latency, scenario.network.uplink) == (0.02, None)
    assert (scenario.model.hidden, scenario.algorithm.lr, scenario.algorithm.lr_drops) == ([4, 5], 0.5, [75])


def test_an_override_drops_the_keys_that_it_makes_meaningless():
    scenario = load_scenario(RING, ["algorithm.name=consensus", "compute.speed=1 GFLOP/s"])
    assert (scenario.data, scenario.model, scenario.compute.step_time) == (None, None, None)
    assert load_scenario(RING, ["algorithm.name=soap", "model.name=linear"]).algorithm.lr == 2
    home = load_scenario(RING, ["network.preset=home", "network.latency=1 s"]).network
    assert (home.fabric, home.latency, home.uplink, home.downlink) == ("switch", 1, 20e6 / 8, None)


def test_the_task_and_the_algorithm_each_default_to_one_that_suits_the_other(tmp_path):
    (tmp_path / "s.toml").touch()
    assert load_scenario(tmp_path / "s.toml", ["algorithm.name=dsgd"]).task == "binary"
    defaults = {task: load_scenario(tmp_path / "s.toml", [f"task={task}"]).algorithm.name for task in TASKS}
    assert list(defaults.values()) == ["se-dscgdm", "dsgd", "dsgd", "dsgd", "ppdsparse", "consensus"]


def test_another_task_drops_the_files_data_keys_that_it_lacks_but_not_misspelt_ones(refusal):
    assert load_scenario(RING, ["task=multiclass", "algorithm={}"]).data.name == "digits"
    assert load_scenario(RING, ["task=logistic", "algorithm={}"]).model is None
    assert "did you mean 'noise'?" in refusal("data.nois = 1", "task=logistic")


def test_relative_paths_start_at_the_scenario_or_on_the_command_line_at_the_shell(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    for folder in tmp_path, tmp_path / "sub":
        (folder / "rows.csv").touch()
    (tmp_path / "sub/s.toml").write_text("data.path = 'rows.csv'")
    monkeypatch.chdir(tmp_path)
    assert load_scenario(tmp_path / "sub/s.toml").data.path == tmp_path / "sub/rows.csv"
    assert load_scenario(tmp_path / "sub/s.toml", ["data.path=rows.csv"]).data.path == tmp_path / "rows.csv"


@given(
    st.sampled_from(
        [
            "steps",
            "seed",
            "task",
            "topology",
            "topology.kind",
            "network.latency",
            "compute",
            "compute.speed",
            "data.positive",
            "data.path",
            "model.name",
            "model.hidden",
            "algorithm.name",
            "algorithm.optimizer",
            "algorithm.lr_drops",
        ]
    ),
    st.text(max_size=8)
    | st.sampled_from(["{}", "[]", "[[1]]", "{a=1}", "2026-01-01", "1e400", "true", "~x", "9" * 300]),
)
def test_any_override_gives_a_scenario_that_can_be_saved_or_an_input_error(key, value):
    try:
        scenario = load_scenario(RING, [f"{key}={value}"])
    except InputError:
        return
    assert scenario.to_toml()


def test_a_data_file_in_the_scenarios_place_is_told_where_it_goes(tmp_path):
    (tmp_path / "my export.CSV").write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match=r"default --set 'data\.path=.*my export\.CSV'"):
        find_scenario(str(tmp_path / "my export.CSV"))
