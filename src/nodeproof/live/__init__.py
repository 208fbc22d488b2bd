"""Tests with real jobs, and real traffic between nodes. `contract` says what one is, and `registry` lists them."""
