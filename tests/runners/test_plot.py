import base64
import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from matplotlib.figure import Figure

import gossiplab
from runners import plot, sweep
from runners.plotting.choosing import sensible_charts
from runners.plotting.style import panels
from runners.storage.results import RunFolder
from runners.studies.loading import load_study
from runners.studies.tables import results_table
from tests.support import sets, summary_of

pytestmark = pytest.mark.usefixtures("without_workers")
SWEEP = """
steps = 25
eval_every = 1
algorithm = {name = "consensus", size = 10000}
target = {metric = "consensus_distance", value = 1.0}
network.fabric = "switch"
[sweep]
"topology.kind" = ["ring", "complete", "path"]
"network.latency" = ["0.001 ms", "100 ms"]
"network.bandwidth" = ["1 Mbit/s", "10 Gbit/s"]
seed = [0, 1]
"""
AWKWARD = r"<b>_50% $x$ & |\input{y}"


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plot")
    (folder / "s.toml").write_text(SWEEP)
    assert sweep.main([str(folder / "s.toml"), "--out", str(folder / "sweep")]) == 0
    return folder / "sweep"


@pytest.fixture
def draw(tmp_path, monkeypatch):
    """Runs the command, and returns the figure that it saved."""
    saved, save = [], Figure.savefig
    monkeypatch.setattr(
        Figure, "savefig", lambda figure, *args, **kw: saved.append(figure) or save(figure, *args, **kw)
    )

    def run(*arguments):
        assert plot.main([*map(str, arguments), "-o", str(tmp_path / "figure.png")]) == 0
        return saved[-1]

    return run


