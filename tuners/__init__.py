"""Search spaces and ask/tell optimisers."""
