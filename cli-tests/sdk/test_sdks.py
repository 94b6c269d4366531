"""The official SDKs through the gateway. ATTESTOR names the binary."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from decimal import Decimal
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "bench"))
from provider import serving

CALL_USD = Decimal("0.002")  # 100 tokens in at $10 a million, and 20 out at $50


class Sdks(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.provider = self.enterContext(serving())
        shutil.copytree(HERE.parents[1] / "docs/example", self.folder, dirs_exist_ok=True)
        url, config = self.provider.url, self.folder / "run.toml"
        config.write_text(
            config.read_text().replace('"http://127.0.0.1:8080/v1"', f'"{url}/v1"\nanthropic = "{url}"')
        )

    def attestor(self, *arguments):
        keys = {
            "OPENAI_API_KEY": "KEY-1",
            "ANTHROPIC_API_KEY": "KEY-2",
            "AZURE_OPENAI_ENDPOINT": self.provider.url,
        }
        command = [Path(os.environ["ATTESTOR"]).resolve(), *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=os.environ | keys, capture_output=True, text=True, check=False
        )
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def collect(self, worker):
        self.attestor("collect", "store", "--config", "run.toml", "--", sys.executable, worker)
        self.attestor("verify", "store", "--require-complete")
        stored = b"".join(path.read_bytes() for path in (self.folder / "store").rglob("*.json*"))
        self.assertNotIn(b"KEY-", stored)
        outputs = [json.loads(line)["output"] for line in self.attestor("outputs", "store").splitlines()]
        return outputs, json.loads(self.attestor("reconcile", "store", "--json"))

    def test_the_guides_example(self):
        outputs, money = self.collect("worker.py")
        self.assertEqual((len(outputs), len(self.provider.bill)), (6, 9))
        self.assertEqual(Decimal(money["reported_usd"]), 9 * CALL_USD)

    def test_every_protocol_streamed_and_not(self):
        (self.folder / "questions.jsonl").write_text('{"id": "only"}\n')
        (recorder, replayer), money = self.collect(HERE / "worker.py")
        self.assertEqual(recorder["formed"], [f"reply {number}" for number in range(1, 7)] + ["refusal"] * 6)
        self.assertEqual(replayer["formed"], recorder["formed"])
        for output in (recorder, replayer):
            self.assertEqual([text[:5] for text in output["answers"]], ["reply"] * 6)
            # The SDKs accept a stream with no end, and the gateway passes it on as it came.
            self.assertEqual([text[:5] for text in output["dropped"]], ["reply"] * 3)
        # Of the dropped streams, only those of Responses lose their usage along with their last event.
        self.assertEqual(
            (len(self.provider.bill), money["calls_answered"], money["calls_unknown"]), (30, 28, 2)
        )
        reported, held = Decimal(money["reported_usd"]), Decimal(money["held_usd"])
        self.assertEqual(reported, 28 * CALL_USD)
        self.assertGreaterEqual(reported + held, 30 * CALL_USD)

    def test_reasoning_tool_loops_images_and_embeddings(self):
        (self.folder / "questions.jsonl").write_text('{"id": "only"}\n')
        limits = {"max_input_tokens": 100_000, "max_output_tokens": 4000}
        embedding = {"mode": "embedding", "input_cost_per_token": 1e-6}
        (self.folder / "prices.json").write_text(json.dumps({"smol": limits, "vectors": embedding}))
        config = self.folder / "run.toml"
        config.write_text(f'prices_file = "prices.json"\n{config.read_text()}')
        outputs, money = self.collect(HERE / "features.py")
        for output in outputs:
            self.assertEqual(
                ([text[:5] for text in output["texts"]], output["vector"]), (["reply"] * 5, [0.5, 0.25])
            )
        self.assertEqual((len(self.provider.bill), money["calls_answered"]), (16, 16))
        self.assertEqual(Decimal(money["reported_usd"]), 14 * CALL_USD + 2 * Decimal("0.0001"))


if __name__ == "__main__":
    unittest.main()
