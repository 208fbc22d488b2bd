"""File systems: mounted as declared, writable, answering, with room, and mounted again at the next boot."""

from collections.abc import Iterator

from nodeproof import probe
from nodeproof.resources.descriptions import described_in
from nodeproof.resources.image import at_next_boot
from nodeproof.resources.kind import Kind, Node, Rounds
from nodeproof.resources.mounts import next_boot, running, usage
from nodeproof.resources.mounts.point import FSTAB, MOUNT_INFO, WANTED_UNITS, Point
from nodeproof.resources.mounts.spec import MountSpec, MountsSpec
from nodeproof.resources.verdict import Finding, Verdict, attempt, worst


def _judge_mounted(point: Point, node: Node) -> Verdict:
    now = attempt(running.judge, point)
    if not point.spec.at_boot or point.is_directory:
        return now
    return worst(now, at_next_boot(node, attempt(next_boot.judge, point)))


class Mounts(Kind[dict[str, MountSpec]]):
    """That file systems are mounted, answer and have room."""

    key = "mounts"
    check_descriptions = described_in(__file__, "checks.yml")
    schema = MountsSpec

    def collect(self, spec: dict[str, MountSpec], node: Node) -> Rounds:
        points = [Point(path, wanted, node.facts) for path, wanted in spec.items()]
        resolving = [point.real_path_probe for point in points if point.spec.may_be_directory]
        yield [probe.read(FSTAB), probe.stat_all(WANTED_UNITS), *map(usage.statfs, points), *resolving]
        yield [probe.value(MOUNT_INFO)]  # only now has an automounter done its work
        yield [query for point in points for query in point.source_probes()]

    def judge(self, spec: dict[str, MountSpec], node: Node) -> Iterator[Finding]:
        for path, wanted in spec.items():
            point = Point(path, wanted, node.facts)
            yield Finding(f"mounts.{path}", str(wanted), attempt(_judge_mounted, point, node))
            yield Finding(f"mounts.{path}.responds", "answers", attempt(usage.judge_responds, point))
            room = f"at least {wanted.min_free.written}" if wanted.min_free else "not full"
            yield Finding(f"mounts.{path}.free", room, attempt(usage.judge_free, point))
