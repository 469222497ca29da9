import sys

from sb3_adversarial.cli.main import main

sys.exit(main())
