import sys

from ofa.cli.main import main

sys.exit(main())
