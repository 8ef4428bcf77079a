"""The slides' four experiments with a pretrained ResNet-18, on a few thousand real images.

    python benchmarks/resnet_study.py DATA OUT [TASK ...] [--jobs N]

DATA holds cifar10_subset.npz (x_train, y_train, x_test, y_test) and catdog_subset.npz (x, y). One sweep chooses each
method's learning rate on validation rows. A second runs the periods and the ring of 8 at the rate of SE-DSCGDM. On
CIFAR-10, a third repeats the four methods with other seeds. All go on where they stopped. Each task ends with a table,
and a figure in OUT. All tasks take about four CPU hours.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import gossiplab

SE = "SE-DSCGDM"
METHODS = {SE: "se-dscgdm", "SOAP": "soap", "MOAP-V2": "moap-v2", "Rebalanced DSGD": "dsgd"}
RATES = [1e-3, 3e-3, 1e-2]
PERIODS = [4, 8, 16]
CIFAR = {"path": "cifar10_subset.npz", "positive": [5, 6, 7, 8, 9]}
PETS = {"path": "catdog_subset.npz", "positive": 1}


class Task(NamedTuple):
    data: dict[str, Any]
    steps: int
    tuned_on: str
    further_seeds: tuple[int, ...] = ()


TASKS = {
    "cifar10": Task(CIFAR | {"keep_positives": 0.1, "validation": 0.2}, 128, "cifar10", (1, 2, 3)),
    "cats-dogs": Task(PETS | {"keep_positives": 0.1, "validation": 0.2}, 64, "cats-dogs"),
    # A fifth of its 60 positives is too few to choose a rate with.
    "cifar10-rare": Task(CIFAR | {"keep_positives": 0.02}, 128, "cifar10"),
}


def case(name: str, method: str, nodes: int = 4, **options: Any) -> dict[str, Any]:
    return {"name": name, "algorithm": {"name": method, **options}, "topology": {"nodes": nodes}}


def sweep(task: Task, args: argparse.Namespace, folder: str, **arguments: Any) -> pd.DataFrame:
    return gossiplab.sweep(
        out=args.out / folder,
        jobs=args.jobs,
        resume=True,
        steps=task.steps,
        eval_every=task.steps // 4,
        data=task.data | {"path": args.data.resolve() / task.data["path"], "image_size": 64, "augment": True},
        model={"name": "resnet18", "start_from": "timm/resnet18.a1_in1k"},
        algorithm={"optimizer": "adam", "positives_per_batch": 4, "batch_size": 28},
        compute={"step_time": "10 ms"},
        network={"fabric": "switch", "latency": "10 us", "bandwidth": "10 GB/s"},
        **arguments,
    )


def tuned(name: str, args: argparse.Namespace) -> pd.DataFrame:
    """The run of each method at its best rate. With few validation positives, AUROC is steadier than AP."""
    cases = [case(label, method) for label, method in METHODS.items()]
    tune = {"metric": "val_auroc", "algorithm.lr": RATES}
    runs = sweep(TASKS[name], args, f"{name}-tuning", over={"case": cases}, tune=tune)
    return runs[runs.chosen]


def study(name: str, args: argparse.Namespace) -> pd.DataFrame:
    task = TASKS[name]
    best = tuned(task.tuned_on, args)
    rates = best.set_index("case")["algorithm.lr"].to_dict()
    methods = [case(label, method, lr=rates[label]) for label, method in METHODS.items()]
    if task.tuned_on != name:
        return sweep(task, args, name, over={"case": methods})
    if task.further_seeds:
        sweep(task, args, f"{name}-seeds", over={"case": methods, "seed": list(task.further_seeds)})
    cases = [case(f"{SE}, 8 nodes", METHODS[SE], nodes=8, lr=rates[SE])]
    cases += [case(f"CE-DSCGDM, p = {p}", "ce-dscgdm", period=p, lr=rates[SE]) for p in PERIODS]
    return pd.concat([best, sweep(task, args, name, over={"case": cases})])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    for each in arguments.tasks or TASKS:
        table = study(each, arguments)
        print(table[["case", "test_ap", "test_auroc", "bytes_sent"]].to_string(index=False))
        gossiplab.plot(*table.folder, output=arguments.out / f"{each}.png", title="One seed")
