"""Every key with odd values gives a scenario that survives saving, or one line that names the place."""

import tomllib

import pytest

from netsim.errors import InputError
from runners.scenario.loading import Draft, load_scenario
from runners.scenario.schema import TABLES, Menu, Scenario, tables_for
from runners.sweeps.definition import load_sweep
from runners.tasks.registry import TASKS

ODD_VALUES = [
    *(
        "0",
        "-1",
        "1",
        "3",
        "0.5",
        "1e308",
        "1e-320",
        "-0.0",
        "nan",
        "-inf",
        str(2**63 - 1),
        "9" * 400,
        "0x" + "f" * 5000,
    ),
    *("true", "2026-01-01", "12:30:00", '""', '" "', '"."', '"a\\nb"', '"\\u0000"', '"1e999 s"', '"5 ms"', '"x:y"'),
    *("[]", "[[]]", "[0]", "[-1, 1e308]", '["a", 1]', "[true]", "[{}]", "[{node = -1}]", "[nan]", "[2026-01-01]"),
    *("{}", "{a = 1}", '{"" = []}', '{0 = "1 ms"}', '{"²" = 1}', "[" * 300 + "]" * 300, "{" + "a." * 2000 + "a = 1}"),
]
SWEEP = """steps = 3
[target]
metric = "test_ap"
value = 0.9
[sweep]
seed = [0, 1]
"topology.kind" = ["ring"]
algorithm = [{name = "soap", lr = 0.1}, {name = "dsgd"}]
"""
PIECES = [*"019 \n\"'.,=[]{}#-", "nan", "[]", "{}", '""', "a.", "name", "sweep.", "2026-01-01", "true"]


def every_key():
    """Each declared option once, with the settings under which it applies."""
    keys = {(Scenario, key): ([], key) for key in [*Scenario.model_fields, "target", "sweep"]}
    for task in TASKS:
        for table, checker in tables_for(task).items():
            menu = checker if isinstance(checker, Menu) else None
            for options in menu.choices.values() if menu else [checker]:
                settings = [f"{table}.{menu.selector}={options.name}"] if menu else []
                settings += [f"task={task}"] * (table == "data")
                for key in [*options.model_fields, *([menu.selector] if menu else [])]:
                    owner = next((base for base in options.__mro__ if key in vars(base).get("__annotations__", ())), 0)
                    keys.setdefault((owner or table, key), (settings, f"{table}.{key}"))
    return list(keys.values())


def test_every_key_takes_odd_values_or_refuses_them_in_one_line(cases, tmp_path):
    (path := tmp_path / "s.toml").touch()
    keys, refusals = every_key(), []
    assert {key.partition(".")[0] for _, key in keys if "." in key} == set(TABLES)
    for stream in cases(6):
        for settings, key in keys:
            try:
                scenario = load_scenario(path, [*settings, f"{key}={stream.choice(ODD_VALUES)}"])
            except InputError as error:
                refusals.append(str(error))
                continue
            saved = scenario.to_toml()
            assert Draft(path, tomllib.loads(saved), []).check().to_toml() == saved
    assert [text[:300] for text in refusals if not text.startswith(("--set ", str(path))) or "\n" in text] == []


def test_a_swept_key_in_both_spellings_is_refused(tmp_path):
    (tmp_path / "s.toml").write_text(SWEEP + "topology.kind = ['star']")
    with pytest.raises(InputError, match=r"topology\.kind: stands twice"):
        load_sweep(tmp_path / "s.toml", [])


def test_a_damaged_sweep_has_distinct_points_or_is_refused_by_name(cases, damage, tmp_path):
    path, refusals = tmp_path / "sweep.toml", []
    keys = "seed", "algorithm", "model.hidden", "algorithm.name", "", "a..b", "sweep", "seed.x", "task", "profile"
    for stream in cases(100):
        axis = f'"{stream.choice(keys)}" = [{", ".join(stream.sample(ODD_VALUES, 2))}]'
        path.write_text(stream.choice([damage(SWEEP, stream, PIECES), SWEEP + axis, "[sweep]\n" + axis]), "utf-8")
        try:
            points = load_sweep(path, []).points
        except InputError as error:
            refusals.append(str(error))
            continue
        assert len({point.folder_name for point in points}) == len(points) > 0
    assert refusals
    assert [text[:300] for text in refusals if not text.startswith(str(path))] == []
