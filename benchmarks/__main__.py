"""The command line: `python -m benchmarks [mode] [names or globs]`."""

import argparse
import sys
from collections.abc import Sequence

from benchmarks import compare, gradient, host, programs, publish, sweep, triton_peer, vmap
from benchmarks.headers import mode as headers
from benchmarks.workloads import UnknownNameError

DEFAULT_MODE = "workloads"
# A mode is its `add_options(parser)` and its `main(options)`, whose docstring is the help.
MODES = {
    DEFAULT_MODE: (compare.add_options, compare.main),
    "grad": (compare.add_options, gradient.main),
    "vmap": (compare.add_options, vmap.main),
    "host": (compare.add_selection_options, host.main),
    "sweep": (sweep.add_options, sweep.main),
    "programs": (compare.add_options, programs.main),
    "triton": (compare.add_options, triton_peer.main),
    "headers": (compare.add_options, headers.main),
    "publish": (publish.add_options, publish.main),
}


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", epilog=f"Without a mode, it runs {DEFAULT_MODE!r}."
    )
    modes = parser.add_subparsers(title="modes")
    for name, (add_options, run) in MODES.items():
        mode = modes.add_parser(name, help=run.__doc__, description=run.__doc__)
        mode.set_defaults(run_mode=run)
        add_options(mode)
    if not arguments or arguments[0] not in (*MODES, "-h", "--help"):
        arguments = [DEFAULT_MODE, *arguments]
    options = parser.parse_args(arguments)
    try:
        return options.run_mode(options)
    except UnknownNameError as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
