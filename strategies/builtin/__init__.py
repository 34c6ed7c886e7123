"""The strategies that come with Morrow. `strategies/registry.py` names them."""