def legend_of(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


@pytest.mark.usefixtures("without_workers")
def test_a_sweep_over_tasks_gets_a_column_and_figures_for_each(tmp_path, draw):
    (tmp_path / "s.toml").write_text(
        "steps = 4\ntopology.nodes = 2\ndata = {noise = 0, partition = 'label'}\ncompute.step_time = '1 ms'\n"
        "sweep.task = ['multiclass', 'logistic']"
    )
    assert sweep.main([str(tmp_path / "s.toml"), "--out", str(tmp_path / "sweep"), "--jobs", "1"]) == 0
    study = load_study([tmp_path / "sweep"])
    table = results_table(study)
    assert table.header[:3] == ["task", "test accuracy", "suboptimality"]
    assert [[bool(cell) for cell in row[1:3]] for row in table.rows] == [[True, False], [False, True]]
    names = {chart.name for chart in sensible_charts(study, [])}
    assert {"multiclass_test_loss_by_steps", "logistic_suboptimality_by_mb"} < names
    (panel,) = draw(tmp_path / "sweep", "--where", "task=logistic", "--x", "steps", "--y", "gradient_norm").axes
    assert (panel.get_xscale(), panel.get_yscale(), len(panel.lines)) == ("linear", "log", 1)


def test_curves_are_the_mean_over_seeds_with_the_theory_beside_them(swept, draw):
    figure = draw(swept, "--x", "steps", "--where", "latency=100 ms", "--where", "bandwidth=1 Mbit/s")
    (panel,) = figure.axes
    tables = [RunFolder(path).read_table("metrics.csv") for path in swept.glob("ring_100-ms_1-Mbit*")]
    mean = np.mean([table["consensus_distance"] for table in tables], axis=0)
    np.testing.assert_allclose(panel.lines[0].get_ydata(), mean)
    assert any(np.allclose(line.get_ydata()[-1], mean[0] * 0.80474**25, rtol=1e-3) for line in panel.lines[3:])
    assert legend_of(figure)[:3] == ["ring", "complete", "path"]
    assert len(panel.collections) == 3
    assert "latency 100 ms, bandwidth 1 Mbit/s" in figure.get_suptitle()
    assert figure.get_figwidth() <= 3.5


def test_keys_that_do_not_fit_are_held_fixed_and_named_never_averaged(swept, draw):
    figure = draw(swept, "--x", "time", "--by", "kind", "--by", "seed")
    assert figure.get_suptitle() == "bandwidth 10 Gbit/s"
    assert len(legend_of(figure)) == 3 * 2 * 2 + 1


def test_the_map_names_the_winner_and_its_time(swept, draw):
    figure = draw(swept, "--x", "network.latency", "--y", "network.bandwidth")
    assert legend_of(figure) == ["complete"]
    # One round: 100 ms, and seven messages of 40 kB through one link of 1 Mbit/s.
    assert {text.get_position(): text.get_text() for text in figure.axes[0].texts}[1, 0] == "2.34 s"


def test_a_missing_run_decides_no_cell_and_hides_in_no_mean(swept, draw, tmp_path):
    folder = shutil.copytree(swept, tmp_path / "sweep")
    shutil.rmtree(next(folder.glob("complete_100-ms_1-Mbit*")))
    figure = draw(folder, "--x", "latency", "--y", "bandwidth")
    assert legend_of(figure) == ["complete", "some runs failed or are missing"]
    assert len(figure.axes[0].texts) == 3
    figure = draw(folder, "--x", "latency", "--where", "kind=complete", "--where", "bandwidth=1 Mbit/s")
    assert [line.get_xdata()[0] for line in figure.axes[0].lines if line.get_markerfacecolor() == "white"] == [0.1]


def test_a_setting_that_never_reaches_the_target_stays_visible(swept, draw):
    figure = draw(
        swept, "--x", "gap", "--y", "bytes_to_target", "--where", "latency=100 ms", "--where", "bandwidth=1 Mbit/s"
    )
    assert legend_of(figure) == ["ring", "complete", "path (not reached)"]
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == (
        "spectral gap (over a period, if the graph varies)",
        "sent to target (MB)",
    )


def test_separate_runs_are_told_apart_by_what_differs(simulate, draw):
    runs = [
        simulate("consensus", "steps=3", f"topology.nodes={nodes}", f"seed={seed}")
        for nodes in (4, 6)
        for seed in (0, 1)
    ]
    figure = draw(*runs)
    assert legend_of(figure)[:2] == ["4 nodes", "6 nodes"]
    assert [panel.get_xlabel() for panel in figure.axes] == ["steps", "simulated time (s)", "sent by all nodes (MB)"]
    scaling = draw(*runs, "--x", "nodes", "--y", "mb")
    assert scaling.axes[0].lines[0].get_ydata().tolist() == [summary_of(run)["bytes_sent"] / 1e6 for run in runs[::2]]


@pytest.mark.parametrize(("name", "start"), [("f.png", b"\x89PNG"), ("f.pdf", b"%PDF"), ("f.svg", b"<?xml")])
def test_the_suffix_chooses_the_format(swept, tmp_path, name, start):
    assert plot.main([str(swept), "--y", "time_s_to_target", "-o", str(tmp_path / name)]) == 0
    assert (tmp_path / name).read_bytes().startswith(start)


def test_all_outputs_keep_a_users_text_as_text_and_the_report_stands_alone(swept, tmp_path):
    folder = shutil.copytree(swept, tmp_path / "sweep")
    (folder / "sweep.json").write_text((folder / "sweep.json").read_text().replace('"ring"', json.dumps(AWKWARD)))
    assert plot.main([str(folder)]) == 0
    written = {path.name for path in (folder / "figures").iterdir()}
    assert {"winner.png", "consensus_distance_by_time.pdf", "bytes_to_target_by_spectral_gap.png"} <= written
    latex, markdown, report = (
        (folder / "figures" / name).read_text() for name in ("table.tex", "table.md", "report.html")
    )
    assert r"\textless{}b\textgreater{}\_50\% \$x\$ \& \textbar{}\textbackslash{}input\{y\} & " in latex
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in markdown.splitlines() if line.startswith("|")} == {9}
    assert "not reached" in markdown

    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(report)
    assert AWKWARD in texts
    assert not {"b", "script", "link"} & {tag for tag, _ in tags}
    sources = [attributes["src"] for _, attributes in tags if "src" in attributes]
    assert len(sources) == len([name for name in written if name.endswith(".png")])
    assert all(b"<svg" in base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")) for source in sources)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--by", "topolgy.kind"], "did you mean 'topology.kind'?"),
        (["--x", "time", "--y", "consensus"], "did you mean 'consensus_distance'?"),
        (["--x", "gpa"], "no such number or key"),
        (["--where", "kind=rnig"], "did you mean 'ring'?"),
        (["--x", "seed"], "needs a key other than the seed"),
        (["-o", "figure.docx"], "end it in .png"),
    ],
)
def test_a_bad_request_is_named(swept, capsys, arguments, message):
    assert plot.main([str(swept), *arguments]) == 2
    assert message in capsys.readouterr().err


