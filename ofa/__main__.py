import sys

from ofa.cli import main

sys.exit(main())
