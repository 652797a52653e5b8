"""Utilities for every package: errors, argument validation, files, threads, logging and text formatting.

Nothing here depends on another Vedette package or on networking.
"""