def test_a_folder_without_results_or_with_newer_ones_is_named(tmp_path, simulate, capsys):
    run = simulate("consensus", "steps=1")
    (run / "summary.json").write_text('{"format_version": 99}')
    assert plot.main([str(tmp_path)]) == plot.main([str(run)]) == 2
    first, second = capsys.readouterr().err.splitlines()
    assert "holds no finished run" in first
    assert "needs a newer gossiplab" in second


@pytest.mark.usefixtures("without_workers")
def test_a_target_that_no_run_met_gives_figures_of_the_metric_and_none_that_are_empty(tmp_path):
    sweeping = ['sweep.topology.kind=["ring", "path"]', "target={metric='consensus_distance', value=1e-9}", "steps=3"]
    assert sweep.main(["consensus", *sets(*sweeping), "--out", str(tmp_path / "s"), "--jobs", "1"]) == 0
    names = [chart.name for chart in sensible_charts(load_study([tmp_path / "s"]), [])]
    assert "consensus_distance" in names
    assert not [name for name in names if "to_target" in name]


def edit_summary(run, **keys):
    RunFolder(run).write_summary(summary_of(run) | keys)


def test_a_table_has_the_columns_and_the_order_asked_for_and_no_option_is_dropped(swept, tmp_path, capsys):
    path = tmp_path / "t.md"
    options = ["--y", "mean_error,share_waiting", "--y", "time", "--by", "seed", "--where", "kind=ring"]
    assert plot.main([str(swept), *options, "-o", str(path)]) == 0
    header, _, *rows = (line.strip("| ").split(" | ") for line in path.read_text().splitlines() if line[:1] == "|")
    assert header[:6] == [
        "seed",
        "network.latency",
        "network.bandwidth",
        "mean error",
        "share of time waiting",
        "time (s)",
    ]
    assert [row[0] for row in rows] == ["0"] * 4 + ["1"] * 4
    (run,) = swept.glob("ring_100-ms_10-Gbit-s_1_*")
    assert float(rows[-1][4]) == pytest.approx(summary_of(run)["time_shares"]["waiting"], abs=1e-4)
    for arguments, message in [
        (["--x", "time", "-o", path], "a table has no axis"),
        (["--y", "mean_eror", "-o", path], "did you mean 'mean_error'?"),
        (["--y", "mean_error", "--y", "time"], "a figure has one"),
        (["--x", "latency", "--by", "latency"], "lies along an axis"),
    ]:
        assert plot.main([str(swept), *map(str, arguments)]) == 2
        assert message in capsys.readouterr().err


