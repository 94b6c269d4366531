"""A worker for `attestor collect`: one shared preparation, then one answer for each arm."""

import hashlib
import json
import os
import urllib.request
from pathlib import Path

from openai import OpenAI, UnprocessableEntityError

MODEL = "smol"
STYLES = {"terse": "Answer in one word.", "careful": "Answer, then give one reason."}

scenario, arm = json.loads(os.environ["ATTESTOR_SLOT"])
question = json.loads(Path(os.environ["ATTESTOR_INPUT"]).read_bytes())["question"]
formation = os.environ["ATTESTOR_FORMATION_URL"]


def ask(client: OpenAI, prompt: str) -> str:
    reply = client.chat.completions.create(
        model=MODEL, max_tokens=120, messages=[{"role": "user", "content": prompt}]
    )
    return reply.choices[0].message.content or ""


# The first arm pays for the notes, and the others get the same notes from the bank.
try:
    notes = ask(OpenAI(base_url=f"{formation}/v1"), f"Write two short notes that help with: {question}")
except UnprocessableEntityError:
    notes = "(no notes)"  # Cut at the token limit. Every arm takes this same fallback.
state = json.dumps({"state_sha256": hashlib.sha256(notes.encode()).hexdigest()})
urllib.request.urlopen(f"{formation}/finish", state.encode()).close()

# OpenAI() finds the gateway by itself, in the variables that attestor sets.
answer = ask(OpenAI(), f"Notes: {notes}\n{STYLES[arm]}\n{question}")
print(json.dumps({"answer": answer}))
