"""Searches many conversations for the places where concepts light up."""
