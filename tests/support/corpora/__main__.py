"""`python -m tests.support.corpora` serves the mock corpora until SIGTERM.

It prints an `export NAME=value` line for each variable to set, and then an empty line.
"""

import argparse
import shlex
import signal
import tempfile
import threading
from pathlib import Path

from tests.support.corpora import build_corpora, serve_corpora


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve the mock corpora until SIGTERM.")
    parser.add_argument("--directory", type=Path, help="output directory (default: temporary)")
    directory = parser.parse_args().directory
    stopped = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: stopped.set())
    with (
        tempfile.TemporaryDirectory() as temp_directory,
        serve_corpora(build_corpora(directory or Path(temp_directory))) as servers,
    ):
        for name, value in servers.env.items():
            print(f"export {name}={shlex.quote(value)}")
        print(flush=True)
        # A signal delivered to a library's thread does not interrupt a wait with no timeout.
        while not stopped.wait(0.1):
            pass


if __name__ == "__main__":
    main()
