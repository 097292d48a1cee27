"""Published experiments, for ``silva reproduce``."""
