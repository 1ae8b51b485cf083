"""A credential_process. Its keys say when they run out, and from its second call it misbehaves."""

import json
import os
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

log, life_s, later = Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3]
is_first = not log.exists()
with log.open("a", encoding="utf-8") as file:
    print(os.getpid(), file=file)
if not is_first:
    if later == "fail":
        sys.exit("The SSO session at https://me:pa55word@login.test has ended")
    time.sleep({"slow": 0.4, "hang": 60}[later])
ends = time.time() + life_s
key = f"key-{ends:.3f}"
keys = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": f"{key}-secret"}
expiration = datetime.fromtimestamp(ends, UTC).isoformat()
print(json.dumps(keys | {"SessionToken": f"{key}-token", "Expiration": expiration}))
