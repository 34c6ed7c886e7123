"""Tear sheets: one page of statistics for each account, in the layout of QuantStats."""
