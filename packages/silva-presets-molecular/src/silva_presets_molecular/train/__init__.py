"""The ``molecules`` task of the ``silva`` command."""
