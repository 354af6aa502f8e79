import sys

from offhook.cli import main

sys.exit(main())
