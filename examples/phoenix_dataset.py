"""Build a Phoenix dataset from restored prompts, with one example for each model call.

Phoenix's own "Add to Dataset" copies only the messages that are on a span. This needs a running
Phoenix with bounded traces in it (`freshspan demo --endpoint URL` sends some), and arize-phoenix-client.
"""

import argparse
import sys

from phoenix.client import Client

from freshspan.prompts.catalog import Catalog
from freshspan.prompts.chat import chat_record
from freshspan.sources import Phoenix, SourceError

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dataset", help="the name of the new dataset")
parser.add_argument("--phoenix", metavar="URL", help="default: Phoenix's environment variables")
parser.add_argument("--project", metavar="NAME")
parser.add_argument("--session", metavar="ID", action="append", default=[], help="default: the whole project")
arguments = parser.parse_args()

try:
    spans = Phoenix(arguments.phoenix, arguments.project).fetch(session=arguments.session, partial=True)
except SourceError as error:
    sys.exit(str(error))

# Whichever provider and instrumentor recorded a call, its record is in OpenAI's chat shape.
catalog = Catalog(spans)
records = [
    chat_record(call, catalog.tree.place(call.restored.span), reply_apart=True)
    for call in catalog.calls(spans)
]
examples = [
    {
        "input": {name: record[name] for name in ("messages", "tools") if name in record},
        "output": {"messages": [record["reply"]]},
        "metadata": record["metadata"],
    }
    for record in records
    if "reply" in record and "incomplete" not in record
]
if not examples:
    sys.exit("found no model call with a whole prompt and a reply")

client = Client(base_url=arguments.phoenix)
dataset = client.datasets.create_dataset(name=arguments.dataset, examples=examples, timeout=120)
print(f"Dataset {dataset.name} has {len(examples)} examples, from {len(records)} calls.")
if incomplete := [record["metadata"]["span_id"] for record in records if "incomplete" in record]:
    print(f"Left out {len(incomplete)} with an incomplete prompt, such as span {incomplete[0]}.")
