"""The largest graphs that are built. Anything larger is refused before it takes time or memory."""

MAX_NODES = 65_536
MAX_EDGES = 1_000_000
# For graphs whose edges grow as the square of their nodes.
MAX_DENSE_NODES = 1024
MAX_OPTIMAL_NODES = 64
MAX_MATRIX_NODES = 2048
MAX_GRAPH_FILE_BYTES = 200_000_000
MAX_XML_DEPTH = 100
# How far from 1 a mixing matrix's sums may lie. Wide enough for a matrix that was saved in single precision.
SUM_TOLERANCE = 1e-5