@pytest.mark.draws
def test_a_metric_of_any_name_is_drawn_and_a_curve_that_reaches_zero_stays(simulate, draw, tmp_path):
    name = r"../$\m$"
    (tmp_path / "mine.py").write_text(
        "from algorithms.consensus import Consensus\n"
        f"class Mine(Consensus):\n    def report(self, state):\n        return {{{name!r}: 1.0}}\n"
    )
    # Two nodes agree exactly after one round.
    run = simulate("consensus", "steps=3", "topology.nodes=2", f"algorithm.name={tmp_path}/mine.py:Mine")
    assert draw(run, "--x", "steps", "--y", name).axes[0].get_ylabel() == name
    (panel,) = draw(run, "--x", "steps").axes
    points = panel.lines[0].get_xydata()
    assert points[-1, 1] == 0
    assert all(panel.bbox.contains(*point) for point in panel.transData.transform(points))
    assert "0" in [label.get_text() for label in panel.get_yticklabels()]
    written = gossiplab.plot(run, x="steps", y=name, output=tmp_path / "all")
    assert {path.parent for path in written} == {tmp_path / "all"}


def test_a_graph_keeps_its_name(tmp_path):
    graphs = [nx.path_graph(3), nx.cycle_graph(3)]
    graphs[0].name, graphs[1].name = "=1+1", "a /b/ $c"
    table = gossiplab.sweep("consensus", over={"topology": graphs}, steps=1, out=tmp_path, jobs=1)
    assert table.topology.tolist() == ["=1+1", "a /b/ $c"]
    assert "\n'=1+1," in (tmp_path / "sweep.csv").read_text()
    assert results_table(load_study([tmp_path])).rows[0][0] == "=1+1"
    assert results_table(load_study(list(map(Path, table.folder)))).rows[0][0].startswith("=1+1 (")


def test_long_runs_get_larger_units_and_those_charged_for_another_model_say_so(simulate, draw, tmp_path):
    plain, large = (simulate("consensus", "steps=3", f"compute.step_time={step} s") for step in (1800, 3600))
    edit_summary(large, bytes_sent=25 * 10**11, full_size={"parameters": 10**10, "bits": 16, "overlap": 0.0})
    note = "Time and bytes are charged as for 10 billion parameters"
    table = results_table(load_study([plain, large]))
    assert (table.header[-2:], table.rows[1][-2:]) == (["time (h)", "sent by all nodes (TB)"], ["3.00", "2.50"])
    figure = draw(plain, large, "--x", "time")
    assert figure.axes[0].get_xlabel() == "simulated time (h)"
    assert figure.axes[0].lines[0].get_xdata()[-1] == pytest.approx(1.5, rel=1e-3)
    assert f"{note} where full_size is set." in " ".join(figure.get_suptitle().split())
    for name in "t.md", "t.tex":
        (path,) = gossiplab.plot(large, output=tmp_path / name)
        assert [line for line in path.read_text().splitlines() if f"{note}." in line and line[0] != "%"]
    assert results_table(load_study([plain])).notes == []


ONE_NETWORK = {"latency": "100 ms", "bandwidth": "1 Mbit/s"}


def test_the_user_sets_the_look_and_the_figure_keeps_its_fonts_in_their_hands(swept, draw, tmp_path):
    options = "--x time --label ring Cycle --order path --order ring --color ring red --title Mine --xlabel Clock "
    options += "--xscale linear --xlim 0 5 --ylim 0.5 auto --smooth 1 --size 3 2.5"
    typed = draw(swept, *options.split(), *(f"--where={key}={value}" for key, value in ONE_NETWORK.items()))
    called = gossiplab.figure(
        swept,
        x="time",
        where=ONE_NETWORK,
        labels={"ring": "Cycle"},
        order=["path", "ring"],
        colors={"ring": "red"},
        title="Mine",
        xlabel="Clock",
        xscale="linear",
        xlim=(0, 5),
        ylim=[0.5, None],
        smooth=1,
        size=(3, 2.5),
    )
    ring = gossiplab.curves(swept, where=ONE_NETWORK | {"kind": "ring"}).groupby("step").consensus_distance.mean()
    geometric = np.exp(np.log(ring).rolling(3, center=True).mean())
    for figure in typed, called:
        (panel,) = figure.axes
        assert legend_of(figure) == ["path", "Cycle", "complete", "target"]
        assert (figure.get_suptitle(), panel.get_xlabel(), panel.lines[1].get_color()) == ("Mine", "Clock", "red")
        assert (panel.get_xscale(), panel.get_xlim(), panel.get_ylim()[0]) == ("linear", (0, 5), 0.5)
        assert figure.get_size_inches().tolist() == [3, 2.5]
        np.testing.assert_allclose(panel.lines[1].get_ydata(), geometric.fillna(ring))
    called.savefig(tmp_path / "own.pdf")
    with panels(tmp_path / "panels.pdf", 1, "As the other commands draw"):
        pass
    for name in "own.pdf", "panels.pdf":
        assert set(re.findall(rb"/Subtype /(\w*Type\d)", (tmp_path / name).read_bytes())) == {b"Type0", b"CIDFontType2"}
    (path,) = gossiplab.plot(swept, output=tmp_path / "t.md", labels={"path": "Line"}, order=["path"])
    assert path.read_text().splitlines()[2].startswith("| Line |")


