"""The nightly run."""

from dataclasses import replace

from nodeproof.cli.launching import Launching
from nodeproof.cli.options import Allow, ClusterOptions, with_option_groups, words
from nodeproof.cli.output import Output
from nodeproof.errors import InputError


@with_option_groups
def nightly(options: ClusterOptions, launching: Launching, output: Output, allow: Allow = None) -> None:
    """Check everything, write the reports, and send word of what changed. nodeproof.yml says where."""
    from nodeproof.nightly.night import run_night
    from nodeproof.nightly.site_tests import pytest_arguments

    if options.ask_become_pass or launching.force:
        raise InputError("nightly runs unattended beside jobs, so it takes neither -K nor --force")
    launch = replace(launching.launch(), idle_only=True)
    with options.connect(True, allow=words(allow)) as cluster:
        run = run_night(cluster, launch, pytest_arguments(vars(options)))
    output.finish(run, history=cluster.history, comparison_in_json=True)
