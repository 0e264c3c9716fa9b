"""Install conda-forge packages into a directory, without a conda client."""

import argparse
import asyncio
from pathlib import Path

import rattler


async def create_environment(prefix: Path, specs: list[str], platform: str | None) -> None:
    """Solve `specs` for `platform`, by default this machine's, and install them in `prefix`."""
    subdir = rattler.Subdir(platform) if platform else rattler.Subdir.current()
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        platforms=[subdir, rattler.Subdir("noarch")],
        virtual_packages=[] if platform else rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, platform=subdir, show_progress=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("specs", nargs="+", help="such as python=3.11")
    parser.add_argument("--platform", help="such as win-64")
    arguments = parser.parse_args()
    asyncio.run(
        create_environment(arguments.prefix.absolute(), arguments.specs, arguments.platform)
    )
