"""The commands, and all that turns a scenario into a result folder."""

from runners.common.shadowing import put_ours_first

put_ours_first()
