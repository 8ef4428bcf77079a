"""The simulated network's hardware: its links, the nodes' limits, and how they vary."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import Field, PositiveFloat, PositiveInt, ValidationInfo, field_validator, model_validator

from netsim.errors import InputError, suggest
from netsim.hardware.fabrics import FABRICS, Layout, backbone, find_vertex
from netsim.names import Names
from netsim.options import Encoding, ExistingPath, Options, locate, must_exist
from netsim.seeding import random_stream
from netsim.units import BANDWIDTH, SIZE, TIME, Bytes, BytesPerSecond, Seconds

if TYPE_CHECKING:
    import networkx as nx
    import numpy as np

    from netsim.topologies.mixing import Mixing

Spread = Annotated[float, Field(ge=0, lt=1)]

# Round, typical figures. Those of "world" hold within a region; between regions its table does.
PRESETS: dict[str, dict[str, Any]] = {
    "datacentre": {"fabric": "racks", "latency": "20 us", "bandwidth": "25 Gbit/s"},
    "lan": {"fabric": "switch", "latency": "200 us", "bandwidth": "1 Gbit/s"},
    "wan": {"fabric": "switch", "latency": "40 ms", "bandwidth": "500 Mbit/s"},
    "home": {"fabric": "switch", "latency": "25 ms", "bandwidth": "100 Mbit/s", "uplink": "20 Mbit/s"},
    "world": {"fabric": "world", "latency": "0.5 ms", "bandwidth": "5 Gbit/s", "in_order": True},
}
# Fabrics that are files of the package. A scenario holds their names, so it loads wherever that is installed.
BUNDLED_TABLES = {"world": Path(__file__).with_name("world.csv")}
FABRIC_NAMES = *FABRICS, *BUNDLED_TABLES
PRESET_KEYS = "fabric", "latency", "bandwidth", "uplink", "downlink", "in_order"
TIME_UNITS, RATE_UNITS = TIME.units, BANDWIDTH.units
# The keys that say how to read a file's links.
NUMBER_KEYS = "decimal", "latency_unit", "bandwidth_unit"
TABLE_KEYS = *NUMBER_KEYS, "times", "latency_column", "bandwidth_column", "bandwidth_table"
GRAPH_FILE_KEYS = *NUMBER_KEYS, "directed"


class Tcp(NamedTuple):
    """The keys of [network] that belong to that protocol."""

    queue: float
    latency_jitter: float
    initial_window: float
    max_window: float
    slow_start_after_idle: bool
    eager_limit: float | None


class NetworkModel(Options):
    """What carries the messages in simulation."""

    resets: ClassVar = {"preset": (*PRESET_KEYS, "pair_latency"), "latency": ("pair_latency",)}

    preset: Literal[tuple(PRESETS)] | None = None  # type: ignore[valid-type]
    """A typical network. Other keys override its values."""
    fabric: str | Path = "topology"
    """The physical network: "topology" (a link for each edge of the graph), "switch" (one switch that is never the
    bottleneck), "racks", "world" (eight cloud regions), a graph file, or a table of measurements between pairs of
    sites."""
    latency: Seconds = TIME.parse("1 ms")
    """The one-way delay of a link. Through a switch or within a rack, it is the delay from node to node. Between racks
    it is doubled."""
    bandwidth: BytesPerSecond = BANDWIDTH.parse("1 Gbit/s")
    """The data rate of a link in each direction."""
    uplink: BytesPerSecond | None = None
    """A node's maximum sending rate, over all its links together. Unlimited by default."""
    downlink: BytesPerSecond | None = None
    """A node's maximum receiving rate, over all its links together. Unlimited by default."""
    rack_size: PositiveInt = 16
    """For "racks": the number of nodes in a rack. Racks are filled in rank order."""
    oversubscription: PositiveFloat = 4.0
    """For "racks": the total sending rate of a full rack's nodes, divided by the rate of the rack's link to the
    core."""
    sites: list[int | str] | None = Field(None, min_length=1)
    """For a file or "world": the names or numbers of the sites at which nodes are placed. A node takes the site with
    its name, or else the next in turn. By default, all sites."""
    encoding: Encoding | None = None
    """The encoding of a network file that is not UTF-8, UTF-16 or UTF-32, such as "cp1250". Guessed by default."""
    decimal: Literal[".", ","] | None = None
    """For a file: the decimal mark of its latencies and bandwidths. Detected by default."""
    directed: bool | None = None
    """For a graph file: whether each direction of a link has its own values. By default, the file decides."""
    times: Literal["one-way", "round-trip"] | None = None
    """For a table of pairs: whether its latencies are one-way or round-trip, unless their heading says so. A link gets
    half of a round trip."""
    latency_column: str | None = None
    """For a table with one row per pair: the column of latencies. By default, the only such column, or else the one
    with the mean or median."""
    latency_unit: Literal[TIME_UNITS] | None = None  # type: ignore[valid-type]
    """For a file: the unit of the latencies, unless their heading or cells name one."""
    bandwidth_column: str | None = None
    """For a table with one row per pair: the column of bandwidths. The default is chosen as for `latency_column`."""
    bandwidth_unit: Literal[RATE_UNITS] | None = None  # type: ignore[valid-type]
    """For a file: the unit of the bandwidths, unless their heading or cells name one."""
    bandwidth_table: ExistingPath | None = None
    """For a table of latencies: a second file with the bandwidths between the same sites, as a matrix or with one row
    per pair."""
    latency_spread: Spread = 0.0
    """Each link's latency is multiplied by its own random factor between 1 - spread and 1 + spread."""
    bandwidth_spread: Spread = 0.0
    """Like `latency_spread`, for each link's bandwidth."""
    uplink_spread: Spread = 0.0
    """Like `latency_spread`, for each node's uplink and downlink, with one factor for both."""
    node_uplink: dict[str, BytesPerSecond] | None = None
    """The `uplink` of individual nodes, by rank or name, as in {3 = "1 Mbit/s"}."""
    node_downlink: dict[str, BytesPerSecond] | None = None
    """The `downlink` of individual nodes, by rank or name."""
    node_latency: dict[str, Seconds] | None = None
    """The latency of all links of individual nodes, by rank or name."""
    node_bandwidth: dict[str, BytesPerSecond] | None = None
    """The bandwidth of all links of individual nodes, by rank or name."""
    pair_latency: list[list[Seconds]] | None = None
    """A matrix of one-way delays from each node (row) to each other node (column). It replaces the latencies of the
    links on the route."""
    loss: Annotated[float, Field(ge=0, le=0.99)] = 0.0
    """The probability that a message is lost and retransmitted. This costs time, but does not change what is learnt."""
    loss_timeout: Seconds = TIME.parse("200 ms")
    """The time from a lost message's last byte to its retransmission."""
    protocol: Literal["ideal", "tcp"] = "ideal"
    """With "ideal", messages get their fair share of a link immediately. "tcp" adds the costs of TCP on long links."""
    in_order: bool = False
    """Whether the messages from one node to another are sent one after the other, as on a single connection, instead of
    sharing the bandwidth. Under "tcp" they always are."""
    queue: Seconds = TIME.parse("100 ms")
    """For "tcp": the longest that a packet may queue for a link. A packet that would wait longer is dropped."""
    latency_jitter: Seconds = TIME.parse("0 ms")
    """For "tcp": the mean of an exponentially distributed delay before each message."""
    initial_window: Bytes = SIZE.parse("14.48 kB")
    """For "tcp": the bytes that a new connection may send before its first acknowledgement. Linux allows ten
    segments."""
    max_window: Bytes = SIZE.parse("3 MB")
    """For "tcp": the maximum bytes in flight on a connection, as limited by the socket buffers."""
    slow_start_after_idle: bool = True
    """For "tcp": whether an idle connection's window shrinks, like Linux's setting of the same name."""
    eager_limit: Bytes | None = None
    """For "tcp": a message above this size first waits a round trip for a handshake with its receiver. By default, no
    message does."""

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, table: dict[str, Any]) -> dict[str, Any]:
        return PRESETS.get(str(table.get("preset")), {}) | table

    @field_validator("fabric", mode="before")
    @classmethod
    def _name_or_path(cls, fabric: object, info: ValidationInfo) -> str | Path:
        if isinstance(fabric, str) and fabric in FABRIC_NAMES:
            return fabric
        path = locate(fabric, info)
        if not path.is_file() and str(fabric).isalpha():
            mend = f'write preset = "{fabric}"' if fabric in PRESETS else suggest(str(fabric), FABRIC_NAMES)
            raise ValueError(f"{fabric!r} is unknown, and no graph file; {mend}")
        return must_exist(path)

    @field_validator("pair_latency")
    @classmethod
    def _square(cls, rows: list[list[float]] | None) -> list[list[float]] | None:
        for place, row in enumerate(rows or []):
            if len(row) != len(rows or []):
                raise ValueError(f"row {place} has {len(row)} times; give a row and a column for each node")
        return rows

    @property
    def fabric_file(self) -> Path | None:
        return self.fabric if isinstance(self.fabric, Path) else BUNDLED_TABLES.get(self.fabric)

    def graph(self, mixing: Mixing, seed: int, namings: Sequence[Names] | None = None) -> nx.Graph:
        """The physical graph under a topology, with the attributes that `Network` reads.

        graph.graph["notes"] lists what was assumed. A vertex has a `name` where its number says little.
        graph.graph["loss"] is a `MessageLoss`, if messages can be lost, and graph.graph["tcp"] is a `Tcp` or None.
        On a file, graph.graph["sites"] names each node's site, and graph.graph["placement"] is how `namings` led there.
        Those are the nodes' names from each source, by default the topology's.
        """
        layout = Layout(*(getattr(self, key) for key in Layout._fields))
        if path := self.fabric_file:
            graph = self._from_file(path, layout, mixing, [mixing.names] if namings is None else namings)
        else:
            graph = FABRICS[str(self.fabric)](layout, mixing)
        link_notes = self._describe_missing_values(graph) if graph.graph.get("from_file") else []
        graph.graph["notes"] = [*graph.graph.get("notes", []), *link_notes, *self._describe_settings(graph)]
        graph.graph["loss"] = MessageLoss(self.loss, self.loss_timeout, seed) if self.loss else None
        graph.graph["tcp"] = Tcp(*(getattr(self, key) for key in Tcp._fields)) if self.protocol == "tcp" else None
        graph.graph["seed"], graph.graph["in_order"] = seed, self.in_order
        if self.pair_latency is not None:
            if len(self.pair_latency) != mixing.size:
                raise InputError(
                    f"network.pair_latency is for {len(self.pair_latency)} nodes, but there are {mixing.size}. If it "
                    f"comes from a profile, calibrate with {mixing.size} ranks"
                )
            graph.graph["pair_latency"] = self.pair_latency
        self._set_links(graph, seed)
        self._set_nodes(graph, mixing.size, seed)
        return graph

    def _from_file(self, path: Path, layout: Layout, mixing: Mixing, namings: Sequence[Names]) -> nx.Graph:
        from netsim.graph_files.pair_tables import TableKeys, holds_pairs
        from netsim.hardware.measured_pairs import measured_pairs

        keys = TableKeys(**{key: getattr(self, key) for key in TABLE_KEYS})
        notes: list[str] = []
        if holds_pairs(path, keys, self.encoding, notes):
            return measured_pairs(path, keys, self.encoding, self.sites, mixing.size, namings)
        graph = backbone(path, self.encoding, layout, mixing, namings)
        graph.graph["notes"] += notes
        return graph

    def _set_links(self, graph: nx.Graph, seed: int) -> None:
        for key, spread, named in (
            ("latency", self.latency_spread, self.node_latency),
            ("bandwidth", self.bandwidth_spread, self.node_bandwidth),
        ):
            usual, factors = getattr(self, key), spread_factors(spread, graph.number_of_edges(), seed, key)
            for (_, _, link), factor in zip(graph.edges(data=True), factors, strict=True):
                link[key] = link.get(key, usual) * factor
            # The worst last, so that it holds on a link between two named nodes.
            for name, value in sorted((named or {}).items(), key=lambda item: item[1], reverse=key == "bandwidth"):
                vertex = find_vertex(graph, name, f"network.node_{key}")
                for other in graph[vertex]:
                    graph.edges[vertex, other][key] = graph.edges[other, vertex][key] = value

    def _set_nodes(self, graph: nx.Graph, nodes: int, seed: int) -> None:
        factors = spread_factors(self.uplink_spread, nodes, seed, "uplink")
        for key, usual, named in (
            ("uplink", self.uplink, self.node_uplink),
            ("downlink", self.downlink, self.node_downlink),
        ):
            for node, factor in enumerate(factors):
                graph.nodes[node][key] = None if usual is None else usual * factor
            for name, value in (named or {}).items():
                if (node := find_vertex(graph, name, f"network.node_{key}")) >= nodes:
                    raise InputError(f"network.node_{key}: {name} is not one of the nodes 0 to {nodes - 1}")
                graph.nodes[node][key] = value

    def _describe_missing_values(self, graph: nx.Graph) -> list[str]:
        notes, written = [], self.model_dump(mode="json")
        for key in "latency", "bandwidth":
            missing = sum(value is None for _, _, value in graph.edges(data=key))
            if missing:
                notes.append(f"{missing:,} links have no {key} in the file, and take network.{key} = {written[key]}")
            else:
                notes.append(f"the file decides the {key} of all its links; network.{key} does not apply to them")
        return notes

    def _describe_settings(self, graph: nx.Graph) -> list[str]:
        """Keys that do less than they seem to."""
        notes, written = [], self.model_dump(mode="json")
        preset = PRESETS.get(str(self.preset), {})
        if changed := [f"{key} = {written[key]}" for key, value in preset.items() if written[key] != value]:
            notes.append(f"the {self.preset} preset is overridden by {', '.join(changed)}")
            if self.fabric in BUNDLED_TABLES:
                notes.append("network.latency and bandwidth hold only within a region; network.uplink slows all links")
        if self.uplink_spread and self.uplink is None and self.downlink is None:
            notes.append("network.uplink_spread does nothing without an uplink or a downlink")
        if self.pair_latency and (self.latency_spread or self.node_latency):
            notes.append("network.latency_spread and network.node_latency do nothing beside network.pair_latency")
        if self.protocol == "ideal":
            changed = [key for key in Tcp._fields if getattr(self, key) != type(self).model_fields[key].default]
            notes += [f'network.{key} does nothing unless network.protocol = "tcp"' for key in changed]
        if self.sites and not self.fabric_file:
            notes.append('network.sites does nothing unless the fabric is a file or "world"')
        is_table = graph.graph.get("from_table")
        heeded = TABLE_KEYS if is_table else GRAPH_FILE_KEYS if graph.graph.get("from_file") else ()
        for key in dict.fromkeys(TABLE_KEYS + GRAPH_FILE_KEYS):
            if key not in heeded and getattr(self, key) is not None:
                kinds = ["a graph file"] * (key in GRAPH_FILE_KEYS) + ["a table of pairs"] * (key in TABLE_KEYS)
                notes.append(f"network.{key} does nothing unless the links come from {' or '.join(kinds)}")
        if is_table and self.uplink is None and len(graph) > 2:
            notes.append("a node sends to all its peers at once, each at that pair's rate; network.uplink caps the sum")
        return notes


class MessageLoss:
    """Draws for one simulation. Each sender has its own stream, so its losses do not depend on the others' timing."""

    def __init__(self, chance: float, timeout: float, seed: int) -> None:
        self.timeout = timeout
        self._chance, self._seed = chance, seed
        self._streams: dict[int, np.random.Generator] = {}

    def rewind(self) -> None:
        """For another simulation, with the same draws."""
        self._streams.clear()

    def times_lost(self, source: int) -> int:
        """How often the source's next message is lost before it gets through."""
        if source not in self._streams:
            self._streams[source] = random_stream(self._seed, "loss", source)
        return int(self._streams[source].geometric(1 - self._chance)) - 1


def spread_factors(spread: float, count: int, seed: int, purpose: str) -> list[float]:
    factors: list[float] = random_stream(seed, f"{purpose} spread").uniform(1 - spread, 1 + spread, count).tolist()
    return factors
