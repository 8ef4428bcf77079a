"""Graphs of who averages with whom. Nodes are the ranks 0 to K - 1."""

from netsim.options import by_name
from netsim.topologies import drawn, from_files, scheduled, shapes
from netsim.topologies.base import Topology

__all__ = ["TOPOLOGIES", "Topology"]

TOPOLOGIES: dict[str, type[Topology]] = by_name(
    shapes.Ring,
    shapes.Path,
    shapes.Star,
    shapes.Grid,
    shapes.Torus,
    shapes.Hypercube,
    shapes.BalancedTree,
    shapes.Barbell,
    shapes.Complete,
    drawn.RandomRegular,
    drawn.ErdosRenyi,
    drawn.SmallWorld,
    drawn.RandomGeometric,
    scheduled.Exponential,
    scheduled.OnePeerExponential,
    scheduled.BaseGraph,
    scheduled.RandomMatching,
    from_files.GraphFromFile,
    from_files.MatrixFromFile,
)
