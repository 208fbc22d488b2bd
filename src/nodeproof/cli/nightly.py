"""The nightly run."""

from collections.abc import Sequence
from dataclasses import replace

from nodeproof.cli.launching import Launching
from nodeproof.cli.options import ClusterOptions, with_option_groups
from nodeproof.cli.output import Output
from nodeproof.errors import InputError


def _for_pytest(options: ClusterOptions) -> list[str]:
    given: dict[str, Sequence[object]] = {
        "playbook": [options.playbook],
        "inventory": options.inventory or [],
        "extra-vars": options.extra_vars or [],
        "ssh-user": [options.user],
        "ssh-config": [options.ssh_config],
        "as-user": [options.as_user],
        "node-timeout": [options.timeout],
        "state": [options.state],
    }
    arguments = [f"--{name}={value}" for name, values in given.items() for value in values if value]
    return [*arguments, "--sudo"] if options.become else arguments


@with_option_groups
def nightly(options: ClusterOptions, launching: Launching, output: Output) -> None:
    """Check everything, write the reports, and send word of what changed. nodeproof.yml says where."""
    from nodeproof.nightly.night import run_night

    if options.ask_become_pass or launching.force:
        raise InputError("nightly runs unattended beside jobs, so it takes neither -K nor --force")
    launch = replace(launching.launch(), idle_only=True)
    with options.connect(True) as cluster:
        run = run_night(cluster, launch, _for_pytest(options))
    output.finish(run, history=cluster.history, story_in_json=True)
