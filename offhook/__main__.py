import sys

from offhook.commands.main import main

sys.exit(main())