def test_the_curves_are_one_table_with_a_row_for_each_evaluation(swept):
    curves = gossiplab.curves(swept)
    assert len(curves) == 24 * 26
    for folder, rows in list(curves.groupby("folder"))[::7]:
        own = gossiplab.Run(folder).metrics
        assert rows[list(own)].reset_index(drop=True).equals(own)
        assert set(rows.seed) == {RunFolder(Path(folder)).read_scenario()["seed"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": {"rnig": "R"}}, "did you mean 'ring'?"),
        ({"labels": {"ring": "path"}}, "two settings would be called 'path'"),
        ({"x": "steps", "ylim": (1e9, None)}, "lies beyond that limit"),
        ({"budget": "5 kB"}, "budget: expected a dict"),
        ({"colours": {}}, "did you mean 'colors'?"),
        ({"colors": {"ring": "rot"}}, "'rot', for ring, is no colour"),
        ({"ylim": (2, 1)}, "give the lower limit first"),
        ({"xlim": (0, 1)}, "has 3 x axes"),
        ({"x": "mb", "xlim": (0, 1), "xscale": "log"}, "lies above 0"),
        ({"y": "time", "yscale": "log"}, "y axis has names"),
        ({"y": "time", "smooth": 2}, "has no curves"),
        ({"size": (3, 1)}, "inches of height"),
        ({"x": "1/gpa"}, "did you mean 'gap'?"),
        ({"x": "__import__('os').getcwd()"}, "a formula has"),
        ({"x": "1/(1 - lambda"}, "a formula has"),
        ({"x": "9^9^9^9"}, "above 0"),
    ],
)
def test_a_look_or_a_formula_that_cannot_be_had_is_named(swept, options, message):
    with pytest.raises(gossiplab.InputError, match=re.escape(message)):
        gossiplab.figure(swept, where=ONE_NETWORK, **options)


def test_a_formula_of_the_gap_gives_a_curve_with_its_slope(simulate):
    settings = "steps=400", "eval_every=1", "topology.nodes=4", "algorithm.size=2"
    runs = [simulate("consensus", *settings, f"topology.laziness={lazy}") for lazy in (0.9, 0.97, 0.95)]
    figure = gossiplab.figure(*runs, x="1/(1 - lambda)^2", y="mean(consensus_distance^2)")
    (panel,) = figure.axes
    # A ring of four has the gap 2/3. The squares fall as lambda^2t, so their sum goes as 1/gap.
    np.testing.assert_allclose(panel.lines[0].get_xydata()[:, 0], (1.5 / np.array([0.1, 0.05, 0.03])) ** 2)
    assert panel.lines[0].get_ydata()[0] == pytest.approx(
        (gossiplab.Run(runs[0]).metrics.consensus_distance ** 2).mean()
    )
    assert (panel.get_xscale(), panel.get_yscale()) == ("log", "log")
    assert float(legend_of(figure)[0].removeprefix("slope ")) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(("key", "line"), [("algorithm", "local-sgd"), ("case", "often / seldom")])
