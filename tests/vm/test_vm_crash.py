from nodeproof.lab.cluster import Lab
from support import needs
from support.lab_owner import alive, descendants, names, owner_of
from support.proofs import eventually


def test_vms_end_with_their_owner(lab_image, tmp_path):
    needs.program("qemu-system-x86_64")
    lab = Lab(tmp_path / "a lab, with a comma")
    with owner_of(lab, vm=True) as owner:
        eventually((lab.directory / "state.json").exists, 600)
        machines = descendants(lab.state["switch"])
        assert names(machines) == ["qemu-system-x86"] * 2
        owner.kill()
        eventually(lambda: not alive(machines) and not lab.running)
