"""Runs saved by earlier releases, one directory per format version. They are never edited."""
