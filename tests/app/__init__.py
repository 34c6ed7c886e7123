"""Tests of the commands and the API, as users call them."""
