"""What tests share."""

import pytest

pytest.register_assert_rewrite("support.admin", "support.proofs")
