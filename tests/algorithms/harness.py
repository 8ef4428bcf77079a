"""Steps a scenario's nodes in the simulator, without a result folder and its figure."""

from typing import NamedTuple

from netsim.backends.simulated import Simulation
from runners.scenario.loading import load_scenario
from runners.tasks.devices import DeviceRequest
from runners.training.experiment import Experiment
from runners.training.node import Node
from tests.support import ROOT


class Trained(NamedTuple):
    experiment: Experiment
    states: list

    @property
    def metrics(self):
        task = self.experiment.task
        return task.evaluate([task.snapshot(task.share(rank), state) for rank, state in enumerate(self.states)]).metrics


def train(name, *overrides):
    scenario = load_scenario(ROOT / "scenarios" / f"{name}.toml", overrides)
    experiment = Experiment(scenario, DeviceRequest("cpu"))
    mixing, seed = experiment.mixing, scenario.seed

    async def run_node(comm):
        node = Node(experiment, comm.rank)
        while node.steps < scenario.steps:
            await node.step(comm)
        return node.state

    processors = scenario.compute.processors(mixing.size, seed)
    states = Simulation(mixing, scenario.network.graph(mixing, seed), processors).run(run_node)
    return Trained(experiment, [states[rank] for rank in range(mixing.size)])
