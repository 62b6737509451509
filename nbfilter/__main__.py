import sys

from nbfilter.cli import main

sys.exit(main())
