"""Each Python that a watched job starts finds this file on its PYTHONPATH. Even Python 2 must be able to run it."""

import os
import sys

if sys.hexversion >= 0x030A0000:
    __import__("tallygrad_hooks").install()

# Gives way to the environment's own sitecustomize, which this one hides.
sys.path[:] = [each for each in sys.path if os.path.abspath(each) != os.path.dirname(os.path.abspath(__file__))]
own = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ImportError as error:
    if __name__ not in str(error):
        raise
finally:
    sys.modules.setdefault(__name__, own)
