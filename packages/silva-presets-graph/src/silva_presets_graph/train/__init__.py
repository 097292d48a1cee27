"""Tasks for the ``silva`` command. Only this subpackage imports ``silva_train``."""
