import pytest

from nodeproof.formats import FormatError, pam


def arguments(**services):
    return pam.session_calls("pam_limits.so", "sshd", lambda path: services.get(path.rpartition("/")[2], ""))


@pytest.mark.parametrize(
    ("sshd", "found"),
    [
        ("session required pam_limits.so", [[]]),
        ("-session [success=ok default=bad] /lib64/security/pam_limits.so \\\n set_all # all", [["set_all"]]),
        ("session include common", [["debug"]]),
        ("session substack common", [["debug"]]),
        ("@include common\nsession required pam_limits.so conf=/a", [["debug"], ["conf=/a"]]),
        ("auth include common", []),
        ("#session required pam_limits.so", []),
        ("auth required pam_limits.so", []),
    ],
)
def test_a_module_is_found_in_the_session_stack(sshd, found):
    assert arguments(sshd=sshd, common="session required pam_limits.so debug\n") == found


def test_a_loop_of_includes():
    with pytest.raises(FormatError, match="includes itself"):
        arguments(sshd="@include sshd")
