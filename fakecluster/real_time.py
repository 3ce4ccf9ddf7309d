"""Python's own clock, kept from before a test or a simulation can replace it.

In one object, since freezegun and our own patches replace the copies that modules hold.
"""

import datetime
import time
import types

real = types.SimpleNamespace(**vars(time), datetime=datetime.datetime)
