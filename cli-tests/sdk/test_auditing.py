"""Follows docs/auditing.md with real Inspect AI, and then changes each thing that its CI line guards."""

import fnmatch
import hashlib
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import unittest
from contextlib import closing
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "bench"))
from provider import serving

PRICE = {"input_cost_per_token": 1e-6, "output_cost_per_token": 5e-6, "max_output_tokens": 1000}


def steps():
    """Each command of the guide, with the output that it shows, if any."""
    guide = (HERE.parents[1] / "docs/auditing.md").read_text().replace("\\\n", "")
    for language, code in re.findall(r"```(bash|shell-session)\n(.*?)```", guide, re.DOTALL):
        if language == "bash":
            yield from ((line, "") for line in code.splitlines())
        else:
            yield from (step.split("\n", 1) for step in code.split("$ ")[1:])


class Auditing(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.provider = self.enterContext(serving())
        shutil.copy(HERE / "graded_task.py", self.folder / "task.py")
        # A fresh copy of the list, so that none is fetched.
        copy = self.folder / "cache/attestor/litellm-prices.json"
        copy.parent.mkdir(parents=True)
        copy.write_text(json.dumps(dict.fromkeys(["gpt-4o-mini", "smol"], PRICE)))

    def shell(self, line):
        env = os.environ | {
            "PATH": f"{Path(os.environ['ATTESTOR']).resolve().parent}:{os.environ['PATH']}",
            "OPENAI_BASE_URL": f"{self.provider.url}/v1",
            "OPENAI_API_KEY": "KEY",
            "HTTPS_PROXY": self.provider.url,
            "XDG_DATA_HOME": str(self.folder / "data"),
            "XDG_CACHE_HOME": str(self.folder / "cache"),
            "INSPECT_DISPLAY": "none",
        }
        return subprocess.run(
            line,
            shell=True,
            cwd=self.folder,
            env=env,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    def test_the_guide_leads_to_a_line_that_guards_everything(self):
        for line, shown in steps():
            done = self.shell(line)
            self.assertEqual(done.returncode, 0, f"{line}\n{done.stdout}{done.stderr}")
            pattern = shown.replace("...\n", "*") or "*"
            self.assertTrue(fnmatch.fnmatchcase(done.stdout, pattern), f"{line}\n{done.stdout}")
        self.assertEqual(len(self.provider.bill), 40)
        with closing(sqlite3.connect(self.folder / "run.sqlite")) as db:
            summary = db.execute("SELECT evidence_sha256, signer FROM summary").fetchone()
        self.assertEqual(
            summary, (hashlib.sha256((self.folder / "SHA256SUMS").read_bytes()).hexdigest(), "operator")
        )

        (gate,) = (line for line, _ in steps() if "--junit" in line)
        guarded = ["published.eval", "store/replies/000001.zst", "statement.json.sig", "review.json"]
        for path in (self.folder / name for name in guarded):
            original = path.read_bytes()
            path.chmod(0o600)
            path.write_bytes(original[:200] + bytes([original[200] ^ 1]) + original[201:])
            self.assertEqual(self.shell(gate).returncode, 1, path.name)
            path.write_bytes(original)
        self.assertEqual(self.shell(gate).returncode, 0)
