"""NVIDIA GPUs: how many, and the versions of the driver and the CUDA toolkit."""

from collections.abc import Iterator

from nodeproof import probe
from nodeproof.facts import Facts, NoEvidence
from nodeproof.formats import nvidia
from nodeproof.formats.versions import VersionRange
from nodeproof.resources.kind import Kind, Node, Rounds
from nodeproof.resources.schema import AbsolutePath, Count, Schema, Versions
from nodeproof.resources.verdict import Finding, Verdict, attempt, failed, passed

_FIELDS = ("index", "uuid", "name")
_QUERY = probe.run("nvidia-smi", f"--query-gpu={','.join(_FIELDS)}", "--format=csv,noheader,nounits")
_LOADED_DRIVER = "/proc/driver/nvidia/version"
_NO_GPU_FOUND, _DRIVER_NOT_LOADED, _NO_PERMISSION = 6, 9, 4


class GpuSpec(Schema):
    count: Count | None = None
    driver: Versions | None = None
    """The loaded kernel module's version."""
    cuda: Versions | None = None
    """The installed toolkit's version. The "CUDA Version" that nvidia-smi prints is only the driver's ceiling."""
    cuda_home: AbsolutePath = "/usr/local/cuda"


def _toolkit_probes(home: str) -> tuple[probe.Probe, ...]:
    return probe.value(f"{home}/version.json"), probe.value(f"{home}/version.txt")


def _compilers(home: str) -> list[probe.Probe]:
    on_path = [probe.run("nvcc", "--version")] if home == GpuSpec().cuda_home else []
    return [probe.run(f"{home}/bin/nvcc", "--version"), *on_path]


def _toolkit(home: str, facts: Facts) -> tuple[str, str] | None:
    """The toolkit's version, and where that is written."""
    for path in (f"{home}/version.json", f"{home}/version.txt"):
        if text := facts.value(path):
            return nvidia.toolkit_version(text), path
    for compiler in _compilers(home):
        if facts.output(compiler):
            return nvidia.toolkit_version(facts.stdout(compiler)), compiler[1][0]
    return None


class Gpu(Kind[GpuSpec]):
    key = "gpu"
    schema = GpuSpec

    def collect(self, spec: GpuSpec, node: Node) -> Rounds:
        yield [_QUERY, probe.value(_LOADED_DRIVER), *_toolkit_probes(spec.cuda_home)]
        if spec.cuda:
            yield from node.facts.needs(lambda: _toolkit(spec.cuda_home, node.facts))

    def judge(self, spec: GpuSpec, node: Node) -> Iterator[Finding]:
        if spec.count is not None:
            yield Finding("gpu.count", str(spec.count), attempt(_judge_count, spec.count, node.facts))
        if spec.driver:
            yield Finding("gpu.driver", str(spec.driver), attempt(_judge_driver, spec.driver, node.facts))
        if spec.cuda:
            yield Finding("gpu.cuda", str(spec.cuda), attempt(_judge_cuda, spec.cuda, spec.cuda_home, node.facts))


def _judge_count(wanted: int, facts: Facts) -> Verdict:
    output = facts.output(_QUERY)
    if output is None and facts.value(_LOADED_DRIVER):
        raise NoEvidence("the driver is loaded, but nvidia-smi is not installed", "install the driver's utilities")
    if output and output.status == _NO_PERMISSION:
        raise NoEvidence(f"nvidia-smi: {output.complaint}", "run with -b")
    if output is None or output.status:
        why = f"nvidia-smi fails: {output.complaint}" if output else "no NVIDIA driver is installed"
        if wanted == 0 and (output is None or output.status in (_NO_GPU_FOUND, _DRIVER_NOT_LOADED)):
            return passed(0)
        upgraded = "version mismatch" in why
        fix = "reboot, to load the installed driver" if upgraded else "install or load the driver; see dmesg"
        return failed("0 usable", why, fix)
    found = len(nvidia.query_rows(output.stdout, _FIELDS))
    if found == wanted:
        return passed(found)
    fix = (
        "look for Xid 79 in dmesg; power-cycle the node, then reseat the GPU" if found < wanted else "correct the role"
    )
    return failed(found, f"nvidia-smi lists {found} GPUs", fix)


def _judge_driver(wanted: VersionRange, facts: Facts) -> Verdict:
    fix = f"install an NVIDIA driver {wanted}, then reboot"
    if (text := facts.value(_LOADED_DRIVER)) is None:
        return failed("not loaded", "the nvidia kernel module is not loaded", fix)
    version = nvidia.loaded_driver(text)
    return passed(version) if version in wanted else failed(version, f"the loaded driver is {version}", fix)


def _judge_cuda(wanted: VersionRange, home: str, facts: Facts) -> Verdict:
    fix = f"install a CUDA toolkit {wanted} at {home}, or set gpu.cuda_home"
    if not (toolkit := _toolkit(home, facts)):
        return failed("absent", f"there is no CUDA toolkit at {home}", fix)
    version, source = toolkit
    return passed(version, source) if version in wanted else failed(version, f"{source} says {version}", fix)
