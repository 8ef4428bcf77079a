"""List the bundled scenarios and sweeps, show one, or copy one out to edit."""

import shlex
import sys
from pathlib import Path

from netsim.errors import InputError
from runners.cli.command import SUCCESS, command, new_parser
from runners.cli.console import show_rows
from runners.scenario.files import bundled_names, find_bundled
from runners.storage.saving import is_standard_output, save_text, writing
from runners.storage.toml_files import read_toml


@command
def main(argv: list[str] | None) -> int:
    parser = new_parser("scenarios", __doc__)
    parser.add_argument("name", nargs="?", help="the one to show or copy, such as ring_k8 (default: list them all)")
    parser.add_argument("-o", "--output", metavar="FILE", help="copy it to a new file, or into a folder")
    args = parser.parse_args(argv)

    if args.name is None and args.output is not None:
        raise InputError(f"name the scenario to copy, as in `gossiplab scenarios ring_k8 -o {args.output}`")
    if args.name is None:
        show_rows({name: _describe(find_bundled(name)) for name in bundled_names()})
        print("Run one with the command beside it. To edit one: gossiplab scenarios NAME -o mine.toml")
    elif args.output is None:
        print(find_bundled(args.name).read_text(encoding="utf-8"), end="")
    else:
        _copy(find_bundled(args.name), args.output)
    return SUCCESS


def _describe(path: Path) -> str:
    """A bundled file's first line says what it is."""
    headline = path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
    return f"{_command_for(path):<5}  {headline}"


def _command_for(path: Path) -> str:
    return "sweep" if "sweep" in read_toml(path) else "sim"


def _copy(source: Path, out: str) -> None:
    with writing(Path(out)):
        copy = Path(out, source.name) if out.endswith("/") or Path(out).is_dir() else Path(out)
        if copy.is_file() and not is_standard_output(copy):
            raise InputError(f"{copy} already exists; give -o another name")
        copy.parent.mkdir(parents=True, exist_ok=True)
    save_text(copy, source.read_text(encoding="utf-8"))
    if copy.is_file() and not is_standard_output(copy):
        print(f"Edit {copy}, and run it with: gossiplab {_command_for(source)} {shlex.quote(str(copy))}")


if __name__ == "__main__":
    sys.exit(main())
