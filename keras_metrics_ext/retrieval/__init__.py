"""Ranked lists, catalogs and neighbours."""
