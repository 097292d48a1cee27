"""``python -m silva_train`` is the ``silva`` command."""

import sys

from silva_train.command.main import main

if __name__ == "__main__":
    sys.exit(main())
