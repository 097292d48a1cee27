"""The ``silva`` command."""
