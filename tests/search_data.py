"""A made-up FAQ, and the same as a BEIR folder."""

import json

from sloth.data.tables import write_table

THINGS = ["kettle", "lamp", "sofa", "oven", "rug", "phone", "bike", "tent", "desk", "boot"]
JOBS = {"clean": "wash", "return": "send back", "repair": "mend", "store": "keep"}
FAQ = [
    (f"How do I {verb} my {thing}?", f"To {other} a {thing}, see page {page}.")
    for page, (thing, (verb, other)) in enumerate((thing, job) for thing in THINGS for job in JOBS.items())
]


def save(path, columns, rows):
    write_table(path, columns, rows)
    return path


def write_beir(folder):
    """Every fourth query is in test. Queries and documents share ids by chance, as in real sets."""
    (folder / "qrels").mkdir(parents=True)
    documents = [{"_id": str(at), "title": "Help", "text": answer} for at, (_, answer) in enumerate(FAQ)]
    queries = [{"_id": str(at), "text": question} for at, (question, _) in enumerate(FAQ)]
    for name, records in (("corpus", documents), ("queries", queries)):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    for split in ("train", "test"):
        lines = [f"{at}\t{at}\t1\n" for at in range(len(FAQ)) if (at % 4 == 0) == (split == "test")]
        (folder / "qrels" / f"{split}.tsv").write_text("query-id\tcorpus-id\tscore\n" + "".join(lines))
    return folder