def test_a_key_within_listed_tables_or_cases_serves_like_a_swept_one(tmp_path, key, line):
    tables = {"often": {"name": "local-sgd", "period": 2}, "seldom": {"name": "local-sgd", "period": 4}}
    tables["dsgd"] = {"name": "dsgd"}
    listed = [{"name": name, "algorithm": table} if key == "case" else table for name, table in tables.items()]
    table = gossiplab.sweep("least_squares", over={key: listed}, algorithm=None, steps=4, out=tmp_path, jobs=1)
    figure = gossiplab.figure(tmp_path, x="period", y="mb")
    assert legend_of(figure) == [line, "dsgd"]
    joined, *_, level = figure.axes[0].lines
    assert joined.get_xydata().tolist() == [[2, table.bytes_sent[0] / 1e6], [4, table.bytes_sent[1] / 1e6]]
    assert set(level.get_ydata()) == {table.bytes_sent[2] / 1e6}
    assert set(gossiplab.curves(tmp_path, where={"period": 4}).folder) == {table.folder[1]}


def test_a_figure_stays_readable_whatever_its_user_changes(swept, tmp_path):
    def ranked(**options):
        figure = gossiplab.figure(swept, y="time_s_to_target", where=ONE_NETWORK, **options)
        return [label.get_text() for label in figure.axes[0].get_yticklabels()]

    best, second, worst = ranked()
    assert ranked(order=[worst]) == [worst, best, second] != [worst, "ring", "complete"]
    with pytest.raises(gossiplab.InputError, match="inches of height"):
        gossiplab.figure(swept, y="time_s_to_target", by=["kind", "latency", "bandwidth"], size=(3, 1.6))

    colors = dict.fromkeys(["ring", "path"], "red")
    figure = gossiplab.figure(swept, x="steps", where=ONE_NETWORK, colors=colors, ylabel="long words " * 9)
    (panel,) = figure.axes
    assert len({(line.get_color(), line.get_linestyle()) for line in panel.lines[:3]}) == 3
    panel.set_xscale("log")
    figure.savefig(tmp_path / "own.png")
    assert not any("$" in label.get_text() for label in panel.get_xticklabels())
    figure.draw_without_rendering()
    assert panel.yaxis.label.get_tightbbox().height < figure.bbox.height
    (path,) = gossiplab.plot(swept, y="1/(1 - lambda)", output=tmp_path / "t.tex")
    assert path.read_text().isascii()


def test_a_run_that_blows_up_leaves_the_axis_to_the_sound_ones(tmp_path):
    table = gossiplab.sweep("least_squares", steps=20, over={"algorithm.lr": [0.1, 0.3, 30.0]}, out=tmp_path)
    assert table.suboptimality[2] > 1e9
    for x in "steps", "lr":
        low, high = gossiplab.figure(tmp_path, x=x, y="suboptimality").axes[0].get_ylim()
        assert table.suboptimality[1] / 10 < low < table.suboptimality[1] < table.suboptimality[0] < high < 10


def test_a_run_that_blows_up_after_the_budget_counts_only_where_the_budget_does(tmp_path):
    table = gossiplab.sweep("least_squares", steps=40, eval_every=1, over={"algorithm.lr": [0.1, 2.5]}, out=tmp_path)
    late = gossiplab.curves(tmp_path).query("step == 3").iloc[-1]
    assert table.suboptimality[1] > 1e5 > 1e3 > late.suboptimality
    shown = {"y": "suboptimality", "budget": {"bytes": f"{late.bytes_sent:.0f} B"}}
    assert gossiplab.figure(tmp_path, x="steps", **shown).axes[0].get_ylim()[1] < 1e3
    low, high = gossiplab.figure(tmp_path, x="lr", **shown).axes[0].get_ylim()
    assert low < late.suboptimality < high
