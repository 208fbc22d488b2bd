import pytest

from nodeproof.formats import FormatError, nvidia
from support import needs


@pytest.mark.parametrize("module", ["x86_64 Kernel Module", "Open Kernel Module for aarch64"])
def test_loaded_driver(module):
    assert nvidia.loaded_driver(f"NVRM version: NVIDIA UNIX {module}  550.90.07  Fri\nGCC version: 12.2") == "550.90.07"


@pytest.mark.parametrize(
    ("text", "version"),
    [
        ('{"cuda": {"name": "CUDA SDK", "version": "12.4.1"}}', "12.4.1"),
        ('{"cuda": {"version": "11.6.20220110"}}', "11.6"),
        ("CUDA Version 10.2.89\n", "10.2.89"),
        ("nvcc: NVIDIA (R) Cuda compiler driver\nCuda compilation tools, release 12.4, V12.4.131\n", "12.4.131"),
    ],
)
def test_toolkit_version(text, version):
    assert nvidia.toolkit_version(text) == version


@pytest.mark.parametrize("read", [nvidia.loaded_driver, nvidia.toolkit_version])
@pytest.mark.parametrize("text", ["", "[]", '{"cuda": 1}', "command not found"])
def test_no_version(read, text):
    with pytest.raises(FormatError):
        read(text)


@pytest.mark.parametrize(("code", "version"), [(2708, "2.7.8"), (20906, "2.9.6"), (23203, "2.32.3")])
def test_nccl_version(code, version):
    assert nvidia.nccl_version(code) == version


def test_a_warning_is_no_gpu_and_an_error_is_no_row():
    fields = ("index", "name")
    assert nvidia.query_rows("0, H100\n\nWARNING: infoROM is corrupted\n", fields) == [{"index": "0", "name": "H100"}]
    with pytest.raises(FormatError):
        nvidia.query_rows("0, H100\nUnable to determine the device handle for GPU1: Unknown Error\n", fields)


def test_real_rows():
    header, _, rows = needs.shared("samples/nvidia-smi-csv/query-gpu.csv").read_text().partition("\n")
    assert [row["driver_version"] for row in nvidia.query_rows(rows, header.split(", "))] == ["466.63", "123.45"]
