"""What the Python servers share. None of them knows of lameduck.

LEDGER names the file that gets the id of each request, and so tells one release from another. A release whose ledger
cannot be opened crashes at its start. START_SECONDS makes the start slow.
"""

import os
import time

time.sleep(float(os.environ.get("START_SECONDS", 0)))
ledger = open(os.environ["LEDGER"], "a", buffering=1)


def note(request_id: str) -> None:
    ledger.write(request_id + "\n")
