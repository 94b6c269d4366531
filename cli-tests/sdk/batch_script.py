"""Submits a batch with an official SDK. Run again, it fetches that batch and prints the replies."""

import json
import sys
from pathlib import Path

import anthropic
import openai

SAVED = Path("batch-id")
BODIES = {
    f"line-{number}": {
        "model": "smol",
        "max_tokens": 50,
        "messages": [{"role": "user", "content": str(number)}],
    }
    for number in range(int(sys.argv[2]))
}


def with_openai():
    client = openai.OpenAI()
    if SAVED.exists():
        rows = client.files.content(
            client.batches.retrieve(SAVED.read_text()).output_file_id
        ).text.splitlines()
        replies = {row["custom_id"]: row["response"]["body"] for row in map(json.loads, rows)}
        return {name: reply["choices"][0]["message"]["content"] for name, reply in replies.items()}
    endpoint = "/v1/chat/completions"
    lines = [
        {"custom_id": name, "method": "POST", "url": endpoint, "body": body} for name, body in BODIES.items()
    ]
    file = client.files.create(file=("in.jsonl", "\n".join(map(json.dumps, lines)).encode()), purpose="batch")
    return client.batches.create(input_file_id=file.id, endpoint=endpoint, completion_window="24h").id


def with_anthropic():
    batches = anthropic.Anthropic().messages.batches
    if SAVED.exists():
        return {
            row.custom_id: row.result.message.content[0].text for row in batches.results(SAVED.read_text())
        }
    return batches.create(requests=[{"custom_id": name, "params": body} for name, body in BODIES.items()]).id


got = {"openai": with_openai, "anthropic": with_anthropic}[sys.argv[1]]()
if SAVED.exists():
    print(json.dumps(got))
elif Path("crash").exists():
    sys.exit(1)
else:
    SAVED.write_text(got)
