"""The `cora` command. Each command imports what it needs when it runs, so that start-up stays quick."""

from typing import Any

import click

from cora.cli import bench, demo, init, joining, parties, reading, replay, services
from cora.common.errors import CoraError


class _Cora(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on these
        except (OSError, CoraError) as error:
            raise click.ClickException(str(error)) from None
        except ModuleNotFoundError as error:
            advice = "A node's small install lacks it; in Cora's folder, `pip install .` adds the rest"
            raise click.ClickException(f"this needs the package {error.name}. {advice}") from None
        except MemoryError:
            raise click.ClickException("this machine has too little memory for a job of this size") from None


@click.group(cls=_Cora, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="cora-aggregation")
def main() -> None:
    """Private, tamper-resilient sensor aggregation. Start with `cora demo`."""


for command in (demo.demo, reading.inspect, replay.run, replay.simulate, replay.analyze, bench.bench):
    main.add_command(command)
for command in (init.init, parties.enroll, parties.revoke, parties.rotate, parties.upgrade):
    main.add_command(command)
for command in (joining.invite, joining.join, joining.offer, joining.accept, joining.status):
    main.add_command(command)
for command in (services.node, services.aggregator, services.station, services.systemd):
    main.add_command(command)
for command in (services.recalibrate, services.resume):
    main.add_command(command)
